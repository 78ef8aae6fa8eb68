"""Throwaway Redis and PostgreSQL servers on free ports, on loopback unless they are given a `host`."""

import glob
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import redis

from tests.harness.waiting import until

ROOT = Path(__file__).parents[2]
LOOPBACK = "127.0.0.1"


def program(name):
    folders = [*sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True), os.environ["PATH"]]
    found = shutil.which(name, path=os.pathsep.join([*folders, str(ROOT / ".tools/services/bin")]))
    assert found, f"{name} is not installed. `make test` installs it."
    return found


def free_port(host=LOOPBACK):
    with socket.create_server((host, 0)) as probe:
        return probe.getsockname()[1]


class Server:
    stop_signal = signal.SIGKILL

    def __init__(self, host=LOOPBACK):
        self.folder = Path(tempfile.mkdtemp(prefix="covey-test-"))
        self.host, self.port = host, free_port(host)
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    def _launch(self, command, answers, **options):
        log = self.folder / "log"
        with log.open("a") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output, cwd=self.folder, **options)
        until(lambda: answers() or self.process.poll() is not None, command[0])
        assert self.process.poll() is None, log.read_text()


class Redis(Server):
    def __init__(self, password=None, host=LOOPBACK):
        super().__init__(host)
        self.password = password
        self.url = f"redis://{f':{password}@' if password else ''}{host}:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, retry=None)

    def start(self):
        options = ["--bind", self.host, "--port", str(self.port), "--save", "", "--appendonly", "yes"]
        self._launch([program("redis-server"), *options, "--requirepass", self.password or ""], self._answers)

    def restart(self, *, empty):
        self.stop()
        if empty:
            shutil.rmtree(self.folder / "appendonlydir")
        self.start()

    def _answers(self):
        try:
            return self.client.ping()
        except redis.RedisError:
            return False


class Postgres(Server):
    stop_signal = signal.SIGQUIT  # As abrupt as a crash, but the server's own children go too.

    def __init__(self, *, fsync=False, host=LOOPBACK):
        super().__init__(host)
        self._fsync = fsync
        self._numbers = itertools.count()
        self._login = ["-h", host, "-p", str(self.port), "-U", "postgres"]
        self._as = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._as = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        options = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(
            [program("initdb"), *options], cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **self._as
        )
        if host != LOOPBACK:
            (self.folder / "data/pg_hba.conf").write_text("host all all samenet trust\n")

    def start(self):
        options = ["-D", "data", "-h", self.host, "-p", str(self.port), "-k", "", "-c", f"fsync={self._fsync}"]
        ready = [program("pg_isready"), "-q", *self._login]
        self._launch([program("postgres"), *options], lambda: subprocess.call(ready) == 0, **self._as)

    def new_database(self, password=None):
        """The server trusts its clients, so any password will do."""
        name = f"covey{next(self._numbers)}"
        subprocess.run([program("createdb"), *self._login, name], check=True)
        return f"postgresql://postgres{f':{password}' if password else ''}@{self.host}:{self.port}/{name}"

    def sql(self, url, statement):
        return subprocess.check_output([program("psql"), url, "-XAtc", statement], text=True).strip()

    def dump(self, url):
        return subprocess.check_output([program("pg_dump"), url], text=True)
