"""The figures of a trial."""

import signal
from collections import Counter

from covey.money import to_nanos
from covey_workers.tools.protocol import UNKNOWN_OUTCOME
from tests.chaos import checker, jobs
from tests.chaos.evidence import grouped
from tests.chaos.faults import Injected

_KILLS = ("kill", "unplug", "crash")
_SHOWN = 10


def figures(e):
    crashes = [
        Injected("crash", exit.provider_key, exit.at, exit.at) for exit in e.exits if exit.code == -signal.SIGKILL
    ]
    faults, repeats = e.faults + crashes, _repeats_by_cause(e, e.faults + crashes)
    kills, after_kills = sum(fault.kind in _KILLS for fault in faults), sum(repeats[kind] for kind in _KILLS)
    takeovers = sum(map(checker.is_takeover, e.journal))
    unknown = sum(entry.kind == "tool.finished" and UNKNOWN_OUTCOME in entry.data["content"] for entry in e.journal)
    caps = [to_nanos(cap) - sum(call.cost for call in calls) for _, cap, calls in checker.spending(e)]
    reached = sum(left < 2 * to_nanos(jobs.CALL_USD) for left in caps)
    last_end = max(run.finished_at.timestamp() for run in e.runs if run.finished_at)
    waits = Counter(entry.data["kind"] for entry in e.journal if entry.kind == "wait.opened")
    return {
        "Runs": _counted(Counter(run.error.code if run.error else run.status.value for run in e.runs)),
        "Faults injected": _counted(Counter(fault.kind for fault in e.faults)),
        "Workers crashed by a run": len(crashes),
        "Runs taken over from a lost worker": takeovers,
        "Waits": _counted(waits),
        "Model calls": len(e.billed),
        "Model calls repeated, by cause": _counted(repeats),
        "Model calls repeated per kill": f"{after_kills / max(kills, 1):.1f} ({after_kills} after {kills} kills)",
        "Tool calls": _counted(Counter(effect.tool for effect in e.effects)),
        "Outcomes reported as unknown": unknown,
        "Budget caps": f"{len(caps)} ({reached} spent to within two calls)",
        "Secrets searched for": f"{e.secrets} (in {e.searched_bytes / 1e6:.0f} MB)",
        "Seconds from last fault to last run": f"{last_end - max((f.ended for f in e.faults), default=last_end):.0f}",
    }


def _repeats_by_cause(e, faults):
    """A call that was made again is put down to the next fault to end on the process that made it."""
    crashed = {fault.provider_key for fault in faults if fault.kind == "crash"}
    faults = [f for f in faults if not (f.kind == "drain" and f.provider_key in crashed)]  # It never got to finish.
    of_process, causes = grouped(sorted(faults, key=lambda f: f.ended), lambda f: f.provider_key), Counter()
    committed = {serial for replies in e.replies.values() for serial in replies}
    for calls in grouped(e.billed, lambda call: (call.prompt, call.turn)).values():
        for call in sorted(calls, key=lambda call: call.serial in committed)[:-1]:
            # A call may arrive just after a fault, and the kernel goes on sending that of a process that has died.
            later = (f.kind for f in of_process[call.provider_key] if f.ended + 1 > call.at or f.kind in _KILLS)
            causes[next(later, "other")] += 1
    return causes


def _counted(counts):
    parts = ", ".join(f"{name} {count:,}" for name, count in counts.most_common())
    return f"{counts.total():,} ({parts})" if parts else "0"


def render(evidence, objections):
    lines = [f"{title:38} {value}" for title, value in figures(evidence).items()] + [""]
    for title, found in objections.items():
        lines += [f"{title:38} {len(found)}", *(f"    {objection}" for objection in found[:_SHOWN])]
    return "\n".join(lines)
