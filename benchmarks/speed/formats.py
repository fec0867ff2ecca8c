"""Each format of log to a store, against DuckDB and polars, which group and sort the same rows and save them.

The peers are told the columns' types and the pattern of the time, and save Parquet. Each figure is the least
of several calls in this process, with the file in the page cache.
"""

import itertools
import logging
import shutil
import tempfile
from functools import partial
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import write_deltalake
from pyarrow import dataset

import tensorthaw as tt
from benchmarks import logs
from benchmarks.harness import THREADS, chosen, compare, measure, section

CORES = ("all",)
_NUMBERS = itertools.count()
_FEW, _MANY = (2_000, 2_000), (10**6, 10**6)
_ISO, _APACHE, _SYSLOG = "%Y-%m-%d %H:%M:%S", "%d/%b/%Y:%H:%M:%S %z", "%b %d %H:%M:%S"
_TYPES = "{'a': 'VARCHAR', 'b': 'VARCHAR', 'time': 'TIMESTAMP'}"
_SCHEMA = {"a": pl.String, "b": pl.String, "time": pl.Datetime("us")}
_OURS = {"modes": ["a", "b"], "time": "time"}


def write_lines(path, head, *parts):
    """A line a row, of columns and fixed texts."""
    lines = pc.binary_join_element_wise(*parts, "\n", "")
    with open(path, "wb") as file:
        file.write(head.encode())
        for chunk in lines.chunks:
            file.write(chunk.buffers()[2][: pc.sum(pc.binary_length(chunk)).as_py()])
    return path


# Each format is written, and gives its path, our options, and how DuckDB and polars read a, b and time.
def csv(table, folder, codec=None):
    path = logs.saved(table, folder / "log.csv")
    if codec:
        packed = path.with_suffix({"gzip": ".csv.gz", "zstd": ".csv.zst"}[codec])
        with open(path, "rb") as plain, pa.CompressedOutputStream(packed, codec) as stream:
            shutil.copyfileobj(plain, stream, 2**24)
        path = packed
    sql = f"from read_csv('{path}', header = true, auto_detect = false, columns = {_TYPES})"
    return path, _OURS, sql, lambda: pl.scan_csv(path, schema=_SCHEMA)


def parquet(table, folder):
    path = logs.saved(table, folder / "log.parquet")
    return path, _OURS, f"from read_parquet('{path}')", lambda: pl.scan_parquet(path)


def by_month(table):
    return table.append_column("month", pc.month(table["time"]))


def hive(table, folder):
    path = folder / "hive"
    layout = {"partitioning": ["month"], "partitioning_flavor": "hive", "min_rows_per_group": 2**19}
    dataset.write_dataset(by_month(table), path, format="parquet", **layout)
    return path, _OURS, f"from read_parquet('{path}/*/*.parquet')", lambda: pl.scan_parquet(path)


def delta(table, folder):
    """DuckDB's own reader is an extension to download, so it is given the files, which are all current."""
    path = folder / "delta"
    table = table.set_column(2, "time", table["time"].cast(pa.timestamp("us")))
    write_deltalake(path, by_month(table), partition_by="month")
    return path, _OURS, f"from read_parquet('{path}/month=*/*.parquet')", lambda: pl.scan_delta(path)


def json(table, folder, array=False):
    cells = '{"actor":{"login":"', table["a"], '"},"b":"', table["b"], '","time":"'
    path = write_lines(
        folder / "log.json", "[" * array, *cells, pc.strftime(table["time"], _ISO), '"}' + "," * array
    )
    if array:
        with open(path, "r+b") as file:
            file.seek(-2, 2)
            file.write(b"]")
    types = _TYPES.replace("'a': 'VARCHAR'", "'actor': 'STRUCT(login VARCHAR)'")
    form = "array" if array else "newline_delimited"
    sql = f"select actor.login as a, b, time from read_json('{path}', format = '{form}', columns = {types})"

    def frame():
        schema = {"actor": pl.Struct({"login": pl.String}), "b": pl.String, "time": pl.String}
        rows = pl.read_json(path, schema=schema).lazy() if array else pl.scan_ndjson(path, schema=schema)
        return rows.select("b", pl.col("time").str.to_datetime(_ISO), a=pl.col("actor").struct["login"])

    return path, _OURS | {"modes": ["actor.login", "b"]}, sql, frame


def zeek(table, folder):
    head = "#separator \\x09\n#unset_field\t-\n#fields\tts\ta\tb\tproto\n#types\ttime\taddr\taddr\tenum\n"
    seconds = table["time"].cast(pa.int64()).cast(pa.string())
    path = write_lines(folder / "conn.log", head, seconds, ".250000\t", table["a"], "\t", table["b"], "\ttcp")
    types = "{'ts': 'DOUBLE', 'a': 'VARCHAR', 'b': 'VARCHAR', 'proto': 'VARCHAR'}"
    rows = f"read_csv('{path}', sep = '\t', skip = 4, header = false, auto_detect = false, columns = {types})"

    def frame():
        schema = {"ts": pl.Float64, "a": pl.String, "b": pl.String, "proto": pl.String}
        rows = pl.scan_csv(path, separator="\t", skip_lines=4, has_header=False, schema=schema)
        return rows.with_columns(time=(pl.col("ts") * 1e6).cast(pl.Int64).cast(pl.Datetime("us")))

    sql = f"select a, b, make_timestamp((ts * 1e6)::bigint) as time from {rows}"
    return path, _OURS | {"time": "ts"}, sql, frame


def by_spaces(path, width, a, b, time, pattern, year=""):
    """For a peer, to cut a line at its spaces is quicker than a regular expression."""
    names = [f"c{k}" for k in range(width)]
    columns = dict.fromkeys(names, "VARCHAR")
    options = f"sep = ' ', quote = '', header = false, auto_detect = false, columns = {columns}"
    joined = " || ' ' || ".join(f"c{k}" for k in time)
    parsed = f"strptime('{year}' || {joined}, '{pattern}')::timestamp"

    def frame():
        rows = pl.scan_csv(
            path, separator=" ", quote_char=None, has_header=False, schema=dict.fromkeys(names, pl.String)
        )
        text = year + pl.concat_str([f"c{k}" for k in time], separator=" ")
        return rows.select(a=f"c{a}", b=f"c{b}", time=text.str.to_datetime(pattern, cache=False))

    return f"select c{a} as a, c{b} as b, {parsed} as time from read_csv('{path}', {options})", frame


def apache(table, folder):
    times = pc.strftime(table["time"].cast(pa.timestamp("s", "UTC")), _APACHE)
    parts = table["a"], " - - [", times, '] "GET /', table["b"], ' HTTP/1.1" 200 512 "-" "curl/8.5"'
    path = write_lines(folder / "access.log", "", *parts)
    return (
        path,
        {"modes": ["host", "path"], "time": "time"},
        *by_spaces(path, 12, 0, 6, [3], "[%d/%b/%Y:%H:%M:%S"),
    )


def syslog(table, folder):
    table = table.sort_by("time")
    parts = pc.strftime(table["time"], _SYSLOG), " ", table["a"], " ", table["b"], ": session opened"
    path = write_lines(folder / "syslog", "", *parts)
    options = {"modes": ["host", "program"], "time": "time", "year": 2023}
    return path, options, *by_spaces(path, 7, 3, 4, [0, 1, 2], f"%Y {_SYSLOG}", "2023 ")


def pattern(table, folder):
    parts = pc.strftime(table["time"], _ISO), " INFO user=", table["a"], " item=", table["b"]
    path = write_lines(folder / "app.log", "", *parts)
    options = _OURS | {"pattern": r"(?P<time>\S+ \S+) \w+ user=(?P<a>\S+) item=(?P<b>\S+)"}
    return path, options, *by_spaces(path, 5, 3, 4, [0, 1], _ISO)


# How it is written, its rows, and the labels of each mode.
CASES = {
    "CSV, 20M rows": (csv, 20 * 10**6, _FEW),
    "CSV, 20M rows, 1M labels a mode": (csv, 20 * 10**6, _MANY),
    "Parquet, 20M rows": (parquet, 20 * 10**6, _FEW),
    "Parquet, 20M rows, 1M labels a mode": (parquet, 20 * 10**6, _MANY),
    "CSV in gzip, 10M rows": (partial(csv, codec="gzip"), 10**7, _FEW),
    "CSV in Zstandard, 10M rows": (partial(csv, codec="zstd"), 10**7, _FEW),
    "Hive partitions, 10M rows": (hive, 10**7, _FEW),
    "Delta table, 10M rows": (delta, 10**7, _FEW),
    "nested JSON Lines, 10M rows": (json, 10**7, _FEW),
    "JSON array, 5M rows": (partial(json, array=True), 5 * 10**6, _FEW),
    "Zeek, 10M rows": (zeek, 10**7, _FEW),
    "Apache, 10M rows": (apache, 10**7, _FEW),
    "syslog, 10M rows": (syslog, 10**7, _FEW),
    "a regular expression, 10M rows": (pattern, 10**7, _FEW),
}


def with_duckdb(sql, target):
    grouped = (
        f"select date_trunc('hour', time) as hour, a, b, count(*) from ({sql}) group by all order by all"
    )
    with duckdb.connect(config={"threads": THREADS}) as connection:
        return connection.execute(f"copy ({grouped}) to '{target}'").fetchone()[0]


def with_polars(frame, target):
    keys = pl.col("time").dt.truncate("1h"), "a", "b"
    frame().group_by(*keys).len().sort("time", "a", "b").sink_parquet(target, compression="lz4")
    return pl.scan_parquet(target).select(pl.len()).collect().item()


def ingest(path, folder, options):
    return tt.ingest_events(path, folder / f"{next(_NUMBERS)}.zarr", resolution="1h", **options).nnz


def main():
    logging.disable(logging.WARNING)
    section("Formats")
    for case, (write, rows, sizes) in chosen(CASES):
        with tempfile.TemporaryDirectory() as scratch:
            path, options, sql, frame = write(logs.events(rows, sizes), folder := Path(scratch))
            pa.default_memory_pool().release_unused()
            ours = measure(partial(ingest, path, folder, options), compiles=True)
            peers = {
                "DuckDB": measure(partial(with_duckdb, sql, folder / "duckdb.parquet"), compiles=True),
                "polars": measure(partial(with_polars, frame, folder / "polars.parquet"), compiles=True),
            }
            assert {peer.result for peer in peers.values()} == {ours.result}
            compare(case, ours, peers, result=f"all {ours.result:,} non-zeros")
