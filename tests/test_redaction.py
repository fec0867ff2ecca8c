"""Awkward secrets in URLs and variables reach no output, whether a run succeeds or fails."""

import html
import json
import pickle
import re
import threading
import traceback
import warnings
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import zarr
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

import tensorthaw as tt
from tensorthaw.cli import main
from tensorthaw.redaction import Secrets, parse_url

MARK = "zq7"
"""Stands between all awkward characters of a secret, so that any piece of one is found."""
SIGNS = "'\" \t\\@:%&=+<>{}[]$*;,|`!éж"
few = partial(
    settings,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def secrets(signs=SIGNS):
    between = st.lists(st.sampled_from(signs), min_size=1, max_size=5)
    return st.builds(
        lambda some, times: (MARK + MARK.join(some)) * times + MARK, between, st.sampled_from([1, 30])
    )


class Logs(SimpleHTTPRequestHandler):
    def do_GET(self):
        signed = self.path.endswith(f"?sig={MARK}{MARK}") and "Authorization" in self.headers
        return super().do_GET() if signed or "x.zarr" not in self.path else self.send_error(403)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    rows = (f"u{k % 3},w{k % 4},2024-01-{1 + k % 9:02}\n" for k in range(60))
    (folder / "log.csv").write_text("who,what,when\n" + "".join(rows))
    zarr.create_array(folder / "x.zarr", data=np.arange(24.0).reshape(2, 3, 4))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Logs, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def run(tmp_path_factory, monkeypatch, capsys, caplog):
    """Runs commands in a new folder, sees that they leak nothing, and returns their exit codes."""

    def commands(*lines, job=None):
        monkeypatch.chdir(tmp_path_factory.mktemp("run"))
        Path("job.yaml").write_text(json.dumps(job))
        with warnings.catch_warnings(record=True, action="always") as caught:
            codes = [main(words) for words in lines]
        outputs = {"the terminal": "".join(capsys.readouterr()), "the log": caplog.text}
        outputs["a warning"] = " ".join(
            str(it.message) for it in caught if it.category is not ResourceWarning
        )
        if job and codes[0]:
            with pytest.raises(tt.TensorthawError) as raised:
                tt.run_job("job.yaml")
            outputs["the traceback"] = "".join(traceback.format_exception(raised.value))
        Path("job.yaml").unlink()
        for path in Path().rglob("*"):
            outputs[str(path)] = str(path) + (path.read_text("latin-1") if path.is_file() else "")
        for place, text in outputs.items():
            # Four characters of a picture's Base64 can be anything.
            text = unquote(html.unescape(re.sub(r"base64,[\w+/=]+", "", text)))
            assert not (found := re.search(f".{{0,200}}{MARK}", text)), f"{place}: {found[0]}"
        return codes

    return commands


def job_on(url, model=None, **more):
    steps = {"model": {"use": "cp", "of": "log", "rank": 1, "restarts": 1, **(model or {})}}
    steps["report"] = {"use": "report", "of": "model"}
    source = {"events": url, "modes": ["who", "what"], "time": "when", **more}
    return {"output": "out", "inputs": {"log": source}, "steps": steps}


EVERY = [["run", "job.yaml"], ["run", "job.yaml", "--json"], ["plan", "job.yaml"], ["status", "job.yaml"]]
FLAGS = ["--modes", "who,what", "--time", "when", "--out", "out"]


@few(max_examples=6)
@given(secrets(SIGNS.replace("$", "").replace("ж", "") + "/#"))
@example(f"{MARK}'{MARK} {MARK}")
def test_a_url_that_is_read(run, host, secret):
    url = f"http://me:{secret}@{host}/log.csv?token={secret}"
    job = job_on(url)
    job["steps"]["report"]["title"] = url
    assert run(*EVERY, job=job) == [0] * len(EVERY)
    assert run(["ingest", url, *FLAGS], ["inspect", "out"]) == [0, 0]


@few(max_examples=12)
@given(secrets(SIGNS.replace("$", "") + "/?#\n"), st.sampled_from(["absent.csv", "log.csv"]))
def test_a_url_that_fails(run, host, secret, file):
    secret = secret.replace("@", "") if "?" in secret else secret  # or it is a host and a query
    for url in (f"http://me:{secret}@{host}/{file}", f"http://{host}/{file}?token={secret}"):
        assert run(EVERY[0], job=job_on(url, time="wrong")) in ([2], [3])
        wrong = [["thaw", url, *FLAGS[:3], "wrong", "--out", "out"], ["inspect", url], ["run", url], [url]]
        wrong += [["thaw", "log.csv", "--rank", url], ["plan", "job.yaml", "--set", url]]
        assert set(run(*wrong)) <= {2, 3}


@few(max_examples=4)
@given(secrets("/?#@:' %"))
def test_a_variable_can_be_any_password(run, host, monkeypatch, secret):
    monkeypatch.setenv("KEY", secret)
    url = f"http://me:${{env.KEY}}@{host}/log.csv?token=${{env.KEY}}"
    assert run(*EVERY, job=job_on(url, where={"who": {"without": "${env.KEY}"}})) == [0] * len(EVERY)


@few(max_examples=6)
@given(secrets(SIGNS + "/?#\n"))
@example(MARK * 42)
@example(MARK)
def test_a_variable_in_a_wrong_setting(run, host, monkeypatch, secret):
    monkeypatch.setenv("KEY", secret)
    url, key = f"http://{host}/log.csv", "${env.KEY}"
    names = "time", "modes", "resolution", "timezone", "encoding", "start", "time_format", "top"
    jobs = [job_on(url, **{name: key}) for name in names]
    jobs += [job_on(url, {name: key}) for name in ("rank", "loss", "of", "use")]
    for job in [*jobs, job_on(url) | {"seed": [key]}, job_on(url) | {"checks": {"max_age": key}}]:
        assert run(EVERY[1], job=job) in ([2], [3])


def test_each_request_for_a_store_has_its_credentials(run, host):
    url = f"http://me:{MARK}'@{host}/x.zarr?sig={MARK}{MARK}"
    assert pickle.loads(pickle.dumps(tt.open_tensor(url))).sum() == 276
    assert run(["inspect", url], ["thaw", url, "--rank", "1", "--out", "out"]) == [0, 0]


def test_a_swept_url_names_no_folder(run, host):
    urls = [f"http://me:{MARK}@{host}/{name}" for name in ("log.csv", "x/../log.csv")]
    job = job_on("${params.url}") | {"params": {"url": urls[0]}, "sweep": {"url": urls}}
    assert run(EVERY[0], job=job) == [0]


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("s3://KEY:sec/ret+1@bucket/x", "s3://bucket/x"),
        ("s3://KEY:/secret@bucket/x", "s3://bucket/x"),
        ("s3://KEY:12/secret@bucket/x", "s3://bucket/x"),
        ("https://me:p@ss@host:80/x?token=a/b", "https://host:80/x"),
        ("https://me:p@s/s@host/x?to=a@b", "https://host/x"),
        ("https://host?to=a@b&token=c", "https://host"),
        ("https://host/x#token=a", "https://host/x"),
        ("s3://bucket/a#b", "s3://bucket/a#b"),
        ("http://host:8080/a@b", "http://host:8080/a@b"),
        ("http://[::1]:8080/a@b", "http://[::1]:8080/a@b"),
        ("zip://a.csv::s3://KEY:sec/ret@bucket/x.zip", "zip://a.csv::s3://bucket/x.zip"),
    ],
)
def test_what_is_public_of_a_url(url, public):
    assert parse_url(url).public == public


def test_a_text_that_only_starts_like_a_secret_stays():
    known = Secrets()
    known.add("2024-01-01", "X")
    known.add("7", "Y")
    assert known.redact('From 2024-01-01 to 2024-01-07, "7".') == 'From X to 2024-01-07, "Y".'
