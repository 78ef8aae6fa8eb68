"""The pace that a provider's 429s have taught.

At a 429, the provider has taken all that it will until its pause ends. Over what span it counts is not known, but its
limit is at most the highest average of any span that ends there. Calls go on just under that ceiling, and then faster,
slowly at first, in case there is more room. The ceiling comes from what was taken, and not from the last pace: a
sliding window goes on refusing calls for a burst that is over, and a cut at each of those would end far too low.
"""

from dataclasses import dataclass, field

_FIRST_RATE, _LOWEST_RATE = 2, 1 / 60
_LONGEST_WINDOW = 60
_MARGIN = 0.96
_SAME_LIMIT = 0.92
"""A ceiling that is above the last by no more than this is taken for overshoot, which a token bucket allows."""
_DIP, _DEEPEST_DIP = 0.85, 0.4


@dataclass
class Brake:
    began_at: float
    resumes_at: float
    base: float = _FIRST_RATE
    """Calls per second."""
    patience: float = 5
    """The seconds that the pace takes to double. It is up by 4% after two fifths of that, and 256 times after twice."""
    dip: float = 1
    """The share of the base at which calls resume. It is lowered while 429s follow each other closely."""
    calls: int = 0
    taken: list[tuple[float, int]] = field(default_factory=list)
    """When each of the last seconds with calls began, and how many it had."""

    def rate(self, now: float) -> float:
        since = max(0, now - self.resumes_at)
        dip = self.dip ** max(0, 1 - since / self._time_for(10))
        return float(max(_LOWEST_RATE, self.base * dip * 2 ** min(3, since / self.patience) ** 3))

    def is_spent(self, now: float) -> bool:
        return now > self.resumes_at + max(3 * self.patience, _LONGEST_WINDOW)

    def book(self, at: float) -> int:
        """Returns the call's number."""
        if not self.taken or at >= self.taken[-1][0] + 1:
            self.taken = [*[second for second in self.taken if second[1]][-_LONGEST_WINDOW:], (at, 0)]
        self.count(at, +1)
        self.calls += 1
        return self.calls

    def count(self, at: float, calls: int) -> None:
        for place in reversed(range(len(self.taken))):
            if (start := self.taken[place][0]) <= at:
                self.taken[place] = start, self.taken[place][1] + calls
                return

    def tighten(self, now: float, sent_at: float, number: int, pause: float) -> None:
        if number and sent_at >= self.resumes_at:  # Or else the provider has not seen the new pace yet.
            reached, close = self.rate(sent_at), sent_at - self.resumes_at < self._time_for(2)
            end = sent_at + (pause if pause <= _LONGEST_WINDOW else 0)  # A daily quota says nothing of the pace.
            if ceiling := _MARGIN * self._ceiling(sent_at, number, end):
                self.base = max(_LOWEST_RATE, min(ceiling, max(self.base, _SAME_LIMIT * min(ceiling, reached))))
            self.dip = min(1, max(_DEEPEST_DIP, _DIP * reached / self.base)) if close else 1
            # Calls before the brake were not counted, so the ceiling may be far too low until they leave the window.
            sure = ceiling and end > self.began_at + _LONGEST_WINDOW + 1
            self.patience = min(600, max(120, 600 / self.base)) if sure else 15
        self.resumes_at = max(self.resumes_at, now + pause)

    def _ceiling(self, sent_at: float, number: int, end: float) -> float:
        count, most = number - self.calls, 0.0  # Those that were booked after it will not be taken.
        for start, calls in reversed(self.taken):
            count += calls
            if start < sent_at and (span := end - start) > 0.9:
                # A longer span may hold a burst more than its share. It is what remains after an outage.
                most = max(most, count / (span if span < _LONGEST_WINDOW + 2 else span + _LONGEST_WINDOW))
        return most

    def _time_for(self, calls: int) -> float:
        """At least as many seconds."""
        return calls / min(1, self.base)
