"""The pace that a provider's 429s have taught: cut at each bout of them, then raised, slowly at first."""

from dataclasses import dataclass, field

_FIRST_RATE, _LOWEST_RATE = 2, 1 / 60
_FIRST_PATIENCE, _MOST_PATIENCE = 4, 120
_LONG_PAUSE = 2
_PERIOD = 3


@dataclass
class Brake:
    cut_at: float
    resumes_at: float
    base: float = _FIRST_RATE
    """Calls per second at `resumes_at`."""
    patience: float = _FIRST_PATIENCE
    """The seconds that the pace takes to double. It goes on to 16 times the base in twice that."""
    calls: int = 0
    gap: float = 0
    """A moving average of the time between calls."""
    last_call_at: float = 0
    taken: dict[int, int] = field(default_factory=dict)
    """The calls that the provider took in the last minute, by period."""

    def rate(self, now: float) -> float:
        return float(self.base * 2 ** (min(4, max(0, now - self.resumes_at) / self.patience) ** 2))

    def is_spent(self, now: float) -> bool:
        return now > self.resumes_at + 4 * self.patience

    def note_call(self, at: float) -> None:
        self.calls += 1
        if self.calls > 1:
            self.gap += (at - self.last_call_at - self.gap) / min(self.calls - 1, 5)
        self.last_call_at = at
        self._count(at, +1)

    def tighten(self, now: float, sent_at: float, pause: float) -> None:
        self._count(sent_at, -1)
        if sent_at < max(self.resumes_at, self.cut_at + 1):  # The provider has not seen the new pace yet.
            self.resumes_at = max(self.resumes_at, now + pause)
            return
        reached = min(self.rate(now), 1 / self.gap) if self.gap > 0 else self.rate(now)
        base = reached * (0.6 if now - self.resumes_at < 2 / min(1, reached) else 0.85)
        if pause > _LONG_PAUSE:  # The provider counts over a long window, and only the average says what fits in it.
            base = min(base, 0.9 * (self.calls - 1) / (now + pause - self.resumes_at))
        last_minute = sum(count for period, count in self.taken.items() if period * _PERIOD >= now - 60)
        self.base = max(_LOWEST_RATE, base, 0.9 * last_minute / 60)
        self.patience = min(_MOST_PATIENCE, max(self.patience * 3, 2 * pause))
        self.cut_at, self.resumes_at, self.calls, self.gap = now, now + pause, 0, 0

    def _count(self, at: float, calls: int) -> None:
        self.taken = {period: count for period, count in self.taken.items() if period * _PERIOD >= at - 60}
        self.taken[int(at // _PERIOD)] = max(0, self.taken.get(int(at // _PERIOD), 0) + calls)
