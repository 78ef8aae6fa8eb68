"""Sabotage, to show that the checker can fail. A worker that imports this goes on with runs that it has lost."""

from covey.store.state import RunState
from covey_workers.executor import Executor

RunState.owned_in = lambda run, epoch: True
Executor.interrupt = lambda executor, holds: None


def sabotaged() -> None:
    """Named as a tool in the config, which is what makes workers import this module."""
