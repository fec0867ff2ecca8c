"""What the hosts run: `python -m tests.deploy.network.roles ROLE ...`. The scheduler preloads it too."""

import fcntl
import hashlib
import json
import logging
import os
import select
import struct
import sys
import time
from collections import deque

_TUNSETIFF, _IFF_TUN, _IFF_NO_PI = 0x400454CA, 0x0001, 0x1000


def relay(delay):
    """Give each packet back to the router after so many seconds."""
    device, held = os.open("/dev/net/tun", os.O_RDWR), deque()
    fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", b"relay", _IFF_TUN | _IFF_NO_PI))
    print("ready", flush=True)
    while True:
        if select.select([device], [], [], max(held[0][0] - time.monotonic(), 0) if held else None)[0]:
            held.append((time.monotonic() + float(delay), os.read(device, 2**16)))
        while held and held[0][0] <= time.monotonic():
            os.write(device, held.popleft()[1])


def storage(address, port, cert, key):
    """S3 over TLS."""
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server(address, int(port), create_backend_app("s3"), threaded=True, ssl_context=(cert, key))
    print("ready", flush=True)
    server.serve_forever()


def client(root, size, limits, *flags):
    """Write logs and a job under `root`, run it by the command line, and print what it found."""
    import fsspec

    import tensorthaw as tt
    from tensorthaw.cli import main

    fs, path = fsspec.url_to_fs(root)
    fs.mkdir(path)
    logs = tt.synthetic.write_logs(f"{root}/logs", **json.loads(size))
    source = {"events": logs.paths, "modes": logs.modes, "time": "time", "resolution": "1h"}
    steps = {"levels": {"use": "granularity", "of": "log"}, "model": {"use": "cp", "of": "levels"}}
    steps["report"] = {"use": "report", "of": ["log", "levels", "model"]}
    with open("job.yaml", "w") as file:
        json.dump({"output": f"{root}/out", "inputs": {"log": source}, "steps": steps}, file)
    tt.config(**json.loads(limits))
    if code := main(["run", "job.yaml", *flags]):
        sys.exit(code)
    fs.invalidate_cache()
    summary = json.loads(fs.cat(f"{path}/out/summary.json"))
    folder = f"{path}/out/{summary['folders']['model']}"
    factors = fs.cat(fs.find(f"{folder}/model.zarr"))
    found = {
        "events": summary["results"]["log"]["rows_kept"],
        "windows": summary["results"]["levels"]["windows"]["time"],
        "rank": summary["results"]["model"]["rank"],
        "levels": summary["results"]["levels"]["levels"],
        "model": {key[len(folder) :]: hashlib.sha256(data).hexdigest() for key, data in factors.items()},
    }
    with open("found.json", "w") as file:
        json.dump(found, file)


def dask_setup(scheduler):
    """Have the scheduler print a line for each worker that joins, and each task that a worker is given."""
    from distributed import SchedulerPlugin

    class Teller(SchedulerPlugin):
        def add_worker(self, scheduler, worker):
            print("joined", scheduler.workers[worker].name, flush=True)

        def transition(self, key, start, finish, *_, **__):
            if finish == "processing" and (worker := scheduler.tasks[key].processing_on):
                print(scheduler.tasks[key].prefix.name, worker.name, flush=True)

    scheduler.add_plugin(Teller())


if __name__ == "__main__":
    {"relay": relay, "storage": storage, "client": client}[sys.argv[1]](*sys.argv[2:])
