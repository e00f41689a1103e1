"""Simulate a forum night by night, with and without [learn] auto.

Each night brings the next so many questions. A moderator then judges the best undecided pairs,
whatever their scores, and says yes where the forum's links join the two. The figure is the number
of duplicates confirmed over the second half of the nights.
"""

import heapq
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import dedup, parser, print_header, print_row, questions
from score import ENDS, Labels

from dedup.clustering.duplicates import connected_components, undecided
from dedup.config import MatchConfig, Policy
from dedup.evaluation.forum import load_forum
from dedup.models.bundle import load_ranker
from dedup.models.info import DEFAULT_MODEL
from dedup.records import IDENTICAL, Link, Pair
from dedup.retrieval.corpus import Corpus
from dedup.scoring.features import text_alone
from dedup.scoring.matcher import DECIMALS, Matcher
from dedup.scoring.refit import RECENT_QUESTIONS, Examples, on_scale_of, refit
from dedup.store import open_store, views

LOOKAHEAD = 50  # times the pairs of a night: those above them may be decided already


class Moderator:
    def __init__(self, labels: Labels, pairs_a_night: int) -> None:
        self._labels, self._pairs_a_night = labels, pairs_a_night
        self.pending: dict[str, list[Pair]] = {}
        self.verdicts: dict[Link, bool] = {}
        self.confirmed: list[int] = []  # by the end of each night

    def review(self) -> list[Pair]:
        pairs = (pair for some in self.pending.values() for pair in some)
        best = heapq.nlargest(LOOKAHEAD * self._pairs_a_night, pairs, key=lambda pair: pair.score)
        open_pairs = undecided(best, self.verdicts)
        shown = open_pairs[: self._pairs_a_night]
        for pair in set(best) - set(open_pairs[self._pairs_a_night :]):
            self.pending[pair.question_id].remove(pair)
        are_right = self._labels.are_right(pd.DataFrame(shown, columns=[*ENDS, "score"]))
        for pair, is_right in zip(shown, are_right.tolist(), strict=True):
            self.verdicts[Link.between(*pair[:2])] = is_right
        groups = connected_components(link for link, yes in self.verdicts.items() if yes)
        self.confirmed.append(len(groups) - len(set(groups.values())))
        return shown

    @property
    def second_half(self) -> int:
        return self.confirmed[-1] - self.confirmed[len(self.confirmed) // 2 - 1]


class Simulation:
    """One run of the job encodes the forum. The nights then pass in memory."""

    def __init__(self, source: Path) -> None:
        self._model = load_ranker(DEFAULT_MODEL, "cpu")
        with tempfile.TemporaryDirectory() as folder:
            dedup("run", source, cwd=folder)
            with open_store(f"{folder}/dedup.db") as store:
                forum, self._stats, records = load_forum(store, self._model, store.load_verdicts())
                with store.reading() as db:
                    self._pairs = views.ranked_pairs(db, 0)
        self.ids = [entry.id for entry in forum.entries]
        self._corpus = Corpus.of(forum.entries, records, self._model, Policy())
        self._start = self._weights = text_alone(self._model.name)
        self._features: dict[str, dict[Pair, np.ndarray]] = {}

    def without_learning(self, moderator: Moderator, nights: list[np.ndarray]) -> None:
        pairs_of = {key: [] for key in self.ids}
        for pair in self._pairs:
            pairs_of[pair.question_id].append(pair)
        for rows in nights:
            moderator.pending |= {self.ids[row]: pairs_of[self.ids[row]] for row in rows}
            moderator.review()

    def with_learning(self, moderator: Moderator, nights: list[np.ndarray]) -> tuple[int, int]:
        """Returns how many refits were kept, and how many were made."""
        judged, fitted, tried, outcomes = [], 0, 0, []
        for rows in nights:
            self._match(moderator, rows)
            examples = Examples(
                np.array([features for _, features in judged]),
                np.array([moderator.verdicts[Link.between(*p[:2])] for p, _ in judged], bool),
                np.array([pair.question_id for pair, _ in judged]),
                np.arange(len(judged)) >= fitted,
            )
            if examples.are_enough(tried):
                better = refit(self._start, self._weights, examples).adaptation
                outcomes.append(bool(better))
                fitted, tried = (len(judged), 0) if better else (fitted, len(judged) - fitted)
                if better:
                    recent = np.arange(rows[-1] + 1)[-RECENT_QUESTIONS:]
                    scale = self._model.threshold, *self._stored_features(recent)
                    self._weights = on_scale_of(self._start, better, *scale)
                    self._match(moderator, np.arange(rows[-1] + 1))
            shown = (pair for pair in moderator.review() if pair.score < IDENTICAL)
            judged += [(pair, self._features[pair.question_id][pair]) for pair in shown]
        return sum(outcomes), len(outcomes)

    def _match(self, moderator: Moderator, rows: np.ndarray) -> None:
        config = MatchConfig(search="exact")
        matcher = Matcher(self._corpus, self._stats, moderator.verdicts, config, self._weights)
        matcher.build_indexes(rows)
        found = matcher.match(rows)
        columns = rows, found.is_stored, found.older, found.scores.round(DECIMALS), found.features
        for row, kept, older, scores, features in zip(*columns, strict=True):
            key = self.ids[row]
            pairs = [Pair(key, self.ids[older[at]], float(scores[at])) for at in kept.nonzero()[0]]
            moderator.pending[key] = pairs
            self._features[key] = dict(zip(pairs, features[kept], strict=True))

    def _stored_features(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stored = [
            (features, row)
            for row in rows
            for pair, features in self._features[self.ids[row]].items()
            if pair.score < IDENTICAL
        ]
        features, owners = zip(*stored, strict=True)
        return np.array(features), np.array(owners)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--forums", nargs="+", default=["jqueryui", "travel"])
    arguments.add_argument("--questions", type=int, default=100, help="new ones a night")
    arguments.add_argument("--pairs", type=int, default=20, help="judged a night")
    args = arguments.parse_args()
    print_header("forum", "nights", "without", "with", "ratio", "refits kept", "refits made")
    for forum in args.forums:
        source = questions(args.data, forum)
        simulation, labels = Simulation(source), Labels(source.parent)
        size = len(simulation.ids)
        nights = np.split(np.arange(size), range(args.questions, size, args.questions))
        plain, learning = Moderator(labels, args.pairs), Moderator(labels, args.pairs)
        simulation.without_learning(plain, nights)
        refits = simulation.with_learning(learning, nights)
        confirmed = plain.second_half, learning.second_half
        print_row(forum, len(nights), *confirmed, confirmed[1] / max(confirmed[0], 1), *refits)


if __name__ == "__main__":
    main()
