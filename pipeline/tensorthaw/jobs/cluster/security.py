"""A key for one run alone. Whoever reaches a Dask scheduler or worker without one runs code as its owner."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def shared_key(folder: Path) -> Iterator[Any]:
    """Dask's `Security`, with its files where other hosts find them: in a private folder inside `folder`."""
    from distributed import Security

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".key-", dir=folder) as private:
        made, cert, key = Security.temporary(), Path(private, "cert.pem"), Path(private, "key.pem")
        cert.write_text(made.tls_worker_cert)
        key.touch(0o600)
        key.write_text(made.tls_worker_key)
        files = {
            f"tls_{role}_{part}": str(path)
            for role in ("client", "scheduler", "worker")
            for part, path in (("cert", cert), ("key", key))
        }
        yield Security(require_encryption=True, tls_ca_file=str(cert), **files)
