"""Where a job runs, which is no part of the job."""

from __future__ import annotations

import os
import re
from pathlib import Path

from tensorthaw.filesystem.location import is_url
from tensorthaw.jobs.cluster.base import Capacity, Cluster, Distributed
from tensorthaw.jobs.cluster.kubernetes import Kubernetes
from tensorthaw.jobs.cluster.local import Local, LocalSettings
from tensorthaw.jobs.cluster.remote import Remote, RemoteSettings
from tensorthaw.jobs.cluster.slurm import Slurm
from tensorthaw.jobs.spec.document import Document, unknown

__all__ = ["Capacity", "Cluster", "Local", "choose"]

KINDS: dict[str, type[Distributed]] = {
    "local": Local,
    "scheduler": Remote,
    "slurm": Slurm,
    "kubernetes": Kubernetes,
}


def choose(where: str | None) -> Cluster:
    """The cluster that `--cluster` names: by a file, an address or the word "threads" or "local"."""
    if where is None or where == "threads":
        return Cluster()
    if where == "local" and not os.path.isfile(where):
        return Local(LocalSettings())
    if not os.path.exists(where) and (is_url(where) or re.fullmatch(r"[^/]+:\d+", where)):
        return Remote(RemoteSettings(address=where))
    document = Document.read(Path(where))
    name = str(document.data.pop("kind", "local"))
    if name not in KINDS:
        raise document.error(("kind",), unknown("kind of cluster", name, KINDS))
    kind = KINDS[name]
    return kind(document.validate(kind.schema, document.data), Path(where).absolute().parent)
