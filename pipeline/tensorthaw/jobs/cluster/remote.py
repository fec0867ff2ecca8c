"""A scheduler that runs already, and goes on running."""

from __future__ import annotations

import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from tensorthaw.engine.cluster import connect
from tensorthaw.errors import ConfigError, RetryableError
from tensorthaw.filesystem.location import shown
from tensorthaw.jobs.cluster.base import Capacity, ClusterSettings, Distributed, quiet_dask
from tensorthaw.jobs.cluster.watch import Watch

CONNECT_SECONDS = 10
"""Dask also waits this long for a scheduler that was lost to come back."""

_SECURITY = {"ca_file": "tls_ca_file", "cert": "tls_client_cert", "key": "tls_client_key"}


class RemoteSettings(ClusterSettings):
    address: str = Field(description="The scheduler's address, such as tls://scheduler:8786.")
    ca_file: str | None = None
    cert: str | None = None
    key: str | None = None

    @model_validator(mode="after")
    def _certificates_are_used(self) -> Self:
        if (self.ca_file or self.cert or self.key) and not self.address.startswith("tls://"):
            raise ConfigError("address must start with tls://, or the certificates would go unused.")
        return self


class Remote(Distributed):
    schema = RemoteSettings
    settings: RemoteSettings
    advice = "Start one."

    def __init__(self, settings: RemoteSettings, folder: Path = Path()) -> None:
        super().__init__(settings, folder)
        self._address = shown(settings.address)
        self.title = f"the cluster at {self._address}"

    @contextmanager
    def starting(self) -> Iterator[None]:
        with super().starting():
            self.join()  # at once, so that a wrong address costs no work
            yield

    def capacity(self) -> Capacity:
        if not (watch := self._watch):  # a running job doesn't ask, as the network may be down just then
            with quiet_dask(), closing(self._client(set_as_default=False)) as client:
                watch = Watch(client, self.title, self.settings.wait, self.advice)
                watch.await_worker()
        return Capacity.of_workers(watch.workers)

    def _connect(self, launched: None) -> Any:
        return self._client(set_as_default=True)

    def _client(self, set_as_default: bool) -> Any:
        from distributed.comm.core import FatalCommClosedError

        security, timeout = self._security(), min(CONNECT_SECONDS, self.settings.wait)
        try:
            return connect(self._address, security=security, timeout=timeout, set_as_default=set_as_default)
        except (FatalCommClosedError, ssl.SSLError) as error:
            problem = f"TLS with {self._address} failed: {error.__cause__ or error}"
            raise ConfigError(f"{problem}. Check ca_file, cert and key.") from None
        except (ValueError, TypeError, RuntimeError) as error:
            raise ConfigError(f"{self._address} won't do as a scheduler's address: {error}") from None
        except OSError:
            hint = "" if security is None else ", or it refuses this certificate"
            raise RetryableError(f"No Dask scheduler answers at {self._address}{hint}.") from None

    def _security(self) -> Any:
        """The cluster file's certificates, and Dask's configuration for whatever that leaves out."""
        from distributed import Security

        if not self._address.startswith("tls://"):
            return None
        named = {field: getattr(self.settings, key) for key, field in _SECURITY.items()}
        paths = {field: str(self.folder / Path(path).expanduser()) for field, path in named.items() if path}
        security: Any = Security(require_encryption=True, **paths)
        if not (security.tls_ca_file and security.tls_client_cert):
            raise ConfigError(
                f"{self._address} needs certificates. Give ca_file, cert and key in a cluster file, "
                "or under distributed.comm.tls in Dask's configuration."
            )
        try:
            security.get_connection_args("client")
        except OSError as error:
            files = ", ".join(paths.values()) or "those in Dask's configuration"
            raise ConfigError(f"The certificates can't be loaded ({files}): {error}") from None
        return security
