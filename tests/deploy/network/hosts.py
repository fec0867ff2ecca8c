"""Hosts in network namespaces, joined by a router that delays their packets and can cut any of them off.

No namespace has a link to the machine's own interfaces. Not every kernel has netem, so the router hands each
packet to a relay (see roles.py), which holds it back. TCP runs from host to host, as on a real network.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[3]
ROLES = sys.executable, "-m", "tests.deploy.network.roles"
_MTU = 65000  # so that the relay has few packets to handle


def is_possible():
    return not os.geteuid() and bool(shutil.which("ip")) and os.path.exists("/dev/net/tun")


class Network(ExitStack):
    """Closing it ends the processes that it started, and removes its namespaces."""

    def __init__(self, folder, delay):
        """Each host gets a folder of its own in `folder`. A packet takes `delay` seconds."""
        super().__init__()
        self.addresses, self._folder, self._delay = {}, folder, delay
        self._prefix = f"tensorthaw-{secrets.token_hex(3)}-"

    def __enter__(self):
        try:
            self._add_namespace("router")
            self._ip("router", "tuntap add dev relay mode tun", _link_up("relay"))
            self._ip("router", "route add default dev relay table 1")
            settings = {"ip_forward": 1} | {f"conf/{it}/rp_filter": 0 for it in ("all", "default", "relay")}
            script = "; ".join(f"echo {value} > /proc/sys/net/ipv4/{key}" for key, value in settings.items())
            subprocess.run([*self._inside("router"), "sh", "-ec", script], check=True)
            self.start("router", *ROLES, "relay", self._delay, stdout=subprocess.PIPE).stdout.readline()
        except BaseException:
            self.close()
            raise
        return self

    def add_host(self, host):
        """Its address."""
        subnet = f"10.77.{len(self.addresses) + 1}"
        self._add_namespace(host)
        self._ip(
            "router",
            f"link add name {host} type veth peer name eth0 netns {self._prefix}{host}",
            f"address add {subnet}.1/24 dev {host}",
            _link_up(host),
            f"rule add priority 2 iif {host} table 1",
        )
        route = f"route add 10.77.0.0/16 via {subnet}.1"
        self._ip(host, f"address add {subnet}.2/24 dev eth0", _link_up("eth0"), "link set dev lo up", route)
        return self.addresses.setdefault(host, f"{subnet}.2")

    def start(self, host, *command, environment=None, **streams):
        """A process on that host, whose output goes to the file `log` there, unless `streams` take it."""
        home = self._folder / host
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        inherited = {
            key: value for key, value in os.environ.items() if not key.startswith(("AWS_", "FSSPEC_"))
        }
        with open(home / "log", "a") as log:
            process = psutil.Popen(
                [*self._inside(host), *map(str, command)],
                cwd=home,
                env=inherited | {"PYTHONPATH": path, "TMPDIR": str(home)} | (environment or {}),
                text=True,
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | streams,
            )
        self.callback(_end, process)
        return process

    def log(self, host):
        return (self._folder / host / "log").read_text()

    @contextmanager
    def cut(self, *hosts):
        """A context in which packets from and to those hosts vanish."""
        rules = [f"priority 1 {way} {self.addresses[it]} blackhole" for it in hosts for way in ("from", "to")]
        self._ip("router", *(f"rule add {rule}" for rule in rules))
        yield
        self._ip("router", *(f"rule delete {rule}" for rule in rules))

    def traffic(self):
        """The bytes that each host has sent, and those that it has received."""
        links = json.loads(subprocess.check_output(["ip", "-n", f"{self._prefix}router", "-j", "-s", "link"]))
        counts = {link["ifname"]: link["stats64"] for link in links}
        return {host: (counts[host]["rx"]["bytes"], counts[host]["tx"]["bytes"]) for host in self.addresses}

    def _add_namespace(self, host):
        (self._folder / host).mkdir()
        subprocess.run(["ip", "netns", "add", self._prefix + host], check=True)
        self.callback(subprocess.run, ["ip", "netns", "delete", self._prefix + host], check=True)

    def _inside(self, host):
        return "ip", "netns", "exec", self._prefix + host

    def _ip(self, host, *commands):
        batch = ["ip", "-n", self._prefix + host, "-batch", "-"]
        subprocess.run(batch, input="\n".join(commands) + "\n", text=True, check=True)


def _link_up(device):
    return f"link set dev {device} mtu {_MTU} txqueuelen 10000 up"


def _end(process):
    with process, suppress(psutil.NoSuchProcess):
        process.kill()
