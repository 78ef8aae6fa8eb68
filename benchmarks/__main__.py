"""`make bench`: Covey beside DBOS, round by round in one run. Fails if Covey uses more CPU per standard run."""

import argparse
import json
import resource
import statistics
import sys
from contextlib import suppress
from typing import NamedTuple

import psutil

from benchmarks import contenders


class Workload(NamedTuple):
    mode: str
    runs: int
    delay: float
    concurrency: int = 100
    workers: int = 1
    dbos_polling: float = 0.05
    peer: str = "dbos"


WORKLOADS = {
    "standard": Workload("batch", 1000, 0.05),
    "pydantic-ai": Workload("batch", 300, 0.05, peer="dbos_with_pydantic_ai"),
    "single-posts": Workload("together", 1000, 0.05),
    "two-workers": Workload("batch", 1000, 0.05, workers=2),
    "slow-model": Workload("batch", 2000, 2, concurrency=2000),
    "alone": Workload("one by one", 100, 0, dbos_polling=0.01),
    "fan-out": Workload("fan-out", 500, 0.05),
}


def cpu_seconds(processes):
    """User and system time of these processes and all their descendants, ended ones included."""
    total = 0
    for root in (psutil.Process(process.pid) for process in processes):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
    return total


def measure(contender, workload, model_url):
    with contender(workload, model_url) as (submitter, parts):
        before = {part: cpu_seconds(processes) for part, processes in parts.items()}
        print(json.dumps(workload[:3]), file=submitter.stdin, flush=True)
        figures = json.loads(submitter.stdout.readline())
        used = {part: (cpu_seconds(parts[part]) - before[part]) * 1000 / workload.runs for part in parts}
    return {**figures, "runs_per_s": workload.runs / figures["wall_s"], "cpu_ms": sum(used.values()), **used}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["standard"], help=f"all, or any of: {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    behind = False
    with contenders.module(sys.executable, "model") as model:
        for name in WORKLOADS if arguments.workloads == ["all"] else arguments.workloads:
            rounds = {contenders.covey: [], getattr(contenders, WORKLOADS[name].peer): []}
            for _ in range(arguments.rounds):
                for contender, samples in rounds.items():
                    samples.append(measure(contender, WORKLOADS[name], model.first_line))
            ours, theirs = (
                {key: statistics.median(s[key] for s in each) for key in each[0]} for each in rounds.values()
            )
            print(
                f"\n{name}: {WORKLOADS[name]}, median of {arguments.rounds}\n{'':12}{'Covey':>9}{'DBOS':>9}{'ratio':>8}"
            )
            for key, value in ours.items():
                peer = f"{theirs[key]:9.2f}{value / theirs[key]:8.2f}" if theirs.get(key) else ""
                print(f"{key:12}{value:9.2f}{peer}", flush=True)
            behind |= name == "standard" and ours["cpu_ms"] >= theirs["cpu_ms"]
    return "Covey used more CPU per standard run than DBOS." if behind else 0


if __name__ == "__main__":
    sys.exit(main())
