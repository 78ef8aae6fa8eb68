"""A run's subagents: a group whose id is the id of the call that made it, so that a replay finds it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, or_

from covey.errors import ApiError
from covey.store import groups, pins, submissions
from covey.store.claims import Claim, Fenced
from covey.store.moves import revive
from covey.store.sql import word
from covey.store.state import RunState, earliest
from covey.store.store import Store
from covey.store.submissions import NewRun
from covey.store.tables import runs
from covey.store.transaction import Transaction, locking
from covey.types import RunStatus


@dataclass(frozen=True)
class FanOut:
    group_id: str
    members: Callable[[], Sequence[NewRun]]
    """Called only if the group does not exist yet, so that a deploy cannot invalidate a call under way."""
    width: int
    timeout: float | None
    tree_limit: int
    must_succeed: bool = False
    """A member's failure is its parent's, so a retry of the parent retries it."""


_members = runs.c.parent_id == bindparam("parent"), runs.c.group_id == bindparam("group")
_stopped = or_(runs.c.status == word(RunStatus.CANCELLED), runs.c.status == word(RunStatus.TIMED_OUT))
_STOPPED_MEMBERS = locking(*_members, _stopped)
_UNSUCCESSFUL_MEMBERS = locking(*_members, or_(_stopped, runs.c.status == word(RunStatus.FAILED)))


async def join_group(store: Store, claim: Claim, fan_out: FanOut) -> bool:
    """Create the members unless an earlier stretch of the run has. True once all of them are final."""

    async def apply(tx: Transaction) -> bool | None:
        parent = await tx.existing(claim.run_id)
        if not parent.owned_in(claim.epoch):
            return None
        deadline = earliest(parent.deadline, fan_out.timeout and tx.now + fan_out.timeout)
        group = await groups.find(tx, fan_out.group_id)
        if group is None:
            await _start(tx, parent, fan_out, deadline)
            return False
        revived = []
        if group["round"] < parent.retries:
            # The parent was stopped inside this call and is being retried: the members that stopped with it go on.
            members = _UNSUCCESSFUL_MEMBERS if fan_out.must_succeed else _STOPPED_MEMBERS
            revived = await tx.lock_matching(members, parent=parent.id, group=fan_out.group_id)
            for member in revived:
                revive(tx, member, deadline)
            groups.reopen(tx, fan_out.group_id, parent, len(revived))
        return not revived and group["finished"] == group["total"]

    done = await store.write(apply, [claim.root_id, claim.run_id], patient=True)
    if done is None:
        raise Fenced(claim.run_id)
    return done


async def _start(tx: Transaction, parent: RunState, fan_out: FanOut, deadline: float | None) -> None:
    members = fan_out.members()
    root, count = await tx.existing(parent.root_id), len(members)
    if root.tree_size + count > fan_out.tree_limit:
        left = f"{fan_out.tree_limit - root.tree_size} of its {fan_out.tree_limit} subagents left"
        raise ApiError(422, "max_subagents", f"{count} tasks are too many: this run tree has {left} (max_subagents).")
    root.tree_size += count
    parent.children += count
    for member in members:
        pins.pin(tx, member.definition, parent.job_id)
        submissions.create(tx, member, parent=parent, group_id=fan_out.group_id).deadline = deadline
    groups.create(tx, fan_out.group_id, parent, count, fan_out.width)
    tx.announce(parent, "subagents.started", call_id=fan_out.group_id, count=count)
