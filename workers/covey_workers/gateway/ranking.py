"""Ranks short texts against a query, by BM25."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

_SATURATION, _LENGTH_BIAS = 1.2, 0.5
_NAME_WEIGHT, _PARAMETER_WEIGHT = 3, 0.3
_LONGEST_TEXT = 2000
_FILLER = re.compile("a|an|and|are|as|at|be|by|for|from|i|in|is|it|me|my|of|on|or|that|the|this|to|with")
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]+|[^\W_{_UNSPACED}]+")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


class Document(NamedTuple):
    name: str
    description: str
    parameters: str = ""


@lru_cache(50_000)
def _terms_of(word: str) -> tuple[str, ...]:
    if re.match(f"[{_UNSPACED}]", word):  # These scripts put no space between words, so pairs of characters stand in.
        return tuple(word[start : start + 2] for start in range(max(1, len(word) - 1)))
    parts = dict.fromkeys(part.casefold() for part in (word, *_HUMP.split(word)))  # "GitHub" is also "github".
    return tuple(_stem(part) for part in parts if not _FILLER.fullmatch(part))


def _stem(word: str) -> str:
    """Enough English for "creates", "created" and "creating" to meet "create"."""
    word = re.sub(r"(?<=..)ie[sd]$", "y", word)
    word = re.sub(r"(?<=..[^su])s$", "", word)
    word = re.sub(r"(?<=...)(ing|ed|e)$", "", word)
    return re.sub(r"(?<=..)([^\d])\1$", r"\1", word)


def terms(text: str) -> list[str]:
    return [term for word in _WORD.findall(text[:_LONGEST_TEXT]) for term in _terms_of(word)]


class Index:
    def __init__(self, documents: Iterable[Document]) -> None:
        counts = [_count(document) for document in documents]
        lengths = [sum(count.values()) for count in counts]
        mean = sum(lengths) / len(lengths) if any(lengths) else 1
        frequency = Counter(term for count in counts for term in count)
        rarity = {term: math.log(1 + (len(counts) - n + 0.5) / (n + 0.5)) for term, n in frequency.items()}
        self._postings: dict[str, dict[int, float]] = {term: {} for term in frequency}
        for position, (count, length) in enumerate(zip(counts, lengths, strict=True)):
            damping = _SATURATION * (1 - _LENGTH_BIAS + _LENGTH_BIAS * length / mean)
            for term, times in count.items():
                self._postings[term][position] = rarity[term] * times / (times + damping)

    def search(self, query: str) -> list[int]:
        """The positions of the documents that share a term with the query, the best first."""
        scores: defaultdict[int, float] = defaultdict(float)
        for term in dict.fromkeys(terms(query)):
            for position, weight in self._postings.get(term, {}).items():
                scores[position] += weight
        return sorted(scores, key=scores.__getitem__, reverse=True)


def _count(document: Document) -> dict[str, float]:
    count: defaultdict[str, float] = defaultdict(float)
    for text, weight in zip(document, (_NAME_WEIGHT, 1, _PARAMETER_WEIGHT), strict=True):
        for term in terms(text):
            count[term] += weight
    return count
