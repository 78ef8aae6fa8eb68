"""Stands between a worker and a stdio server, and ends the server's whole process tree when either of them ends.

usage: python -I keeper.py WORKER_PID VARIABLE,... COMMAND [ARGUMENT...]

It imports nothing of Covey's, to stay small and quick to start.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36


def main() -> int:
    worker, variables, command = int(sys.argv[1]), sys.argv[2].split(","), sys.argv[3:]
    if sys.platform == "linux":  # Orphans become our children, even those that left the process group.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    try:
        server = subprocess.Popen(command, env={name: os.environ[name] for name in variables if name in os.environ})
    except OSError as error:
        print(f"Cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    os.close(0)
    os.close(1)

    def reap() -> None:
        while os.wait()[0] != server.pid:
            pass
        stop.set()

    threading.Thread(target=reap, daemon=True).start()
    while not stop.wait(0.25) and os.getppid() == worker:
        pass
    _end_descendants()
    return 0


def _end_descendants() -> None:
    import psutil

    for number in (signal.SIGTERM, *[signal.SIGKILL] * 20):
        if not (descendants := psutil.Process().children(recursive=True)):
            break
        for process in descendants:
            with suppress(psutil.Error):
                process.send_signal(number)
        psutil.wait_procs(descendants, timeout=0.5)
    if sys.platform != "linux":
        os.killpg(0, signal.SIGKILL)  # The orphans that are still in our group, and us.


if __name__ == "__main__":
    sys.exit(main())
