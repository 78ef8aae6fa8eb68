import asyncio
from collections import Counter
from datetime import UTC, datetime

from fastapi import Request, Response

from covey.types import RunStatus
from covey.types.insights import Overview, Period
from covey_api.pages.dashboard.charts import Chart, Column
from covey_api.pages.dashboard.visits import new_router, visit_of
from covey_api.pages.dashboard.wording import number, usd, words

router = new_router()

_FAILURES = 8


def _label(overview: Overview, period: Period) -> str:
    return f"{period.starts_at:%b} {period.starts_at.day}" if overview.step_s > 3600 else f"{period.starts_at:%H:%M}"


def _pace(per_second: float) -> str:
    for unit, seconds in (("a second", 1), ("a minute", 60), ("an hour", 3600)):
        if per_second * seconds >= 1:
            return f"{per_second * seconds:,.1f} {unit}"
    return f"{per_second * 86_400:,.1f} a day" if per_second else ""


def _throughput(overview: Overview) -> Chart:
    def column(period: Period) -> Column:
        tip = ", ".join(f"{count:,} {words(status).lower()}" for status, count in period.ended.items() if count)
        return Column(_label(overview, period), tip or "none", {str(k): v for k, v in period.ended.items()})

    return Chart([column(period) for period in overview.periods], lambda count: number(int(count)))


def _spend(overview: Overview) -> Chart:
    periods = overview.periods
    return Chart(
        [Column(_label(overview, p), usd(p.cost_usd, p.cost_complete), {"spent": p.cost_usd}) for p in periods], usd
    )


@router.get("/")
async def show_overview(request: Request) -> Response:
    visit = await visit_of(request)
    api, window = visit.api, visit.query("window") or "24h"
    overview, failed, timed_out = await asyncio.gather(
        api.overview(window), api.runs(status="failed", limit=_FAILURES), api.runs(status="timed_out", limit=_FAILURES)
    )
    failures = sorted(failed.data + timed_out.data, key=lambda run: run.finished_at or run.created_at, reverse=True)
    workers = await api.workers() if api.caller.operator else None
    served = {queue for worker in workers or () for queue in worker.queues}
    ended = sum((Counter(period.ended) for period in overview.periods), Counter[RunStatus]())
    seconds = (datetime.now(UTC) - overview.periods[0].starts_at).total_seconds()
    return await visit.page(
        "overview.html",
        refresh=3,
        window=window,
        overview=overview,
        ended=ended,
        pace=_pace(ended.total() / max(1, seconds)),
        spent=usd(sum(p.cost_usd for p in overview.periods) or "0", all(p.cost_complete for p in overview.periods)),
        throughput=_throughput(overview),
        spend=_spend(overview),
        failures=failures[:_FAILURES],
        workers=workers,
        unserved=[queue for queue in overview.queues if workers is not None and queue.name not in served],
    )
