"""The fleet's calls to one model, and the rule for whose turn it is. Pure: the caller brings the time.

Calls are spaced evenly on a timeline that is booked only a moment ahead, so a newcomer never finds a long line. A call
that cannot be booked is told when to come back. Those times are spaced at the share of its flow: one batch, or one
tenant's other runs of one priority.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from covey_workers.limits.brake import Brake
from covey_workers.limits.traffic import LONGEST_SLEEP, Ask, Full, Go, Later, Limits, Line, Report, Standing

HOLD_SECONDS = 10
"""How long the calls of a silent worker still count against `max_concurrency`."""

_MARGIN = 1.02  # Calls do not arrive as evenly as they leave.
_BOOKING = 0.2
_ASKS_AGAIN_WITHIN = 0.25
_MOST_CREDIT = 3


@dataclass
class Flow:
    tenant: str
    weight: int
    next_at: float = 0
    """When its share allows another call."""
    tail: float = 0
    """When the last of its calls that were sent away comes back."""
    front_at: float = 0
    sent_away_at: float = 0
    closed_up_at: float = 0
    input_tokens: float = 0
    """A moving average."""
    wants_place_until: float = 0
    served_at: float = 0
    forget_at: float = 0

    def keep_front(self, until: float, now: float) -> bool:
        """One call that has missed its turn may stay first in line. Any others go to the back."""
        if self.front_at > now:
            return False
        self.front_at, self.forget_at = until, max(self.forget_at, until + 10)
        return True

    def is_waiting(self, now: float) -> bool:
        back_at = max(self.tail, self.front_at)
        return self.wants_place_until > now or back_at > max(self.served_at, now - LONGEST_SLEEP)


@dataclass
class Timeline:
    requests_at: float = 0
    tokens_at: float = 0
    credit: float = 0
    """Seconds of `tpm` that were booked and not used."""
    flows: dict[str, Flow] = field(default_factory=dict)
    in_flight: dict[str, tuple[float, dict[str, int]]] = field(default_factory=dict)
    """By worker: when its word expires, and its calls by flow."""
    brake: Brake | None = None
    # Moving averages over the calls that have ended.
    measured: int = 0
    seconds: float = 0.5
    output: float = 0
    input_error: float = 1

    def tidy(self, now: float) -> None:
        self.in_flight = {name: held for name, held in self.in_flight.items() if held[0] > now and held[1]}
        self.flows = {name: flow for name, flow in self.flows.items() if flow.forget_at > now}
        if self.brake and self.brake.is_spent(now):
            self.brake = None

    def ask(self, limits: Limits, worker: str, ask: Ask, standing: Standing, now: float) -> Go | Later | Full:
        flow = self.flows.setdefault(ask.flow, Flow(ask.tenant, ask.weight))
        likely = ask.input_tokens * self.input_error + self.output
        tokens = likely if self.measured else ask.input_tokens + ask.max_output
        interval, per_token = self._interval(limits, now), _per_token(limits)
        share, cost = self._share(flow, now), max(interval, tokens * per_token)
        spacing = self._gap(limits, ask.input_tokens, now) / share
        flow.input_tokens += (ask.input_tokens - flow.input_tokens) / (20 if flow.input_tokens else 1)
        flow.forget_at = max(flow.forget_at, now + 10 + 3 * max(spacing, cost / share))
        at = max(now, self.requests_at, self.tokens_at, self.brake.resumes_at if self.brake else 0)

        in_line = standing is not Standing.NEW or max(flow.tail, flow.front_at) <= now
        entitled = in_line and flow.next_at <= now + _BOOKING + min(cost, 1) and at - now <= LONGEST_SLEEP
        if not (entitled or at - now < _BOOKING / 10):
            turn = max(at - 0.75 * LONGEST_SLEEP, flow.next_at - _BOOKING / 2)
            keeps_place = standing is not Standing.NEW and flow.keep_front(turn, now)
            return Later(turn - now) if keeps_place else self._send_away(flow, turn, spacing, now)
        if limits.max_concurrency:
            cuts_in = standing is Standing.NEW and flow.wants_place_until > now
            if cuts_in or not self._has_place(limits.max_concurrency, ask.flow, now):
                return self._without_place(flow, standing, spacing, now)
            _, counts = self.in_flight.setdefault(worker, (now + HOLD_SECONDS, {}))
            counts[ask.flow] = counts.get(ask.flow, 0) + 1
        covered = min(self.credit, tokens * per_token)
        self.credit -= covered
        self.requests_at, self.tokens_at = at + interval, at + tokens * per_token - covered
        flow.next_at, flow.served_at = (
            max(at - cost, min(at, flow.next_at)) + max(interval, cost - covered) / share,
            now,
        )
        return Go(at - now, at, tokens, self.brake.book(at) if self.brake else 0)

    def settle(self, limits: Limits, worker: str, ask: Ask, go: Go, report: Report, now: float) -> None:
        _, counts = self.in_flight.get(worker, (0, {}))
        if (left := counts.pop(ask.flow, 0) - 1) > 0:
            counts[ask.flow] = left
        if self.brake and go.number and report.tokens == (0, 0):  # It was refused, or never sent.
            self.brake.count(go.at, -1)
        if report.pause is not None:
            self.slow_down(go, report.pause, now)
        if report.tokens is not None and limits.tpm:
            self._correct(ask.flow, (sum(report.tokens) - go.tokens) * _per_token(limits), now)
        if report.seconds is not None and report.tokens != (0, 0):
            self.measured += 1
            weight = 1 / min(self.measured, 20)
            self.seconds += (report.seconds - self.seconds) * weight
            used_in, used_out = report.tokens or (ask.input_tokens, ask.max_output)
            self.output += (used_out - self.output) * weight
            self.input_error += (min(10, used_in / max(1, ask.input_tokens)) - self.input_error) * weight

    def close_up(self, limits: Limits, lines: Sequence[Line], now: float) -> dict[str, float]:
        """Given the parked calls as they really are, the flows whose turns are too far apart, with their new spacing.

        That happens when runs are cancelled, another flow ends, calls get cheaper, or a limit is raised.
        """
        parked = {line.flow: self.flows.setdefault(line.flow, Flow(line.tenant, line.weight)) for line in lines}
        for name, flow in self.flows.items():
            if name not in parked and flow.sent_away_at < now - 1:
                flow.tail = min(flow.tail, now + LONGEST_SLEEP)
        spacings = {}
        for name, _, _, length, last_in in lines:
            flow = parked[name]
            flow.forget_at = max(flow.forget_at, now + 10)
            spacing = self._gap(limits, flow.input_tokens, now) / _share_among(flow, list(parked.values()))
            span = max(self.requests_at - now, self.tokens_at - now, 1) + length * spacing
            if last_in > 1.1 * span + LONGEST_SLEEP and now - flow.closed_up_at > 1 + length / 200:
                spacings[name], flow.closed_up_at, last_in = spacing, now, span - spacing
            if name in spacings or flow.sent_away_at < now - 1:
                flow.tail = now + last_in
        return spacings

    def slow_down(self, go: Go, pause: float, now: float) -> None:
        if self.brake:
            self.brake.tighten(now, go.at, go.number, pause)
        else:
            self.brake = Brake(now, now + pause)

    def _interval(self, limits: Limits, now: float) -> float:
        return max(60 * _MARGIN / limits.rpm if limits.rpm else 0, 1 / self.brake.rate(now) if self.brake else 0)

    def _share(self, flow: Flow, now: float) -> float:
        return _share_among(flow, [f for f in self.flows.values() if f is flow or f.is_waiting(now)])

    def _has_place(self, most: int, name: str, now: float) -> bool:
        held: Counter[str] = Counter()
        for _, counts in self.in_flight.values():
            held.update(counts)
        if (free := most - held.total()) <= 0:
            return False
        wanting = {n: f for n, f in self.flows.items() if n == name or f.wants_place_until > now}
        ranked = sorted(wanting, key=lambda n: (held[n] / self._share(wanting[n], now), wanting[n].served_at))
        return name in ranked[:free]

    def _without_place(self, flow: Flow, standing: Standing, spacing: float, now: float) -> Later | Full:
        if standing is Standing.DUE:
            flow.wants_place_until = max(flow.wants_place_until, now + _ASKS_AGAIN_WITHIN)
            return Full()
        if standing is Standing.TIRED and flow.keep_front(now + 1.25 * LONGEST_SLEEP, now):
            flow.wants_place_until = flow.front_at + 1
            return Later(flow.front_at - now)
        return self._send_away(flow, now, spacing, now)

    def _send_away(self, flow: Flow, earliest: float, spacing: float, now: float) -> Later:
        flow.tail = max(earliest, now + 0.001, flow.tail + spacing if flow.tail > now else 0)
        flow.forget_at = max(flow.forget_at, earliest + 10)
        flow.sent_away_at = now
        return Later(flow.tail - now)

    def _gap(self, limits: Limits, input_tokens: float, now: float) -> float:
        """The likely time from one call to the next."""
        tokens, places = input_tokens * self.input_error + self.output, limits.max_concurrency or 1e9
        return max(self._interval(limits, now), tokens * _per_token(limits), 0.9 * self.seconds / places)

    def _correct(self, name: str, seconds: float, now: float) -> None:
        covered = min(self.credit, max(0, seconds))
        before = max(self.tokens_at, now)
        after = before + seconds - covered
        self.credit = min(_MOST_CREDIT, self.credit - covered + max(0, now - after))
        self.tokens_at = max(after, now)
        if flow := self.flows.get(name):
            flow.next_at += (self.tokens_at - before) / self._share(flow, now)


def _per_token(limits: Limits) -> float:
    return 60 * _MARGIN / limits.tpm if limits.tpm else 0


def _share_among(flow: Flow, rivals: Sequence[Flow]) -> float:
    """Equal among tenants, and by weight within one."""
    own = sum(rival.weight for rival in rivals if rival.tenant == flow.tenant)
    return flow.weight / own / len({rival.tenant for rival in rivals})
