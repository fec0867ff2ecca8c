"""A DaskCluster for the length of one job, which dask-kubernetes' operator turns into pods.

Its `KubeCluster` isn't used: that waits for the scheduler's pod without limit, leaves the DaskCluster behind
if it is interrupted meanwhile, and needs the right to read pods and services.
"""

from __future__ import annotations

import json
import logging
import os
import secrets
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from tensorthaw.engine.cluster import connect
from tensorthaw.errors import ConfigError, RetryableError
from tensorthaw.jobs.cluster.base import (
    WORKER_ENVIRONMENT,
    Capacity,
    ClusterSettings,
    Distributed,
    WorkerMemory,
    require,
)
from tensorthaw.jobs.cluster.remote import CONNECT_SECONDS
from tensorthaw.jobs.cluster.security import shared_key
from tensorthaw.jobs.settings import Count

log = logging.getLogger(__name__)

_IDLE_SECONDS = 3600
"""After this long without a task, the operator deletes the cluster of a job that was killed outright."""
_ROUTES = ["distributed.http.health", "tensorthaw.jobs.cluster.idle_route"]
"""All that the scheduler serves without a key. The operator has none, so it asks by HTTP."""

Name = Annotated[str, Field(pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$", max_length=253)]


class KubernetesSettings(ClusterSettings):
    image: str = Field(pattern=r"^\S+$", description="An image with this version of tensorthaw.")
    workers: Count = Field(description="How many worker pods to ask for. Each takes a core.")
    memory: WorkerMemory = Field(description="The memory of each pod, such as 4GB.")
    claim: Name = Field(description="The PersistentVolumeClaim that holds the job's files and output.")
    mount: str = Field("/data", pattern=r"^/")
    secret: Name | None = None
    service_account: Name = "default"


class Kubernetes(Distributed):
    schema = KubernetesSettings
    settings: KubernetesSettings
    title = "a Dask cluster on Kubernetes"
    advice = 'See whether the operator runs, and what "kubectl get events" says of the pods.'

    def starting(self) -> AbstractContextManager[None]:
        require("kubernetes", "dask_kubernetes")
        if "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise ConfigError("A job with a kubernetes cluster must run in a pod: see deploy/kubernetes.")
        return super().starting()

    def capacity(self) -> Capacity:
        return Capacity(self.settings.workers, int(self.settings.memory))

    def _launch(self) -> str:
        import httpx
        import kr8s

        try:
            self._security = self._closing.enter_context(shared_key(Path(self.settings.mount)))
        except OSError as error:
            problem = f"The run's key can't be written to {self.settings.mount}: {error.strerror}."
            raise ConfigError(f'{problem} Set "mount" to where this pod has the volume.') from None
        spec = cluster_spec(f"tensorthaw-{secrets.token_hex(4)}", self.settings, self._security)
        try:
            cluster = kr8s.objects.new_class(spec["kind"], spec["apiVersion"])(spec, api=kr8s.api())
            self._closing.callback(_delete, cluster)  # first, as a request that times out may have arrived
            cluster.create()
        except (kr8s.ServerError, kr8s.APITimeoutError, httpx.TransportError) as error:
            response = getattr(error, "response", None)
            if response is None or response.is_server_error or response.status_code == 429:
                raise RetryableError(f"Kubernetes doesn't answer: {error}") from None
            way_out = "It needs the Dask operator, and the Role in deploy/kubernetes."
            raise ConfigError(f"Kubernetes refused the DaskCluster: {error}. {way_out}") from None
        except ValueError as error:
            raise ConfigError(f"Kubernetes can't be asked: {error}. Mount the pod's token.") from None
        return scheduler_address(cluster.name)

    def _connect(self, launched: str) -> Any:
        deadline = time.monotonic() + self.settings.wait
        while (left := deadline - time.monotonic()) > 0:
            with suppress(OSError):
                return connect(launched, security=self._security, timeout=min(CONNECT_SECONDS, left))
        raise RetryableError(f"No scheduler came up at {launched} in {self.settings.wait:g} s. {self.advice}")


def _delete(cluster: Any) -> None:
    import kr8s

    try:
        with suppress(kr8s.NotFoundError):
            cluster.delete()
    except Exception as error:  # which mustn't hide how the job ended
        log.warning("The DaskCluster %s, if there is one, couldn't be deleted: %s", cluster.name, error)


def scheduler_address(name: str) -> str:
    """That of the service which the operator makes, for pods of the same namespace."""
    return f"tls://{name}-scheduler:8786"


def cluster_spec(name: str, settings: KubernetesSettings, security: Any) -> dict[str, Any]:
    """dask-kubernetes' DaskCluster, with pods that have the job's files, its key and no privileges."""
    from dask_kubernetes.operator import make_cluster_spec

    memory = str(int(settings.memory))
    cluster = make_cluster_spec(
        name,
        image=settings.image,
        n_workers=settings.workers,
        resources={"requests": {"cpu": "1", "memory": memory}, "limits": {"memory": memory}},
        env=WORKER_ENVIRONMENT
        | {
            "NUMBA_CACHE_DIR": "/tmp/kernels",
            "DASK_SCHEDULER_ADDRESS": scheduler_address(name),  # the operator's own is tcp://
            "DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES": json.dumps(_ROUTES),
            "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
        },
        idle_timeout=_IDLE_SECONDS,
    )
    # Its own commands, dask-scheduler and dask-worker, are gone from newer versions of Dask.
    tls = ["--protocol", "tls", "--tls-ca-file", security.tls_ca_file]
    tls += ["--tls-cert", security.tls_worker_cert, "--tls-key", security.tls_worker_key]
    commands = {
        "scheduler": ["--host", "0.0.0.0", "--no-dashboard"],
        "worker": ["--name", "$(DASK_WORKER_NAME)", "--nthreads", "1", "--memory-limit", memory],
    }
    cluster["metadata"]["labels"] = {"app.kubernetes.io/name": "tensorthaw"}  # which its pods inherit
    for role, arguments in commands.items():
        pod = cluster["spec"][role]["spec"]
        pod["containers"][0] |= _container(settings) | {"command": ["dask", role], "args": [*arguments, *tls]}
        pod |= _pod(settings)
    return cluster


def _container(settings: KubernetesSettings) -> dict[str, Any]:
    return {
        "envFrom": [{"secretRef": {"name": settings.secret}}] if settings.secret else [],
        "volumeMounts": [{"name": "data", "mountPath": settings.mount}, {"name": "tmp", "mountPath": "/tmp"}],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }


def _pod(settings: KubernetesSettings) -> dict[str, Any]:
    return {
        "serviceAccountName": settings.service_account,
        "automountServiceAccountToken": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "volumes": [
            {"name": "data", "persistentVolumeClaim": {"claimName": settings.claim}},
            {"name": "tmp", "emptyDir": {}},
        ],
    }
