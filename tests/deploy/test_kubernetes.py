"""Manifests against the real schemas, and the kubernetes kind against a stand-in for the API server."""

import json
import os
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from distributed import Security

from tensorthaw.cli.arguments import parse
from tensorthaw.errors import ConfigError, RetryableError
from tensorthaw.jobs import cluster
from tensorthaw.jobs.cluster import kubernetes
from tests.conftest import packaged
from tests.deploy.support import (
    ROOT,
    assert_turns_strangers_away,
    cluster_file,
    documents,
    free_port,
    listening,
    run_on,
    until,
)

MANIFESTS = {it["kind"]: it for path in ROOT.glob("deploy/kubernetes/*.yaml") for it in documents(path)}
CRD = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds/daskcluster.yaml"
OLDEST = "1.31"
KEY = Security(tls_ca_file="/data/cert", tls_worker_cert="/data/cert", tls_worker_key="/data/key")


def shipped():
    return cluster.choose(str(ROOT / "configs/clusters/kubernetes.yaml")).settings


def closed(schema):
    """Kubernetes drops a key that a CRD doesn't name, where JSON Schema would accept it."""
    if not isinstance(schema, dict):
        return schema
    is_open = schema.get("type") != "object" or "properties" not in schema
    inner = {key: closed(value) for key, value in schema.items()}
    return inner if is_open else {"additionalProperties": False} | inner


@pytest.fixture(scope="module")
def validate():
    crd = yaml.load(packaged("dask-kubernetes", CRD).read_text(), yaml.CSafeLoader)["spec"]
    packaged("kubernetes-validate", "")
    import jsonschema
    import kubernetes_validate

    (version,) = crd["versions"]
    schema = closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"])

    def check(manifest):
        if manifest["kind"] != crd["names"]["kind"]:
            for release in (OLDEST, kubernetes_validate.utils.latest_version()):
                kubernetes_validate.validate(manifest, release, strict=True)
            return
        assert manifest["apiVersion"] == f"{crd['group']}/{version['name']}"
        jsonschema.Draft4Validator(schema).validate(manifest["spec"])

    return check


@pytest.mark.parametrize("kind", sorted(MANIFESTS))
def test_a_manifest_is_valid(validate, kind):
    validate(MANIFESTS[kind])


@pytest.mark.parametrize("more", [{}, {"secret": "keys", "service_account": "reader"}])
def test_the_generated_cluster_is_valid(validate, more):
    validate(kubernetes.cluster_spec("one", shipped().model_copy(update=more), KEY))


@pytest.mark.parametrize("kind", ["CronJob", "DaskCluster"])
def test_validation_catches_a_mistyped_key(validate, kind):
    with pytest.raises(Exception, match="runAsNonroot"):
        validate(json.loads(json.dumps(MANIFESTS[kind]).replace("runAsNonRoot", "runAsNonroot")))


def test_every_pod_has_the_same_image_and_volume_and_no_privileges(validate):
    job = MANIFESTS["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]
    clusters = MANIFESTS["DaskCluster"], kubernetes.cluster_spec("one", shipped(), KEY)
    guarded = MANIFESTS["NetworkPolicy"]["spec"]["podSelector"]["matchLabels"]
    assert all(it["metadata"]["labels"] == guarded for it in (job, *clusters))
    claim = {"claimName": MANIFESTS["PersistentVolumeClaim"]["metadata"]["name"]}
    for pod in [
        job["spec"],
        *(it["spec"][role]["spec"] for it in clusters for role in ("scheduler", "worker")),
    ]:
        (container,) = pod["containers"]
        assert container["image"] == f"tensorthaw:{metadata.version('tensorthaw')}"
        assert {"name": "data", "persistentVolumeClaim": claim} in pod["volumes"]
        assert {"name": "data", "mountPath": "/data"} in container["volumeMounts"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert not container["securityContext"]["allowPrivilegeEscalation"]
    assert parse(job["spec"]["containers"][0]["args"]).cluster.endswith("/kubernetes.yaml")


class Api(BaseHTTPRequestHandler):
    """Allows what the shipped Role allows, and notes each verb."""

    def do_GET(self):
        version = {"major": "1", "minor": "33", "gitVersion": "v1.33.0"}
        self.reply(*((200, version) if self.path.rstrip("/") == "/version" else (403, {"message": "no"})))

    def do_POST(self):
        self.change("create")

    def do_DELETE(self):
        self.change("delete")

    def change(self, verb):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        (rule,) = MANIFESTS["Role"]["rules"]
        allowed = f"/apis/{rule['apiGroups'][0]}/v1/namespaces/nightly/{rule['resources'][0]}"
        if self.server.refusal or verb not in rule["verbs"] or not self.path.startswith(allowed):
            return self.reply(self.server.refusal or 403, {"message": "not today"})
        name = body["metadata"]["name"] if verb == "create" else self.path.rpartition("/")[2]
        self.server.calls.append((verb, name))
        if verb == "create":
            self.server.operator(body)
        return self.reply(200, body)

    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def api(project, monkeypatch):
    packaged("dask-kubernetes", CRD)
    import kr8s

    kr8s.Api._instances.clear()  # or it would go on asking an earlier test's server
    with HTTPServer(("127.0.0.1", 0), Api) as server:
        server.calls, server.refusal, server.operator, server.dask = [], None, lambda _: None, free_port()
        configuration = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "a", "user": "a", "namespace": "nightly"}}],
            "clusters": [{"name": "a", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "a", "user": {"token": "dummy"}}],
        }
        Path("kubeconfig").write_text(json.dumps(configuration))
        monkeypatch.setenv("KUBECONFIG", os.path.abspath("kubeconfig"))
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
        monkeypatch.setattr(kubernetes, "scheduler_address", lambda *_: f"tls://127.0.0.1:{server.dask}")
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


def pods(**settings):
    return cluster_file("kubernetes", mount=os.getcwd(), **settings)


def was_deleted(api):
    name = api.calls[0][1]
    return api.calls == [("create", name), ("delete", name)] and not list(Path().glob(".key-*"))


def test_a_job_runs_on_the_pods_commands_with_no_more_than_the_role(api, validate, dask_process):
    def operator(manifest):
        validate(manifest)
        for role, more in {"scheduler": ["--port", str(api.dask)], "worker": []}.items():
            (container,) = manifest["spec"][role]["spec"]["containers"]
            assert container["command"] == ["dask", role]
            words = [word.replace("0.0.0.0", "127.0.0.1") for word in container["args"]]
            given = {each["name"]: each["value"] for each in container["env"]}
            started[role] = dask_process(
                role, *words, *more, env=os.environ | given | {"NUMBA_CACHE_DIR": ""}
            )

    api.operator, started = operator, {}
    summary = run_on(pods(workers=1))
    assert_turns_strangers_away(kubernetes.scheduler_address())
    # The operator has no key. It asks by HTTP, which serves nothing else.
    ((host, port),) = listening(started["scheduler"]) - {("127.0.0.1", api.dask)}
    ask = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    idle_since = until(lambda: json.load(ask(f"http://{host}:{port}/api/v1/check_idle"))["idle_since"])
    assert 0 <= time.time() - idle_since < 600
    assert ask(f"http://{host}:{port}/health").status == 200
    for path in ("api/v1/get_workers", "info/main/workers.html"):
        with pytest.raises(OSError, match="404"):
            ask(f"http://{host}:{port}/{path}")
    assert summary["ran_on"] == "Dask, 1 worker"
    assert summary["results"] == run_on("threads")["results"]
    assert was_deleted(api)


def test_a_cluster_that_never_comes_up_is_given_up_and_deleted(api):
    with pytest.raises(RetryableError, match="whether the operator runs"):
        run_on(pods(wait=0.3))
    assert was_deleted(api)


def test_an_interrupt_during_the_launch_deletes_the_cluster(api):
    with (
        pytest.raises(KeyboardInterrupt),
        cluster.choose(pods()).starting(),
    ):
        raise KeyboardInterrupt
    assert was_deleted(api)


@pytest.mark.parametrize(("status", "error"), [(403, ConfigError), (404, ConfigError), (503, RetryableError)])
def test_a_refusal_says_whether_to_try_again(api, status, error):
    api.refusal = status
    with pytest.raises(error, match="Kubernetes"):
        run_on(pods())


def test_outside_a_pod_nothing_is_created(api, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST")
    with pytest.raises(ConfigError, match="must run in a pod"):
        run_on(cluster_file("kubernetes"))
    assert api.calls == []
