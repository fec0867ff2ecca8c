"""Delta tables, against what deltalake itself reads of them."""

import json
import struct
import sys
import zlib
from collections import Counter
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake

import tensorthaw as tt
from tensorthaw.errors import ConfigError, DataError
from tensorthaw.ingest.paths import expand
from tests.oracles.lakes import totals

OPTIONS = {"modes": ["who", "site"], "time": "at", "resolution": "1d"}


def events(day, count=6):
    return pa.table(
        {
            "who": [f"u{k % 3}" for k in range(count)],
            "site": [["007", "a b/%41", None][k // 2 % 3] for k in range(count)],
            "at": [datetime(2024, 3, day, k % 24, tzinfo=UTC) for k in range(count)],
        }
    )


def expected(table, modes=("who", "site")):
    rows = pa.table(QueryBuilder().register("t", DeltaTable(table)).execute("select * from t").read_all())
    return Counter(
        (*(row[mode] or "(missing)" for mode in modes), str(row["at"].date())) for row in rows.to_pylist()
    )


def commit(table, *actions):
    version = DeltaTable(table).version() + 1
    (table / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def logged(table, kind):
    lines = (table / f"_delta_log/{0:020}.json").read_text().splitlines()
    return next(action[kind] for action in map(json.loads, lines) if kind in action)


def upload(table, s3):
    s3.fs.put(f"{table}/", f"{s3.url}/t/", recursive=True)
    s3.requests.clear()
    return f"{s3.url}/t"


@pytest.mark.parametrize("partitions", [None, ["site"]])
def test_a_store_follows_every_kind_of_commit(partitions, tmp_path):
    table = tmp_path / "t %41"
    changes = [
        lambda: write_deltalake(table, events(1), partition_by=partitions),
        lambda: write_deltalake(table, events(1), mode="append"),
        lambda: write_deltalake(table, events(2), mode="append"),
        lambda: DeltaTable(table).optimize.compact(),
        lambda: DeltaTable(table).delete("who = 'u1'"),
        lambda: DeltaTable(table).update({"who": "'u9'"}, predicate="site = '007'"),
        lambda: write_deltalake(table, events(3), mode="overwrite"),
        lambda: DeltaTable(table).restore(2),
    ]
    for change in changes:
        change()
        assert totals(tt.ingest_events(table, tmp_path / "s", append=True, **OPTIONS)) == expected(table)


def test_a_night_on_s3_reads_only_the_new_commit(s3, tmp_path):
    table = tmp_path / "t"
    write_deltalake(table, events(1), partition_by=["site"])
    write_deltalake(table, events(2), mode="append")
    DeltaTable(table).create_checkpoint()
    tt.ingest_events(upload(table, s3), tmp_path / "s", **OPTIONS)
    old = [uri.rpartition("/")[2] for uri in DeltaTable(table).file_uris()] + [f"{0:020}.json"]
    write_deltalake(table, events(3), mode="append")
    assert totals(tt.ingest_events(upload(table, s3), tmp_path / "s", append=True, **OPTIONS)) == expected(
        table
    )
    assert not [request for request in s3.requests if any(name in request for name in old)]


def test_the_log_is_reached_with_the_settings_of_fsspec(s3, tmp_path, monkeypatch):
    import fsspec

    write_deltalake(tmp_path / "t", events(1))
    url = upload(tmp_path / "t", s3)
    settings = {"endpoint_url": s3.endpoint, "key": "dummy-key-id", "secret": "dummy-secret"}
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    for name in ("ENDPOINT_URL", "ENDPOINT_URL_S3", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
        monkeypatch.delenv(f"AWS_{name}")
    assert totals(tt.ingest_events(url, tmp_path / "s", **OPTIONS)) == expected(tmp_path / "t")


def test_a_job_follows_a_delete(tmp_path):
    write_deltalake(tmp_path / "t", events(1), partition_by=["site"])
    job = {"version": 1, "output": "out", "inputs": {"log": {"events": "t", **OPTIONS}}}
    (tmp_path / "job.yaml").write_text(
        json.dumps(job | {"steps": {"report": {"use": "report", "of": "log"}}})
    )
    assert tt.run_job(tmp_path / "job.yaml")["results"]["log"]["rows_kept"] == 6
    DeltaTable(tmp_path / "t").delete("site = '007'")
    assert tt.run_job(tmp_path / "job.yaml")["results"]["log"]["rows_kept"] == 4


def test_no_path_reads_a_table_as_loose_files(tmp_path):
    table = tmp_path / "lake/t"
    write_deltalake(table, events(1), partition_by=["site"])
    write_deltalake(table, events(2), mode="overwrite")
    live = sorted(DeltaTable(table).file_uris())
    for paths in ("lake", "lake/**/*.parquet", "lake/t/*", "lake/t/*/*", list(table.glob("site=*/*"))):
        assert expand(paths, tmp_path) == live
    for part in ("lake/t/site=007", live[0]):
        with pytest.raises(ConfigError, match=r"is a Delta table.*2 of its 3 files.*among site with where"):
            expand(part, tmp_path)


def test_a_column_that_was_added_is_missing_in_older_rows(tmp_path):
    write_deltalake(tmp_path / "t", events(1).drop_columns("site"))
    write_deltalake(tmp_path / "t", events(2), mode="append", schema_mode="merge")
    assert totals(tt.ingest_events(tmp_path / "t", tmp_path / "s", **OPTIONS)) == expected(tmp_path / "t")
    with pytest.raises(DataError, match='has no column "whom"'):
        tt.ingest_events(tmp_path / "t", tmp_path / "other", modes="whom", time="at")


def test_mapped_columns_go_by_their_present_names(tmp_path):
    table = tmp_path / "t"
    rows = events(1).append_column("actor", pa.array([{"login": "ann"}] * 6))
    write_deltalake(table, rows, partition_by=["site"], configuration={"delta.columnMapping.mode": "name"})
    metadata = logged(table, "metaData")
    commit(table, {"metaData": metadata | {"schemaString": metadata["schemaString"].replace("who", "user")}})
    x = tt.ingest_events(table, tmp_path / "s", **OPTIONS | {"modes": ["actor.login", "user", "site"]})
    assert totals(x) == {("ann", *key): count for key, count in expected(table, ["user", "site"]).items()}


def hide(table, rows, before=None):
    """Commit a deletion vector, which deltalake reads but doesn't write. Its UUID is all zeros."""
    roaring = struct.pack(f"<IIHHI{len(rows)}H", 12346, 1, 0, len(rows) - 1, 16, *rows)
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + roaring
    path = table / "deletion_vector_00000000-0000-0000-0000-000000000000.bin"
    content = path.read_bytes() if before else b"\x01"
    path.write_bytes(
        content + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    )
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": len(content)}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(rows)}
    add = logged(table, "add")
    remove = {"path": add["path"], "dataChange": True, "deletionVector": before}
    commit(table, {"remove": remove}, {"add": add | {"deletionVector": vector}})
    return vector


def test_rows_that_a_deletion_vector_hides_do_not_count(tmp_path, s3):
    table, vector = tmp_path / "t", None
    rows = events(1, 40).set_column(1, "site", pa.array(["a b%"] * 40))
    write_deltalake(table, rows, partition_by=["site"], configuration={"delta.enableDeletionVectors": "true"})
    for hidden in ([0, 9], [0, 3, 9, 17]):
        vector = hide(table, hidden, vector)
        for source, store in ((table, "local"), (upload(table, s3), "remote")):
            found = totals(tt.ingest_events(source, tmp_path / store, append=True, **OPTIONS))
            assert found == expected(table)
            assert sum(found.values()) == 40 - len(hidden)


def test_what_cannot_be_read_is_refused_by_name(tmp_path, monkeypatch):
    for name in ("future", "damaged", "empty"):
        write_deltalake(tmp_path / name, events(1))
    features = {"readerFeatures": ["timeMachine"], "writerFeatures": ["timeMachine"]}
    commit(tmp_path / "future", {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    write_deltalake(tmp_path / "by_id", events(1), configuration={"delta.columnMapping.mode": "id"})
    (tmp_path / f"damaged/_delta_log/{1:020}.json").write_text('{"add": {"pa')
    DeltaTable(tmp_path / "empty").delete()
    causes = {
        "future": "timeMachine",
        "by_id": "mapping by id",
        "damaged": "log can't be",
        "empty": "no rows",
    }
    for name, cause in causes.items():
        with pytest.raises(DataError, match=f"{name} is a Delta table.*{cause}"):
            expand(tmp_path / name)
    monkeypatch.setitem(sys.modules, "deltalake.exceptions", None)
    with pytest.raises(ConfigError, match=r"tensorthaw\[delta\]"):
        expand(tmp_path / "empty")


def test_a_real_table(shared, tmp_path):
    table, options = shared / "delta_http_requests", {"modes": "ClientIP", "resolution": "1d"}
    days = {("127.0.0.1", "2023-04-13"): 144, ("127.0.0.1", "2023-04-14"): 1437}
    for time in ("date", "EdgeStartTimestamp"):
        assert totals(tt.ingest_events(table, tmp_path / time, time=time, **options)) == days


def test_workers_get_the_keys_and_the_deleted_rows(tmp_path, one_worker):
    from distributed import Client

    table = tmp_path / "t"
    write_deltalake(
        table, events(1, 40), partition_by=["site"], configuration={"delta.enableDeletionVectors": "true"}
    )
    hide(table, [1, 2])
    tt.config(local_input_bytes=0)
    with Client(one_worker):
        assert totals(tt.ingest_events(table, tmp_path / "s", **OPTIONS)) == expected(table)
