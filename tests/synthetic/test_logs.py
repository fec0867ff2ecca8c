import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.synthetic.logs import write_logs

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_the_active_labels_change_at_the_boundaries_and_only_there(tmp_path, kind):
    logs = write_logs(tmp_path / "logs", 50_001, labels=(8, 12), hours=100, regimes=6, files=3, format=kind)
    x = tt.ingest_events(logs.paths, tmp_path / "s", modes=logs.modes, time="time", resolution="1h")
    assert (x.shape, x.sum(), len(logs.regimes)) == ((8, 12, 100), 50_001, 6)
    active = x.load().todense().sum(axis=1) > 0
    changes = np.flatnonzero(np.any(active[:, 1:] != active[:, :-1], axis=0)) + 1
    assert changes.tolist() == logs.regimes.edges[1:-1].tolist()
