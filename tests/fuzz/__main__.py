"""Fuzz one parser with atheris: python -m tests.fuzz TARGET [SECONDS]. Make a test of what it finds."""

import functools
import logging
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tensorthaw"], exclude=["tensorthaw.kernels", "tensorthaw.blocks"]):
    from tests.fuzz.targets import TARGETS, check, tt

    tt.open_tensor  # noqa: B018  (it is imported when first used)

name, seconds, *flags = (*sys.argv[1:], "60")[: max(2, len(sys.argv) - 1)]
target = {each.__name__: each for each in TARGETS}[name]
logging.disable(logging.WARNING)
with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(TARGETS[target]()):
        check(target, seed)  # which also compiles the kernels, before any input is timed
        Path(corpus, str(number)).write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-timeout=30", "-rss_limit_mb=1500", *flags]
    atheris.Setup([sys.argv[0], corpus, *limits], functools.partial(check, target))
    atheris.Fuzz()
