"""Batches for a person to read."""

import time
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from covey import Batch, BatchStatus, Client, RunStatus
from covey_cli.output import brief, money, plain
from covey_cli.render import Invitations, invitation

_LOG_EVERY = 10


def span(seconds: float) -> str:
    minutes, hours = round(seconds / 60), seconds / 3600
    return f"{max(1, round(seconds))} s" if seconds < 90 else f"{minutes} min" if minutes < 90 else f"{hours:.1f} h"


def spend(batch: Batch) -> str:
    shown = round(batch.cost_usd, 2) if batch.cost_usd >= 1 else batch.cost_usd
    return money(shown, batch.cost_complete) + (f" of ${batch.budget_usd:f}" if batch.budget_usd else "")


def progress_line(batch: Batch) -> str:
    counts = ", ".join(f"{count:,} {status}" for status, count in batch.counts.items() if count and status != "queued")
    parts = [f"{batch.done:,}/{batch.total:,}", counts, spend(batch), batch.eta_s and f"{span(batch.eta_s)} left"]
    return "  ".join(part for part in parts if part)


def summary(batch: Batch) -> Iterator[str]:
    yield f"{batch.id}  {batch.status}  {progress_line(batch)}"
    if reason := batch.pause_reason:
        yield f"It paused itself ({reason.code}). {plain(reason.message)}"
    if batch.status is BatchStatus.PAUSED:
        yield f"To go on: covey batch resume {batch.id}"
    for wait in batch.waits:
        top_up = f"covey batch budget {batch.id} USD, then covey batch resume {batch.id}"
        yield f"Its budget is spent. To go on: {top_up}" if _is_own_budget(batch, wait.budget_id) else invitation(wait)
    if (projection := batch.projection) and batch.status is BatchStatus.COMPLETED:
        price = _about(projection.cost_usd)
        pace = f"{span(projection.duration_s)}, {batch.max_concurrency} at a time"
        yield f"All {batch.rows:,} rows would cost {price}, and take about {pace}."
        if projection.economy_usd is not None:
            yield f"Live, that is {_about(projection.live_usd)}; with --economy, {_about(projection.economy_usd)}."
        yield f"To run the rest, leave out --limit, or: covey batch resume {batch.id} --all"
    if batch.settled and batch.done > batch.counts[RunStatus.SUCCEEDED] and not batch.pause_reason:
        yield f"To retry the rows that did not succeed: covey batch retry {batch.id}"


def failures(client: Client, batch: Batch) -> Iterator[str]:
    """The first few."""
    if batch.counts[RunStatus.FAILED] + batch.counts[RunStatus.TIMED_OUT]:
        for row in islice(client.results(batch.id, ["failed", "timed_out"]), 3):
            if row.error:
                yield f"✗ {brief(row.id, 40)}: {row.error.code}: {brief(row.error.message, 150)}"


def follow(client: Client, batch: Batch, *, quiet: bool) -> Batch:
    """Until it has ended, is paused or has spent its budget. On a terminal a bar, and otherwise a line now and then."""
    console = Console(stderr=True, highlight=False, soft_wrap=True, markup=False, emoji=False)
    line, live = TextColumn("{task.description}", markup=False), console.is_terminal and not quiet
    invitations, logged_at = Invitations(), time.monotonic()
    with Progress(BarColumn(30), line, console=console, transient=True, disable=not live) as bar:
        task = bar.add_task("")
        while not _has_stopped(batch):
            bar.update(task, completed=batch.done, total=batch.total, description=progress_line(batch))
            if not (live or quiet) and time.monotonic() - logged_at > _LOG_EVERY:
                logged_at = time.monotonic()
                console.print(progress_line(batch))
            for text in invitations.new_in([w for w in batch.waits if not _is_own_budget(batch, w.budget_id)]):
                console.print(text)
            if batch.settled:
                time.sleep(0.3)
            batch = client.wait_batch(batch.id, 0.5)
    return batch


def _has_stopped(batch: Batch) -> bool:
    if batch.status is BatchStatus.WAITING:
        return all(_is_own_budget(batch, wait.budget_id) for wait in batch.waits)
    return batch.settled and not batch.counts[RunStatus.RUNNING]


def _is_own_budget(batch: Batch, budget_id: str | None) -> bool:
    return budget_id == batch.id.replace("batch_", "budget_")


def _about(cost: Decimal | None) -> str:
    return "an unknown amount" if cost is None else f"about ${cost:,.2f}" if cost >= 1 else f"about ${cost:.2g}"
