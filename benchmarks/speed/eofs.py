"""Area-weighted EOFs of anomalies beside xeofs, each from the raw field."""

import tempfile
import warnings

import numpy as np
import xarray as xr
import xeofs

import tensorthaw as tt
from benchmarks.harness import SHARED, chosen, compare, measure, section
from benchmarks.tensors import seasonal_field

CORES = ("one", "all")
RANK = 5


FIELDS = {
    "ERSST": lambda: xr.load_dataset(SHARED / "ersstv5_2010-2020.nc").sst,
    "Pacific winters": lambda: xr.load_dataset(SHARED / "pacific_sst_ndjfm_anom.nc").sst,
    "720 months of 180 x 360, 187 MB": seasonal_field,
}


def by_xeofs(field, rank=RANK, **options):
    months = field.groupby("time.month")
    anomalies = (months - months.mean()).drop_vars("month")
    with warnings.catch_warnings(action="ignore"):
        return xeofs.single.EOF(rank, use_coslat=True, random_state=0, **options).fit(anomalies, "time")


def agreement(patterns, peer, field):
    """The least cosine between our patterns, a column each over all cells, and the peer's."""
    theirs = peer.components().reindex_like(field[0]).transpose("mode", *field.dims[1:]).fillna(0).values
    return float(np.abs(np.vecdot(patterns.T, theirs.reshape(len(theirs), -1))).min())


def ours(data):
    return tt.eof(tt.open_tensor(data).anomalies().weights("area"), RANK).model


def whole_job(data):
    return tt.thaw(data, weights="area", rank=RANK).model


def show(name, mine, peer, field, through):
    result = f"least cosine of a pattern {agreement(mine.result.factors[1], peer.result, field):.6f}"
    compare(name, mine, {"xeofs": peer}, through=through, result=result, moved=field.nbytes)


def run(name, field):
    peer = measure(lambda: by_xeofs(field))
    show(name, measure(lambda: ours(field), compiles=True), peer, field, "eof")
    show(name, measure(lambda: whole_job(field), compiles=True), peer, field, "thaw")
    if field.nbytes > 10**8:
        with tempfile.TemporaryDirectory() as folder, tt.config(task_bytes=field.nbytes // 10):
            field.drop_encoding().chunk(time=12).to_zarr(store := f"{folder}/sst.zarr", consolidated=False)
            peer = measure(lambda: by_xeofs(xr.load_dataset(store, engine="zarr", consolidated=False).sst))
            show(f"{name}, from Zarr", measure(lambda: ours(store)), peer, field, "eof, out of core")


def main():
    section("EOFs")
    for name, make in chosen(FIELDS):
        run(name, make())
