"""Finds the data folder's server for a command, or runs one for as long as the command lasts."""

import asyncio
import logging
import math
import threading
import time
from concurrent.futures import Future
from urllib.parse import urlsplit

from filelock import FileLock

from covey.address import Address, embedded_address
from covey.errors import ConfigError, Unreachable
from covey.settings import Settings, load_settings
from covey_cli import folder
from covey_cli.commands.servers import CONCURRENCY
from covey_cli.output import keep_stdout_for_results, note

_ELECTION_SECONDS = 60


class Embedded:
    def __init__(self, settings: Settings, work: bool, lasting: bool) -> None:
        self._settings = settings
        self._work = work
        self._lasting = lasting
        self._own: _OwnServer | None = None

    def locate(self) -> Address:
        """Called again whenever the server stops answering, which is how this command takes over from another."""
        data_dir, deadline = self._settings.data_dir, time.monotonic() + _ELECTION_SECONDS
        while self._own is None:
            address = embedded_address(data_dir)
            if self._lasting and (address is None or address.temporary):
                raise ConfigError("--detach needs a server that outlives this command: start `covey serve` first.")
            if address:
                return address
            if lock := folder.try_to_own(data_dir):
                self._own = _OwnServer(lock, self._work)
            elif time.monotonic() > deadline:
                raise Unreachable(f"Another process holds {data_dir}, and has not started a server.")
            else:
                time.sleep(0.05)
        return self._own.address.result()

    def stop(self) -> None:
        if self._own:
            self._own.stop()


class _OwnServer:
    """A server in a thread, for the length of one command."""

    def __init__(self, lock: FileLock, work: bool) -> None:
        import uvloop

        from covey import logs
        from covey_cli.process import Process, WorkerPlan, listen

        logs.start(logging.WARNING)
        keep_stdout_for_results()
        self.address: Future[Address] = Future()
        self._lock = lock
        self._loop: asyncio.AbstractEventLoop = uvloop.new_event_loop()
        settings = folder.with_keys(load_settings(export=True))
        # Links and OAuth redirects must reach this server.
        public = urlsplit(settings.public_url or "")
        self._process = Process(
            settings,
            listen("127.0.0.1", (public.port or 0) if public.hostname in ("127.0.0.1", "localhost") else 0),
            WorkerPlan(None, CONCURRENCY, drain_timeout=math.inf) if work else None,
            on_ready=lambda address: self.address.set_result(address) if address else None,
            temporary=True,
        )
        self._ended = threading.Event()
        threading.Thread(target=self._run, name="covey-server", daemon=True).start()

    def _run(self) -> None:
        try:
            self._loop.run_until_complete(self._process.run())
        except Exception as error:
            if self.address.done():
                logging.getLogger(__name__).error("The embedded server stopped: %s", error)
            else:
                self.address.set_exception(error)
        finally:
            self._lock.release()
            self._ended.set()

    def stop(self) -> None:
        """Other commands' steps in flight finish first, each within its own timeout. Ctrl-C cuts that short."""
        while not self._ended.is_set():
            self._loop.call_soon_threadsafe(self._process.request_stop)
            try:
                if not self._ended.wait(3):
                    note("Finishing the steps that other commands have in flight here. Ctrl-C cuts them off.")
                self._ended.wait()
            except KeyboardInterrupt:
                continue
