"""The life of a log folder against one job. After each run the store equals a ledger of the events."""

import gzip
import itertools
import secrets
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import fsspec
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

import tensorthaw as tt
from tensorthaw.filesystem.files import Files
from tensorthaw.store.events.transaction import Transaction
from tests.conftest import lacking
from tests.oracles.history import MARCH, events, holds, lines, log

JOB = """\
output: {root}/out
inputs:
  log: {{events: "{root}/logs/*", modes: [a, b], time: t, resolution: 1h{more}}}
"""
NAMES = st.sampled_from(["app.log", "app.log.1", "other.csv"])
PICK = st.integers(0, 99)
CUT_BYTES = {"": 0, "line end": 1, "time": 6, "label": 13}


class Killed(BaseException):
    pass


@dataclass(frozen=True)
class File:
    """The rows of one stream of events, as they were when they were written."""

    stream: int
    version: int
    rows: tuple
    cut: str = ""
    packed: bool = False

    @property
    def content(self):
        text = log(self.rows)
        text = text[: len(text) - CUT_BYTES[self.cut]]
        return gzip.compress(text) if self.packed else text

    @property
    def whole_rows(self):
        return self.rows[:-1] if CUT_BYTES[self.cut] > 1 else self.rows


class Life(RuleBasedStateMachine):
    def __init__(self, root, job):
        super().__init__()
        self.root, self.job = root, job
        self.fs = fsspec.url_to_fs(root, **{} if "://" in root else {"auto_mkdir": True})[0]
        self.files, self.latest, self.ledger = {}, {}, {}
        self.table, self.export, self.others, self.end, self.shown = {}, (), (), None, 0
        self.configure()
        self.clock, self.streams = itertools.count(MARCH, 611), itertools.count()

    def more(self, count):
        return tuple((f"a{time % 7}", f"b{time % 3}", time) for time in itertools.islice(self.clock, count))

    def configure(self, answer="stop"):
        end = f', end: "{datetime.fromtimestamp(self.end, UTC):%Y-%m-%d %H:%M}"' if self.end else ""
        self.job.write_text(JOB.format(root=self.root, more=f", on_conflict: {answer}{end}"))

    def save(self, name, rows):
        """A file that the rules for logs leave alone."""
        self.fs.pipe_file(f"{self.root}/logs/{name}", log(rows))

    def put(self, name, file):
        self.files[name] = file
        self.fs.pipe_file(f"{self.root}/logs/{name}", file.content)

    def pick(self, number, wanted=lambda name, file: True):
        names = [name for name, file in sorted(self.files.items()) if wanted(name, file)]
        return names[number % len(names)] if names else None

    @initialize()
    def begin(self):
        self.write("app.log", 12, "")
        self.run(False)

    @rule(name=NAMES, count=st.integers(3, 90), cut=st.sampled_from(list(CUT_BYTES)))
    def write(self, name, count, cut):
        """A new file, perhaps under a name that is in use."""
        # A file that went on growing after its successor began would overlap it, which is a conflict.
        self.latest = {(stream := next(self.streams)): File(stream, 0, self.more(count), cut)}
        self.put(name, self.latest[stream])

    @rule(number=PICK, count=st.integers(0, 40), cut=st.sampled_from(list(CUT_BYTES)))
    def grow(self, number, count, cut):
        if name := self.pick(number, lambda _, file: file == self.latest.get(file.stream)):
            file = self.files[name]
            self.latest[file.stream] = replace(
                file, rows=file.rows + self.more(count), cut=cut if count else ""
            )
            self.put(name, self.latest[file.stream])

    @rule(number=PICK, to=NAMES, keep=st.booleans(), pack=st.booleans())
    def rename_copy_or_compress(self, number, to, keep, pack):
        if name := self.pick(number):
            file = self.files[name]
            if not keep:
                self.delete(number)
            self.put(to + ".gz" * pack, replace(file, packed=pack))

    @rule(number=PICK, share=st.floats(0.1, 0.95))
    def copy_in_part(self, number, share):
        if (name := self.pick(number)) and len(rows := self.files[name].rows) > 3:
            part = replace(self.files[name], rows=rows[: max(3, int(share * len(rows)))], cut="time")
            self.put(f"{secrets.token_hex(3)}.part", part)

    @rule(number=PICK, row=PICK)
    def correct(self, number, row):
        """An edit of a file that the job has seen, before the next run."""
        self.run(False)
        seen = lambda _, file: self.ledger.get(file.stream) == (file.version, file.rows) and file.rows[5:]  # noqa: E731
        if name := self.pick(number, seen):
            file, rows = self.files[name], list(self.files[name].rows)
            rows[row % len(rows)] = (f"fix{file.version}", *rows[row % len(rows)][1:])
            self.latest.pop(file.stream, None)
            self.put(name, replace(file, version=file.version + 1, rows=tuple(rows)))
            self.run(False)

    @precondition(lambda self: self.files)
    @rule(number=PICK)
    def delete(self, number):
        del self.files[name := self.pick(number)]
        self.fs.rm_file(f"{self.root}/logs/{name}")

    @rule(count=st.integers(30, 200), pieces=st.integers(1, 3), by_time=st.booleans(), between=st.booleans())
    def rewrite_a_table(self, count, pieces, by_time, between):
        """It gains a file, and is then merged or split. A run may come before the old files are deleted."""
        self.table[name := f"part-{next(self.streams)}.csv"] = self.more(count)
        self.save(name, self.table[name])
        self.run(False, self.table[name])
        old, rows = self.table, sorted(itertools.chain(*self.table.values()), key=lambda row: row[2])
        size = -(-len(rows) // pieces)
        parts = [rows[k * size : (k + 1) * size] if by_time else rows[k::pieces] for k in range(pieces)]
        self.table = {f"part-{next(self.streams)}.csv": part for part in parts}
        for name, part in self.table.items():
            self.save(name, part)
        if between:
            self.run_and_answer()
        self.fs.rm([f"{self.root}/logs/{name}" for name in old])
        self.run_and_answer()

    @rule(lost=st.integers(1, 12), gained=st.integers(12, 90), dated=st.booleans())
    def roll_an_export(self, lost, gained, dated):
        for _ in range(1 if self.export else 2):
            new = self.more(gained + 30 * (not self.export))
            self.export = self.export[lost:] + new
            self.save(f"export{f'-{next(self.streams)}' * dated}.csv", self.export)
            self.run_and_answer(new)

    @rule(count=st.integers(20, 90), lag=st.booleans())
    def log_on_two_hosts(self, count, lag):
        """Over the same hours, and with every third row alike."""
        rows = self.more(count)
        twin = tuple((a, b, time + bool(k % 3)) for k, (a, b, time) in enumerate(rows))
        self.save("north.csv", rows)
        if lag:
            self.run(False, rows)
        self.save("south.csv", twin)
        self.run(False, twin if lag else rows + twin)

    @rule(hours=st.none() | st.integers(-3, 3))
    def move_the_end(self, hours):
        self.end = None if hours is None else max(next(self.clock) // 3600 + hours, MARCH // 3600 + 2) * 3600
        self.configure()
        self.run(False)

    def run_and_answer(self, rows=()):
        """The run may stop, with the store as it was. Then `replace` must be the right answer."""
        before = self.ledger, self.others
        try:
            self.run(False, rows)
        except tt.ConfigError as error:
            self.ledger, self.others = before
            assert "on_conflict" in str(error)  # noqa: PT017
            assert self.stored(self.ledger)
            self.configure("replace")
            self.run(False, rows)
            self.configure()

    def expected(self):
        """For each stream, the most rows that any file of its latest version has had."""
        ledger = dict(self.ledger)
        for file in self.files.values():
            old = ledger.get(file.stream, (0, ()))
            if (file.version, len(file.whole_rows)) > (old[0], len(old[1])):
                ledger[file.stream] = file.version, file.whole_rows
        return ledger

    def visible(self, ledger):
        rows = itertools.chain(self.others, *(rows for _, rows in ledger.values()))
        return [row for row in rows if not self.end or row[2] < self.end]

    def stored(self, ledger):
        return holds(tt.open_tensor(f"{self.root}/out/log/events.zarr"), self.visible(ledger))

    @rule(force=st.booleans(), rows=st.just(()))
    def run(self, force, rows=()):
        """`rows` are new in the files that are no logs."""
        self.ledger, self.others = self.expected(), self.others + rows
        changes = tt.run_job(self.job, force=force)["changes"]["log"]
        assert self.stored(self.ledger)
        before, self.shown = self.shown, len(self.visible(self.ledger))
        assert changes["added"] - changes["dropped"] == self.shown - before
        assert not changes["dropped"] or self.others or self.end

    @rule(writes=st.integers(0, 12))
    def run_and_be_killed(self, writes):
        """From some write on nothing reaches the store, not even the cleaning up."""
        left = itertools.count(writes, -1)

        def fused(method):
            def call(own, *arguments, **options):
                if "events.zarr" in getattr(own, "root", "events.zarr") and next(left) <= 0:
                    raise Killed
                return method(own, *arguments, **options)

            return call

        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            for owner, name in ((Files, "put"), (Files, "remove"), (Transaction, "_create")):
                patch.setattr(owner, name, fused(getattr(owner, name)))
            tt.run_job(self.job)
        if not self.stored(self.ledger):
            self.ledger = self.expected()
            self.shown = len(self.visible(self.ledger))
            assert self.stored(self.ledger)

    def teardown(self):
        if self.ledger:
            self.run(False)


def play(root, folder, lives, steps):
    limits = settings(
        max_examples=lives,
        stateful_step_count=steps,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    run_state_machine_as_test(
        lambda: Life(f"{root}/{secrets.token_hex(4)}", folder / "job.yaml"), settings=limits
    )


def test_on_a_disk(tmp_path):
    play(tmp_path, tmp_path, lives=5, steps=14)


def test_on_s3(tmp_path, s3):
    play(s3.url, tmp_path, lives=2, steps=5)


@pytest.mark.parametrize("compress", ["nocompress", "compress"])
@pytest.mark.parametrize("mode", ["create", "copytruncate"])
def test_with_logrotate(tmp_path, mode, compress):
    """Rows come before and after each run, and one night has no run. Two rotated files are kept."""
    program = shutil.which("logrotate") or shutil.which("logrotate", path="/usr/sbin") or lacking("logrotate")
    live, config, job = tmp_path / "logs/app.log", tmp_path / "rotation.conf", tmp_path / "job.yaml"
    live.parent.mkdir(mode=0o755)
    config.write_text(f"{live} {{\n rotate 2\n {mode}\n {compress}\n}}\n")
    config.chmod(0o644)
    job.write_text(JOB.format(root=tmp_path, more=""))
    written = []

    def emit(rows):
        with live.open("ab") as file:
            file.write(lines(rows) if file.tell() else log(rows))
        written.extend(rows)

    def run():
        tt.run_job(job)
        assert holds(tt.open_tensor(tmp_path / "out/log/events.zarr"), written)

    for day in range(5):
        rows = events(day, 90)
        emit(rows[:60])
        if day != 2:
            run()
        emit(rows[60:])
        subprocess.run([program, "--force", "--state", tmp_path / "state", config], check=True)
        if day % 2:
            run()
    assert len(list(live.parent.iterdir())) == 3
    run()
