"""How the benchmarks time things, and report them against their targets."""

import statistics
import sys
import time
from contextlib import suppress

import psutil

_missed = []


def report(name, value, unit="", target=None):
    met = target is None or (value <= target[1] if target[0] == "<=" else value >= target[1])
    _missed.extend([name] * (not met))
    print(f"{name:70}{value:10.2f} {unit:4}", *(target or ()), "" if met else "MISSED", flush=True)


def conclude():
    sys.exit(f"Missed: {', '.join(_missed)}" if _missed else 0)


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def median_ms(action, rounds):
    return 1000 * statistics.median(seconds(action) for _ in range(rounds))


def cpu_seconds(processes):
    """User and system time of these processes and all their descendants, ended ones included."""
    total = 0
    for root in (psutil.Process(process.pid) for process in processes):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
    return total
