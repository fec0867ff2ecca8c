import json

import pytest

from tensorthaw.store.dense.manifest import DenseManifest
from tests.conftest import ROOT

pytestmark = pytest.mark.quick


def test_a_stored_manifest_is_encoded_with_the_checksum_that_it_has():
    paths = list((ROOT / "tests/fixtures/format-1").rglob("manifest.json"))
    assert paths
    for data in (path.read_bytes() for path in paths):
        assert json.loads(DenseManifest.decode(data, "x").encode()) == json.loads(data)
        with pytest.raises(ValueError, match="damaged"):
            DenseManifest.decode(data.replace(b'"largest_chunk": ', b'"largest_chunk": 1'), "x")
