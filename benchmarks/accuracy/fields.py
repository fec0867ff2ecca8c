"""What `thaw` finds in real fields with no options: El Nino, and with area weights the patterns of xeofs."""

import numpy as np

import tensorthaw as tt
from benchmarks.harness import SHARED, header, row
from benchmarks.speed.eofs import FIELDS, RANK, agreement, by_xeofs

CORES = ("all",)


def nino34(field):
    """The mean anomaly from 5 S to 5 N and from 170 W to 120 W."""
    lat, lon = (field[dim] for dim in field.dims[1:])
    months = (
        field.where((abs(lat) <= 5) & (lon >= 190) & (lon <= 240)).mean(field.dims[1:]).groupby("time.month")
    )
    return (months - months.mean()).values


def main():
    header(
        "field", "weights", "rank", "first shares", "first series with Nino 3.4", "its name", "split halves"
    )
    for name in ("ERSST", "Pacific winters"):
        field = FIELDS[name]()
        for weights in (None, "area"):
            fit = tt.thaw(field, weights=weights)
            shares = ", ".join(f"{share:.1%}" for share in fit.components["share"][:3])
            correlation = float(np.corrcoef(fit.loadings("time")[1], nino34(field))[0, 1])
            halves = ", ".join(f"{it:.2f}" for it in fit.model.split_half[:3])
            row(name, weights, fit.rank, shares, correlation, fit.components["name"][1], halves)
    header(
        "field", f"1 - least cosine of {RANK} patterns with xeofs's exact ones", "largest difference in share"
    )
    for name in ("ERSST", "Pacific winters"):
        field = FIELDS[name]()
        fit, peer = tt.thaw(field, weights="area", rank=RANK), by_xeofs(field.astype(float), solver="full")
        shares = np.abs(fit.components["share"].values - peer.explained_variance_ratio().values).max()
        row(name, f"{1 - agreement(fit.model.factors[1], peer, field):.0e}", f"{shares:.0e}")
    header("amino acids: rank", "CORCONDIA", "split halves")
    model = tt.thaw(SHARED / "amino.npy").model
    row(model.rank, model.corcondia, ", ".join(f"{it:.3f}" for it in model.split_half))
    header("amino acids, 30% hidden: seed", "error of rank 3 there", "of the model that saw them")
    values, seeing = np.load(SHARED / "amino.npy"), model.reconstruct().values
    for seed in range(6):
        hidden = np.random.default_rng(seed).random(values.shape) < 0.3
        filled = tt.cp(np.where(hidden, np.nan, values), 3).reconstruct().values
        errors = (
            np.linalg.norm((it - values)[hidden]) / np.linalg.norm(values[hidden]) for it in (filled, seeing)
        )
        row(str(seed), *(f"{it:.2%}" for it in errors))
