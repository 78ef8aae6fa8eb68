"""A private network: one namespace for the suite and the servers, and one for each worker.

Each worker has a veth pair of its own to each server's address, so that one path can be cut and the others left. The
machine's own namespace gets no interface, address or route, and nothing in here has a route out.
"""

import ctypes
import os
import secrets
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager

from tests.harness.launch import run_covey
from tests.harness.services import LOOPBACK

PATHS = ("database", "redis", "outside")

_CLONE_NEWNET = 0x40000000
_NOBODY = "02:00:00:00:00:01"


class NoNamespaces(Exception):
    pass


class Loopback:
    """Stands in where namespaces cannot be made."""

    def __init__(self, reason):
        self.shortcoming = f"No partitions: network namespaces cannot be made here ({reason})."

    def address(self, path):
        return LOOPBACK

    def namespace(self, host):
        return None


class Network:
    shortcoming = None

    def __init__(self, stack, hosts):
        self._name = f"covey-chaos-{os.getpid()}-{secrets.token_hex(2)}"
        self._prefix = f"10.{os.getpid() % 256}"
        self._renumbered = Counter()
        self._hub = self._add(stack, f"{self._name}-hub")
        _ip(self._hub, *(f"address add {self.address(path)}/32 dev lo" for path in PATHS))
        for host in range(hosts):
            own = self._add(stack, self.namespace(host))
            for path in PATHS:
                link, near, _ = self._link(host, path)
                _ip(self._hub, f"link add {link} type veth peer name {link} netns {own}")
                _ip(self._hub, f"address add {near}/24 dev {link}", f"link set {link} up")
            self.renumber(host)
        _enter(self._hub)

    def address(self, path):
        return f"{self._prefix}.255.{PATHS.index(path) + 1}"

    def namespace(self, host):
        return f"{self._name}-{host}"

    def renumber(self, host):
        """Gives a worker new addresses. New connections work, and those that it has are silent for good."""
        self._renumbered[host] += 1
        for path in PATHS:
            link, near, far = self._link(host, path)
            address = [f"address flush dev {link}", f"address add {far}/24 dev {link}", f"link set {link} up"]
            _ip(self.namespace(host), *address, f"route add {self.address(path)} via {near}")

    @contextmanager
    def cut(self, host, paths, direction):
        """Packets go to a hardware address that nobody has, so they vanish and the sender gets no error."""
        ends = []
        for link, near, far in (self._link(host, path) for path in paths):
            sides = {"out": (self.namespace(host), f"{near} dev {link}"), "in": (self._hub, f"{far} dev {link}")}
            ends += [end for side, end in sides.items() if direction in (side, "both")]
        for namespace, neighbour in ends:
            _ip(namespace, f"neighbour replace {neighbour} lladdr {_NOBODY} nud permanent")
        try:
            yield
        finally:
            for namespace, neighbour in ends:
                _ip(namespace, f"neighbour delete {neighbour}")

    def _link(self, host, path):
        subnet = f"{self._prefix}.{host * len(PATHS) + PATHS.index(path)}"
        return f"{path}{host}", f"{subnet}.1", f"{subnet}.{2 + self._renumbered[host] % 250}"

    def _add(self, stack, namespace):
        _run("netns", "add", namespace)
        stack.callback(_run, "netns", "delete", namespace)
        _ip(namespace, "link set lo up")
        return namespace


@contextmanager
def private_network(hosts):
    """Moves this thread into it for good, and with it every thread and process that it starts later."""
    with ExitStack() as stack:
        try:
            network = Network(stack, hosts)
        except NoNamespaces as error:
            stack.close()
            network = Loopback(error)
        yield network


def run_covey_in(namespace, *launch):
    if namespace:
        _enter(namespace)
    run_covey(*launch)


def _enter(namespace):
    with open(f"/var/run/netns/{namespace}") as file:
        if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), _CLONE_NEWNET):  # `os.setns` needs Python 3.12.
            raise NoNamespaces(os.strerror(ctypes.get_errno()))


def _ip(namespace, *commands):
    _run("-netns", namespace, "-batch", "-", input="\n".join(commands))


def _run(*arguments, input=None):
    program = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin") if sys.platform == "linux" else None
    if program is None:
        raise NoNamespaces("they take Linux and iproute2")
    done = subprocess.run([program, *arguments], input=input, capture_output=True, text=True)
    if done.returncode:
        raise NoNamespaces(" ".join(done.stderr.split()))
