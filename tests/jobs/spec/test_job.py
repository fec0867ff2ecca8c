from datetime import UTC, datetime
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorthaw.errors import ConfigError, DataError
from tensorthaw.ingest.options import EventOptions
from tensorthaw.jobs.plain_yaml import MAX_BYTES, to_yaml
from tensorthaw.jobs.planning.plan import locate
from tensorthaw.jobs.spec.document import Document
from tensorthaw.jobs.spec.job import Job
from tensorthaw.jobs.spec.json_schema import json_schema
from tensorthaw.jobs.spec.parameters import substitute, today
from tensorthaw.jobs.steps import EventsInput
from tests.conftest import ROOT

JOB = """\
version: 1
output: out/flights
seed: 0
params: {max_rank: 8}
inputs:
  flights:
    events: flights/*.csv
    modes: [carrier, dest]
    time: time_hour
    resolution: 1h
steps:
  levels: {use: granularity, of: flights}
  model:  {use: cp, of: levels, rank: auto, max_rank: "${params.max_rank}"}
  report: {use: report, of: model}
"""


@pytest.fixture
def read(tmp_path):
    def read(text=JOB, *overrides):
        (tmp_path / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Job.read(tmp_path / "job.yaml", overrides)

    return read


def test_paths_start_at_the_job_file_and_parameters_keep_their_type(read, tmp_path):
    job = read()
    assert Path(job.output) == tmp_path / "out" / "flights"
    assert list(job.steps) == ["flights", "levels", "model", "report"]
    assert job.steps["model"].max_rank == 8


def test_steps_run_after_what_they_need_whatever_their_order_in_the_file(read):
    *head, levels, model, report = JOB.splitlines()
    job = read("\n".join([*head, report, model, levels]))
    assert list(job.steps) == ["flights", "levels", "model", "report"]
    assert job.upto("levels") == ["flights", "levels"]


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ('max_rank: "', 'max_rnak: "', ["line 13", "max_rnak", 'Did you mean "max_rank"']),
        ("resolution:", "resoluton:", ["line 10", 'Did you mean "resolution"']),
        ("output:", "ouput:", ["line 2", 'Did you mean "output"']),
        ("events:", "event:", ["line 7", 'Did you mean "events"']),
        ("use: cp", "uses: cp", ["line 13", 'Did you mean "use"']),
        ("use: granularity", "use: granularty", ["line 12", 'Did you mean "granularity"']),
        ("of: levels", "of: level", ["line 13", 'Did you mean "levels"']),
        ("of: levels", "of: model", ["line 13", "cycle"]),
        ("of: levels", "of: report", ["line 13", "gives a report"]),
        ("rank: auto", "rank: atuo", ["line 13", "atuo", 'Did you mean "auto"']),
        ("rank: auto", "rank: 0", ["line 13", "greater than or equal to 1"]),
        ("rank: auto", "rank: true", ["line 13", "not true"]),
        ("rank: auto", "rank: 2.5", ["line 13", "2.5"]),
        ("rank: auto", "tol: .nan", ["line 13", "finite"]),
        ("resolution: 1h", "resolution: 1 fortnight", ["line 10", "fortnight"]),
        ("of: flights}", "}", ["line 12", "steps.levels.of", "required"]),
        ("seed: 0", "seed: 0\nseed: 1", ["line 4", "repeats that of line 3"]),
        ("of: flights}", "of: flights, drop: 5}", ["line 12", 'for the method "icebreaker"']),
        ("of: flights}", "of: flights, widths: [24, 1dya]}", ["line 12", "1dya"]),
        ("seed: 0", "seed: -1", ["line 3", "-1"]),
        ("version: 1", "version: 2", ["line 1", "should be 1"]),
        ("params.max_rank}", "params.maxrank}", ["line 13", 'Did you mean "params.max_rank"']),
        ('"${params.max_rank}"', "${params.max_rank}", ["line 13", "put quotes around"]),
        ("  report:", "  ../report:", ["line 14", "A name is"]),
        ("  report:", "  summary.json:", ["line 14", "A name is"]),
        ("  report:", "  Flights:", ["line 14", "is taken"]),
        ("out/flights", "s3://bucket/out?key=1", ["line 2", "without a query"]),
        ("seed: 0", "seed: !!python/name:os.getpid ''", ["line 3", "not allowed"]),
        ("seed: 0", "seed: !!int zero", ["line 3", "not a valid int"]),
        ("    modes", "\tmodes", ["line 8", "not YAML"]),
    ],
)
def test_a_fault_names_the_file_the_line_and_the_way_out(read, old, new, told):
    with pytest.raises(ConfigError, match=r"job\.yaml") as caught:
        read(JOB.replace(old, new))
    assert [part for part in told if part not in str(caught.value)] == [], str(caught.value)


def test_a_cycle_is_spelled_out(read):
    with pytest.raises(ConfigError, match=r"cycle: (a -> b -> a|b -> a -> b)"):
        read(JOB + "  a: {use: convert, of: b}\n  b: {use: convert, of: a}\n")


def test_a_missing_input_names_its_line(read):
    with pytest.raises(DataError, match=r"line 7.*flights/\*\.csv.*no such file"):
        locate(read())


def test_limits_on_size_nesting_and_aliases(read):
    aliases = "a0: &a0 [x, x]\n" + "".join(f"a{k + 1}: &a{k + 1} [{f'*a{k}, ' * 9}]\n" for k in range(12))
    reference = '"${params.a}",'
    for text, told in [
        (JOB + "#" * MAX_BYTES, "too long"),
        ("a: " + "[" * 5000 + "]" * 5000, "nested"),
        (aliases, "aliases"),
        ("a: [" + "1," * 100_000 + "]", "20,000 keys and values"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 5000}]", "1,048,576 characters"),
        (f"a: &a {{? {'x' * 100_000}: 1}}\nb: [{'*a, ' * 5000}]", "1,048,576 characters"),
        (f"params: {{a: [{'1,' * 3000}]}}\nb: [{reference * 3000}]", "20,000 values"),
        (f"params: {{a: {'x' * 100_000}}}\nb: [{reference * 3000}]", "1,048,576 characters"),
        (f"params: {{a: 1}}\nsweep: {{a: {list(range(100))}}}\nb: [{'1,' * 3000}]", "1,000 values"),
        ("a: &a [*a]", "aliases"),
        ("a: &a {<<: *a}", "aliases"),
        ("", "key: value"),
        (b"a: caf\xe9\n", "UTF-8"),
    ]:
        with pytest.raises(ConfigError, match=told):
            read(text)


def test_it_is_yaml_1_2(read):
    text = JOB.replace("[carrier, dest]", "[no, 007, 12:00:00, 3]\n    start: 2013-02-01")
    job = read(text.replace("rank: auto", "tol: 1e-6"))
    assert job.steps["flights"].modes == ["no", "007", "12:00:00", "3"]
    assert (job.steps["flights"].start, job.steps["model"].tol) == ("2013-02-01", 1e-6)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_same_job(read, encoding):
    assert read(JOB.replace("\n", "\r\n").encode(encoding)).steps == read().steps


def test_merge_keys_share_settings(read):
    job = read(JOB + "  a: &a {use: cp, of: levels, rank: 2}\n  b: {<<: *a, rank: 3}\n")
    assert (job.steps["b"].of, job.steps["a"].rank, job.steps["b"].rank) == ("levels", 2, 3)


def test_overrides(read):
    job = read(JOB, "params.max_rank=12", "steps.model.loss=poisson", "inputs.flights.modes=[a, b]", "seed=3")
    model = job.steps["model"]
    assert (model.max_rank, model.loss, job.steps["flights"].modes, job.seed) == (
        12,
        "poisson",
        ["a", "b"],
        3,
    )


@pytest.mark.parametrize(
    ("override", "told"),
    [
        ("params.maxrank=1", 'Did you mean "max_rank"'),
        ("steps.modle.rank=1", 'Did you mean "model"'),
        ("steps.model.rnak=1", 'Did you mean "rank"'),
        ("steps.model.rank=many", "many"),
        ("seed.x=1", "is a value"),
        ("seed", "key=value"),
    ],
)
def test_a_faulty_override_is_named(read, override, told):
    with pytest.raises(ConfigError, match=f"^--set.*{told}"):
        read(JOB, override)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("${today}", "2024-03-01"),
        ("${yesterday}", "2024-02-29"),
        ("${today-2w}", "2024-02-16"),
        ("${today + 31d:%Y/%m}/*.csv", "2024/04/*.csv"),
        ("${env.FEED}/${params.day}", "feed/2024-02-29"),
        ("${env.UNSET_IN_TESTS:-logs}", "logs"),
    ],
)
def test_dates_and_variables(read, monkeypatch, written, meant):
    monkeypatch.setenv("FEED", "feed")
    text = JOB.replace("flights/*.csv", written).replace(
        "{max_rank: 8}", '{max_rank: 8, day: "${yesterday}"}'
    )
    assert read(text, "today=2024-03-01").steps["flights"].events == [meant]


def test_today_is_in_utc_and_an_unset_variable_is_an_error(read):
    days = {str(datetime.now(UTC).date())}
    (day,) = read(JOB.replace("flights/*.csv", "${today}")).steps["flights"].events
    assert day in days | {str(datetime.now(UTC).date())}
    with pytest.raises(ConfigError, match=r"line 7.*UNSET_IN_TESTS is not set"):
        read(JOB.replace("flights/*.csv", "${env.UNSET_IN_TESTS}"))


def test_a_sweep_repeats_only_the_steps_that_a_parameter_bears_on(read):
    text = JOB.replace("max_rank: 8", "max_rank: 8, how: auto").replace(
        "of: flights", 'of: flights, method: "${params.how}"'
    )
    job = read(text, "sweep.max_rank=[2, 3]", "sweep.how=[fixed, auto]")
    models = ["model-2-fixed", "model-2-auto", "model-3-fixed", "model-3-auto"]
    assert list(job.steps) == ["flights", "levels-fixed", "levels-auto", *models, "report"]
    assert (job.steps["model-3-fixed"].max_rank, job.steps["model-3-fixed"].of) == (3, "levels-fixed")
    assert job.steps["report"].of == job.variants("model") == models


@pytest.mark.parametrize(
    ("override", "told"),
    [
        ("sweep.maxrank=[1]", 'Did you mean "max_rank"'),
        ("sweep.max_rank=3", "a list"),
        ("sweep.max_rank=[2, 2]", "must differ"),
        ("sweep.max_rank=[2, 0]", "greater than"),
        (f"sweep.max_rank={list(range(1, 102))}", "limit is 100"),
        ("today=soon", "not a date"),
    ],
)
def test_a_faulty_sweep_or_date_is_refused(read, override, told):
    with pytest.raises(ConfigError, match=told):
        read(JOB, override)


def test_the_json_schema_takes_sound_jobs_and_refuses_faulty_ones(read):
    jsonschema.Draft202012Validator.check_schema(json_schema())
    validator = jsonschema.Draft202012Validator(json_schema())
    for path in (ROOT / "configs").glob("*.yaml"):
        validator.validate(Document.read(path).data)
    more = "    where: {a: 7, b: [x], c: {max: 3}}\n    start: 1998\n"
    more += "budget: {memory: 2GB}\nchecks: {min_fit: 0.2}\nsteps:"
    sound = read(JOB.replace("steps:", more)).document.data
    validator.validate(sound)
    for step in (
        {"use": "cp"},
        {"use": "pc", "of": "a"},
        *({"use": "cp", "of": "a", **it} for it in ({"rnak": 2}, {"rank": 0})),
    ):
        assert not validator.is_valid(sound | {"steps": {"it": step}})


def test_every_ingest_option_is_a_key():
    assert EventsInput.model_fields.keys() == {"events", *EventOptions.model_fields}


def test_a_job_written_out_is_the_same_job(read):
    job = read(JOB.replace("flights/*.csv", '"$${odd}/*.csv"'))
    assert job.steps["flights"].events == ["${odd}/*.csv"]
    assert read(to_yaml(job.written(job.steps))).steps == job.steps


def test_errors_hold_no_credentials(read):
    with pytest.raises(ConfigError) as caught:
        read(JOB.replace("seed: 0", "seed: s3://me:hunter2@bucket/x?token=hunter2"))
    assert "hunter2" not in str(caught.value)


@given(st.lists(st.text(st.characters(exclude_categories=["Cs"]), max_size=12), max_size=3))
def test_any_names_survive_one_line_of_yaml(names):
    document = Document({})
    document.override(f"names={to_yaml(names, inline=True)}")
    assert substitute(document, today(document), {}, masked=False) == {"names": names}


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=str)
def test_the_example_jobs_are_sound(path, flights_csv):
    job = Job.read(path)
    assert Path(job.output) == path.parents[1] / "out" / path.stem
    if path.stem != "zeek":  # its logs are the user's own
        assert all(Path(file).exists() for files in locate(job).values() for file in files)
