"""`make bench`: Covey beside its peers, round by round in one run. Fails if a target is missed."""

import argparse
import json
import resource
import statistics
import sys
from typing import NamedTuple

from benchmarks import contenders
from benchmarks.measuring import cpu_seconds


class Workload(NamedTuple):
    mode: str
    runs: int
    delay: float
    measure: str
    """In which Covey must be twice as good as DBOS."""
    others: str = ""
    """The other peers that can take part."""
    concurrency: int = 100
    workers: int = 1


WORKLOADS = {
    "standard": Workload("batch", 1000, 0.05, "cpu_ms", "celery langgraph dbos_with_pydantic_ai temporal"),
    "single-posts": Workload("together", 1000, 0.05, "cpu_ms"),
    "two-workers": Workload("batch", 1000, 0.05, "wall_s", "celery dbos_with_pydantic_ai temporal", workers=2),
    "slow-model": Workload("batch", 2000, 2, "above_ideal_s", "celery", concurrency=2000),
    "alone": Workload("one by one", 200, 0, "p50_ms", "celery langgraph dbos_with_pydantic_ai temporal"),
    "fan-out": Workload("fan-out", 500, 0.05, "wall_s", "temporal"),
}


def measure(contender, workload, model_url):
    with getattr(contenders, contender)(workload, model_url) as (submitter, parts):
        before = {part: cpu_seconds(processes) for part, processes in parts.items()}
        print(json.dumps(workload[:3]), file=submitter.stdin, flush=True)
        figures = json.loads(submitter.stdout.readline())
        used = {part: (cpu_seconds(parts[part]) - before[part]) * 1000 / workload.runs for part in parts}
    wall = figures["wall_s"]
    derived = {"above_ideal_s": wall - 3 * workload.delay, "runs_per_s": workload.runs / wall}
    return {**figures, **derived, "cpu_ms": sum(used.values()), **used}


def compare(workload, peers, rounds, model_url):
    """Prints the medians, and returns how many times better Covey was than DBOS."""
    samples = {contender: [] for contender in ("covey", *peers)}
    for _ in range(rounds):
        for contender, taken in samples.items():
            taken.append(measure(contender, workload, model_url))
    keys = list(samples["covey"][0])
    print(f"{'':22}{''.join(f'{key:>14}' for key in keys)}   Covey is better by: and in each round")
    ratios = {}
    for contender, taken in samples.items():
        medians = {key: statistics.median(sample.get(key, 0) for sample in taken) for key in keys}
        each = [b[workload.measure] / a[workload.measure] for a, b in zip(samples["covey"], taken, strict=True)]
        ratios[contender] = medians[workload.measure] / statistics.median(s[workload.measure] for s in samples["covey"])
        figures = "".join(f"{value:14.2f}" for value in medians.values())
        print(f"{contender:22}{figures}   {ratios[contender]:.2f}: {' '.join(f'{r:.2f}' for r in each)}", flush=True)
    return ratios["dbos"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["standard"], help=f"all, or any of: {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--every-peer", action="store_true", help="not only DBOS, which is the fastest under load")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    missed = []
    with contenders.model() as model:
        for name in WORKLOADS if arguments.workloads == ["all"] else arguments.workloads:
            workload = WORKLOADS[name]
            print(f"\n{name}: {workload}")
            peers = ["dbos", *workload.others.split() * arguments.every_peer]
            missed += [name] * (compare(workload, peers, arguments.rounds, model.first_line) < 2)
    return f"Not twice as good as DBOS in: {', '.join(missed)}" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
