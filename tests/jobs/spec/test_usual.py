import pytest

import tensorthaw as tt
from tensorthaw.cli.arguments import flag, parse
from tensorthaw.jobs.spec.usual import THAW_OPTIONS, pick, thaw_job

pytestmark = pytest.mark.quick

LOG = {"modes": ["who"], "time": "when"}


def test_flags_and_keywords_give_the_same_job():
    gaps = ["2024-03-05/2024-03-06", "2024-04-01/2024-04-03"]
    options = LOG | {"cycle": ["day", "week"], "min_width": "1d", "max_windows": 5, "gaps": gaps, "rank": 2}
    flags = "--modes who --time when --cycle day,week --min-width 1d --max-windows 5 --rank 2"
    given = pick(
        vars(parse(["thaw", "log.csv", "--out", "out", *flags.split(), "--gaps", ",".join(gaps)])),
        THAW_OPTIONS,
    )
    steps = thaw_job(["log.csv"], "out", given, flag).steps
    assert steps == thaw_job(["log.csv"], "out", options).steps
    assert (steps["levels"].max_windows, steps["levels"].rank, steps["model"].rank) == (5, None, 2)


@pytest.mark.parametrize(("spell", "name"), [(flag, "--max-windows"), (str, "max_windows")])
def test_an_error_names_the_option_as_the_user_wrote_it(spell, name):
    with pytest.raises(tt.ConfigError, match=f"^{name}: "):
        thaw_job(["log.csv"], "out", LOG | {"max_windows": 0}, spell)
