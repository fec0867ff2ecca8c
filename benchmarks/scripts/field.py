"""A monthly field's EOFs, saved and drawn, with xarray, xeofs and matplotlib: field.py NETCDF RANK OUT"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import xarray as xr
import xeofs

path, rank, out = sys.argv[1:]
months = xr.load_dataset(path).sst.groupby("time.month")
model = xeofs.single.EOF(int(rank), use_coslat=True, random_state=0)
model.fit((months - months.mean()).drop_vars("month"), "time")
patterns, series = model.components().drop_attrs(), model.scores().drop_attrs()
Path(out).mkdir()
xr.Dataset({"patterns": patterns, "series": series}).to_netcdf(Path(out, "model.nc"))
figure, rows = plt.subplots(int(rank), 2, squeeze=False)
for (left, right), pattern, course in zip(rows, patterns, series, strict=True):
    left.imshow(pattern)
    right.plot(course.time, course)
figure.savefig(Path(out, "model.png"))
print(json.dumps({"components": [{"share": float(it)} for it in model.explained_variance_ratio()]}))
