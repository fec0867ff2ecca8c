import json

import numpy as np
import pytest

import tensorthaw as tt
from tensorthaw.store.events.read import describe
from tests.conftest import packaged
from tests.oracles.events import cells


def period(x):
    return [str(time).replace("T", " ")[:19] for time in x.axes[-1][[0, -1]]]


def test_flights(flights):
    assert (flights.shape, flights.nnz, flights.sum()) == ((16, 105, 8755), 294_734, 336_776)


def test_enron(shared, tmp_path):
    log = shared / "enron_events.csv.gz"
    options = {"modes": ["from", "to"], "time": "time", "resolution": "1mo"}
    x = tt.ingest_events(log, tmp_path, start="1998", shared_labels=True, **options)
    assert (x.shape, x.nnz, x.sum(), x.summary.maximum) == ((184, 184, 44), 10_394, 125_235, 1080)
    assert tt.ingest_events(log, tmp_path, start="1998", **options).shape == (181, 184, 44)
    assert tt.ingest_events(log, tmp_path, self_loops=False, **options).sum() == 125_409 - 16_483


def test_the_school_is_symmetric(tmp_path):
    log = packaged("tnetwork", "tnetwork/dyn_graph/toy_data/Primary_School.csv")
    x = tt.ingest_events(log, tmp_path, modes=["1", "2"], time="0", undirected=True)
    assert (x.shape[:2], str(x.axes[-1].resolution), x.sum()) == ((242, 242), "20s", 2 * 125_773)
    links = cells(x)
    assert links == {(b, a, time): count for (a, b, time), count in links.items()}


def test_email_has_offsets(shared, tmp_path):
    x = tt.ingest_events(shared / "email-Eu-core-temporal.txt.gz", tmp_path, modes=["0", "1"], time="2")
    assert (x.shape, x.sum(), x.nnz) == ((824, 965, 69_459_255), 332_334, 332_334 - 4998)


def test_bitcoin_has_float_epochs_and_signed_values(shared, tmp_path):
    x = tt.ingest_events(
        shared / "soc-sign-bitcoinotc.csv.gz", tmp_path, modes=["0", "1"], time="3", value="2"
    )
    assert (x.shape[:2], x.sum(), np.sum(x.block().values < 0)) == ((4814, 5858), 36_020, 3563)
    assert period(x) == ["2010-11-08 18:45:11", "2016-01-25 01:12:03"]


@pytest.mark.parametrize(
    ("name", "rows", "labels", "nnz", "hours"),
    [
        ("crimes_2022_slim.csv.gz", 215_551, (31, 77), 202_313, ["2022-01-01 00", "2022-11-30 23"]),
        ("portal_2014.csv.gz", 6957, (27, 77), 6562, ["2014-02-28 00", "2014-03-15 00"]),
        ("portal_bom.csv.gz", 10_000, (27, 77), 9475, ["2024-01-01 00", "2024-12-31 23"]),
        ("excel_resaved.csv", 148, (14, 55 + 1), None, ["2001-01-01 11", "2018-02-20 16"]),
        ("ibm_course_dayfirst.csv", 533, (35, 70 + 1), None, ["2001-01-11 00", "2018-04-06 00"]),
    ],
)
def test_chicago(shared, tmp_path, name, rows, labels, nnz, hours):
    modes = ["Primary Type", "Community Area Number" if name.startswith("ibm") else "Community Area"]
    x = tt.ingest_events(shared / "chicago" / name, tmp_path, modes=modes, time="Date", resolution="1h")
    assert (x.sum(), x.shape[:2], [time[:13] for time in period(x)]) == (rows, labels, hours)
    assert nnz in (None, x.nnz)


@pytest.mark.parametrize(
    ("name", "mode", "labels"),
    [
        ("prf_accidents_portal.csv", "uf", 27),
        ("prf_accidents_excel.csv", "tipo_acidente", 16),
        ("cenipa_occurrences.csv", "ocorrencia_classificacao", 3),
        ("madrid_bike_accidents.csv", "DISTRITO", 21),
        ("inmet_aracaju_title_rows.csv", "HORA (UTC)", 24),
        ("air_quality_uci.csv", "Time", 24),
        ("montreal_bikes.csv", "Brébeuf (données non disponibles)", 1),
    ],
)
def test_messy_files(shared, tmp_path, name, mode, labels):
    answer = json.loads((shared / "messy/answers.json").read_text("utf-8"))[name]
    options = {"time": answer["time_columns"], "encoding": answer["encoding"], "resolution": "1s"}
    x = tt.ingest_events(shared / "messy" / name, tmp_path, modes=[mode], **options)
    rejected = len(answer["unparseable_times"])
    assert (x.shape[0], x.sum()) == (labels, answer["data_rows"] - rejected)
    assert period(x) == [answer["min_time"], answer["max_time"]]
    assert [describe(tmp_path)[key] for key in ("rows_read", "rows_rejected")] == [
        answer["data_rows"],
        rejected,
    ]
