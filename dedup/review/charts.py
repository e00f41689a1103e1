"""The figures behind the pages' bar charts."""

from collections import Counter
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

SCORE_BINS, MAX_PERIODS = 20, 24
SIZE_BINS = {"2": 2, "3": 3, "4": 4, "5": 5, "6-10": 10, "11-20": 20, "21-50": 50, "more": 2**63}


class Bar(NamedTuple):
    """A coloured part, with a grey one on top of it."""

    label: str
    coloured: int
    grey: int = 0

    @property
    def total(self) -> int:
        return self.coloured + self.grey


def score_bars(scores: Iterable[float], threshold: float) -> list[Bar]:
    """Count the scores in equal bins. Those that reach the threshold are coloured."""
    counts = Counter(
        (min(int(score * SCORE_BINS), SCORE_BINS - 1), score >= threshold) for score in scores
    )
    return [
        Bar(f"{n / SCORE_BINS:.2f}", counts[n, True], counts[n, False]) for n in range(SCORE_BINS)
    ]


def size_bars(sizes: Counter[int]) -> list[Bar]:
    counts: Counter[str] = Counter()
    for size, clusters in sizes.items():
        counts[next(label for label, largest in SIZE_BINS.items() if size <= largest)] += clusters
    return [Bar(label, counts[label]) for label in SIZE_BINS]


def month_bars(
    coloured: Collection[datetime], grey: Collection[datetime], last: datetime, most: int
) -> list[Bar]:
    """Count the dates by month, up to the month of `last`, for at most `most` months."""
    counts = [Counter(map(_month, dates)) for dates in (coloured, grey)]
    end = _month(last)
    start = max(min(counts[0] | counts[1], default=end), end - most + 1)
    return [Bar(_name(n), counts[0][n], counts[1][n]) for n in range(start, end + 1)]


def period_bars(dates: Iterable[datetime], first: datetime, last: datetime) -> list[Bar]:
    """Count the dates in periods of whole months, each labelled with the month that starts it."""
    start, end = _month(first), _month(last)
    months = (end - start) // MAX_PERIODS + 1
    counts = Counter((end - min(max(_month(date), start), end)) // months for date in dates)
    return [
        Bar(_name(end + 1 - (back + 1) * months), counts[back])
        for back in range((end - start) // months, -1, -1)
    ]


def _name(month: int) -> str:
    return f"{month // 12}-{month % 12 + 1:02}"


def _month(moment: datetime) -> int:
    return 12 * moment.year + moment.month - 1
