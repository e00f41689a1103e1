"""Labelled forums for the pair classifier to learn from, and the variants that are made of them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from random import Random
from typing import Self

import numpy as np
import pandas as pd
from pandas.errors import InvalidIndexError

from dedup.errors import InputError
from dedup.records import Question, Text
from dedup.text.markup import clean
from dedup.training.contrasts import Antonyms, Rewriter

MAX_POSTS = 20_000
MIN_UNLABELLED_POSTS, MIN_LINKED_SHARE = 1000, 0.005
NEAR = 30  # posts
NO_AUTHOR = 0
POSTS_PER_FLOOD = 30  # a flood is that much rarer than the other rules, as it is so long
SAME_AUTHOR_SHARE = 0.4  # of the posts that are made by rule
QUESTIONS, LINKS, VERDICTS = "questions.csv.gz", "links.csv", "verdicts.csv"
ENDS = "duplicate_id", "original_id"


@dataclass(frozen=True)
class LabelledForum:
    """Posts from oldest to newest. Two are known duplicates if they are in one group.

    Most duplicates were never linked, so other pairs are only unlabelled, unless they are `judged`.
    """

    name: str
    kind: str  # training gives each kind an equal share
    texts: list[Text]
    groups: np.ndarray
    authors: np.ndarray  # a number for each, or NO_AUTHOR
    judged: dict[tuple[int, int], bool] = field(default_factory=dict)  # by newer and older row
    made_from: dict[int, int] = field(default_factory=dict)  # by the row of a post made by rule

    @classmethod
    def read(cls, folder: Path) -> Self:
        """docs/training.md describes the folder's files."""
        try:
            posts = pd.read_csv(folder / QUESTIONS, dtype=str, keep_default_na=False)
            posts = posts.astype({"id": int}).sort_values("id").head(MAX_POSTS)
            texts = [clean(Question("", *post)) for post in posts[["title", "body"]].to_numpy()]
            ids, links, verdicts = (
                pd.Index(posts["id"]),
                pd.read_csv(folder / LINKS),
                pd.DataFrame(),
            )
            if (folder / VERDICTS).exists():
                verdicts = pd.read_csv(folder / VERDICTS)[[*ENDS, "is_duplicate"]]
            ends = np.column_stack([ids.get_indexer(links[side]) for side in ENDS])
        except (OSError, ValueError, KeyError, InvalidIndexError) as error:
            raise InputError(
                f"{folder} is no training forum ({error}). It needs {QUESTIONS} with distinct "
                f"numeric ids, titles and bodies, and {LINKS} with {' and '.join(ENDS)}."
            ) from None
        judged = {
            (ids.get_loc(newer), ids.get_loc(older)): bool(is_duplicate)
            for newer, older, is_duplicate in verdicts.to_numpy()
            if newer in ids and older in ids
        }
        names = posts["author"] if "author" in posts else pd.Series("", posts.index)
        return cls(
            str(folder),
            folder.resolve().parent.name,
            texts,
            _components(len(texts), ends[(ends >= 0).all(1)]),
            pd.factorize(names.where(names != ""))[0] + 1,
            judged,
        )

    @classmethod
    def of_pairs(cls, name: str, pairs: pd.DataFrame, seed: int) -> Self:
        """A forum of labelled pairs' texts. Texts that pairs join are taken or left together."""
        rng = np.random.default_rng(seed)
        rows, titles = pd.factorize(pairs[["one", "other"]].to_numpy().ravel())
        ends, labels = rows.reshape(-1, 2), pairs["is_duplicate"].to_numpy(bool)
        topics = rng.permutation(len(titles))[_components(len(titles), ends)]
        is_small = np.bincount(topics)[topics] < MAX_POSTS / 20  # one topic must not fill the forum
        kept = rng.permutation(np.lexsort((topics, ~is_small))[:MAX_POSTS])
        groups = _components(len(titles), ends[labels])[kept]
        texts = [Text(title) for title in titles[kept]]
        return cls(name, "pairs", texts, groups, np.full(len(kept), NO_AUTHOR))

    @property
    def is_duplicate(self) -> np.ndarray:
        """Whether each post has a known older duplicate."""
        is_repeated = np.ones(len(self.groups), bool)
        is_repeated[np.unique(self.groups, return_index=True)[1]] = False
        return is_repeated

    @property
    def is_judged(self) -> np.ndarray:
        """Whether each post is the newer of a pair with a verdict."""
        return np.isin(np.arange(len(self.texts)), [newer for newer, _ in self.judged])

    @property
    def is_unlabelled(self) -> bool:
        """Whether it is large, and yet has too few links to learn from."""
        links = (self.is_duplicate & self.is_real).sum()
        return bool(
            len(self.texts) >= MIN_UNLABELLED_POSTS and links < MIN_LINKED_SHARE * len(self.texts)
        )

    @property
    def sources(self) -> np.ndarray:
        """For each post, the row of the real one that it was made from, or its own."""
        return np.array([self.made_from.get(row, row) for row in range(len(self.texts))])

    @property
    def is_real(self) -> np.ndarray:
        return np.asarray(self.sources == np.arange(len(self.texts)))

    @property
    def has_bodies(self) -> bool:
        return any(text.body for text in self.texts)

    def without_bodies(self) -> Self:
        return replace(self, texts=[Text(t.title) for t in self.texts])

    def subset(self, rows: np.ndarray) -> "LabelledForum":
        texts = [self.texts[row] for row in rows]
        return LabelledForum(self.name, self.kind, texts, self.groups[rows], self.authors[rows])

    def linked_sample(self, size: int, rng: np.random.Generator) -> "LabelledForum":
        """Some of the groups, each with all its posts."""
        groups = np.unique(self.groups, return_inverse=True)[1]
        return self.subset(np.sort(rng.permutation(len(groups))[groups].argsort()[:size]))

    def small_samples(self, count: int, rng: np.random.Generator) -> Iterator["LabelledForum"]:
        """Young forums, in which a post has few candidates and most of them are unrelated."""
        for size in np.geomspace(6, 200, count).astype(int):
            rows = rng.choice(len(self.texts), min(size, len(self.texts)), replace=False)
            linked = np.flatnonzero(self.is_duplicate)
            wanted = self.groups[rng.choice(linked, min(size // 16 + 1, len(linked)))]
            members = [rng.permutation(np.flatnonzero(self.groups == g))[:4] for g in wanted]
            yield self.subset(np.unique(np.concatenate([rows, *members])))

    def with_contrasts(
        self, antonyms: Antonyms, per_rule: int, rng: Random, only_floods: bool = False
    ) -> "LabelledForum":
        """Add posts made by rule, each soon after its source or at any later time."""
        rewriter, size = Rewriter(self.texts, antonyms, rng), len(self.texts)
        texts, groups, authors = list(self.texts), self.groups.tolist(), self.authors.tolist()
        times, sources = list(map(float, range(size))), []
        is_linked = np.isin(self.groups, self.groups[self.is_duplicate])
        floods = rewriter.flood, rewriter.reword
        for rule in floods if only_floods else (*rewriter.different, *rewriter.same):
            rows = rng.sample(range(size), size)
            count = per_rule
            if rule == rewriter.repost:  # links are scarcest where a question comes a third time
                rows.sort(key=lambda row: not is_linked[row] or rng.random() < 1 / 2)
                count += 2
            elif rule in floods:
                count = -(-count // POSTS_PER_FLOOD)
            made = ((row, new) for row in rows if (new := rule(self.texts[row])))
            for row, new in islice(made, count):
                span = rng.choice([NEAR, size - row])
                if has_one_author := rng.random() < SAME_AUTHOR_SHARE:
                    authors[row] = authors[row] or -1 - row
                for text in new:
                    texts.append(text)
                    authors.append(authors[row] if has_one_author else NO_AUTHOR)
                    groups.append(-len(groups) if rule in rewriter.different else groups[row])
                    times.append(row + 0.5 + span * rng.random())
                    sources.append(row)
        order = np.argsort(times, kind="stable")
        moved = order.argsort()
        judged = {(moved[one], moved[other]): label for (one, other), label in self.judged.items()}
        texts = [texts[row] for row in order]
        made_from = dict(zip(moved[size:].tolist(), moved[sources].tolist(), strict=True))
        columns = np.array(groups)[order], np.array(authors)[order]
        return LabelledForum(self.name, self.kind, texts, *columns, judged, made_from)


def _components(size: int, links: np.ndarray) -> np.ndarray:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = links.reshape(-1, 2).astype(int).T
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(size, size))
    return np.asarray(connected_components(graph, directed=False)[1])
