"""Runs a mixed load on three workers under faults, and checks every promise. Exits with 1 if one was broken."""

import argparse
import asyncio
import pickle
import shutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.chaos import checker, faults, report
from tests.chaos.fleet import WORKERS
from tests.chaos.network import private_network
from tests.chaos.trial import Trial

say = partial(print, flush=True)


def parse():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    add = parser.add_argument
    add("--short", action="store_true", help="400 runs and one fault of each kind, as in CI")
    add("--seed", type=int, default=1, help="decides the load and the plan of faults")
    add("--runs", type=int, default=10_000, help="at least this many, subagents and batch rows included")
    add("--faults", type=int, default=108)
    add("--interval", type=float, default=2.5, help="seconds between faults")
    add("--lease", type=float, default=3, help="the workers' lease in seconds, which sets how long faults last")
    add("--only", nargs="+", choices=faults.KINDS, default=faults.USUAL, metavar="KIND", help="%(choices)s")
    add("--no-poison", dest="poison", action="store_false", help="leave out the run that crashes its workers")
    add("--unfenced", action="store_true", help="disable fencing in the workers, to see the checker object")
    add("--patience", type=float, default=90, help="seconds with no run ending, after which the rest are stuck")
    add("--keep", type=Path, metavar="FOLDER", help="a new folder for the logs, dumps and evidence")
    if parser.parse_args().short:
        parser.set_defaults(runs=400, faults=len(faults.USUAL), interval=1.6)
    options = parser.parse_args()
    if options.runs < 50 or options.faults < 1 or options.lease < 1 or min(options.interval, options.patience) <= 0:
        parser.error("it takes at least 50 runs, one fault, a lease of 1 s, and times above zero")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists already")
    return options


def main():
    options, started = parse(), time.monotonic()
    for number in (signal.SIGTERM, signal.SIGHUP):  # So that the processes and the namespaces are removed.
        signal.signal(number, signal.default_int_handler)
    with private_network(WORKERS) as network, ExitStack() as stack:
        kinds = [kind for kind in options.only if not (network.shortcoming and kind in faults.PARTITIONS)]
        if not kinds:
            sys.exit(network.shortcoming)
        folder = (options.keep or Path(tempfile.mkdtemp(prefix="covey-chaos-"))).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        say(f"Seed {options.seed}. Logs are in {folder}. {network.shortcoming or ''}")
        plan = faults.plan(options.seed, options.faults, kinds, options.interval, options.lease)
        evidence = asyncio.run(Trial(stack, network, folder, options, say).run(plan))
    (folder / "evidence.pickle").write_bytes(pickle.dumps(evidence))
    objections = checker.check(evidence)
    say(f"\n{report.render(evidence, objections)}\n")
    took = f"Seed {options.seed}, {time.monotonic() - started:.0f} s. {network.shortcoming or ''}"
    if any(objections.values()):
        sys.exit(f"The checker objects. The logs and dumps are in {folder}. {took}")
    say(f"Every promise held. {took}")
    if not options.keep:
        shutil.rmtree(folder)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Stopped.")
