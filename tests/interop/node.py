"""The Node.js programs that `install` put in `.tools`."""

import json
import socket
from pathlib import Path

import psutil

from tests.harness.services import ROOT, Server

HERE = Path(__file__).parent
PACKAGES = ROOT / ".tools/interop/node_modules"


def node(script, *arguments):
    """The command that runs a script, with any server of its own kept to loopback."""
    program = ROOT / ".tools/node/bin/node"
    assert program.exists() and PACKAGES.exists(), "Run `make test-interop`, which installs what these tests need."
    return [str(part) for part in (program, "--require", HERE / "loopback.cjs", script, *arguments)]


def main_of(package):
    return PACKAGES / package / "dist/index.js"


def stdio_table(script, *arguments):
    command, *args = node(script, *arguments)
    return f"command = {json.dumps(command)}\nargs = {json.dumps(args)}"


class NodeServer(Server):
    def __init__(self, script, *arguments, **environment):
        super().__init__()
        self.origin = f"http://127.0.0.1:{self.port}"
        self._command = node(script, *arguments)
        self._environment = {"PORT": str(self.port), "NODE_PATH": str(PACKAGES), **environment}

    def start(self):
        self._launch(self._command, self._answers, env=self._environment)
        assert {each.laddr.ip for each in psutil.Process(self.process.pid).net_connections()} == {"127.0.0.1"}

    def restart(self):
        self.stop()
        self.start()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
