"""Pair classifiers: networks that compare two encoded questions, in either order alike."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple, Self

import torch
from torch import nn
from torch.nn import functional

from dedup.models.encoder import FILTER_GROUPS
from dedup.models.sides import NO_PHRASE, Side

# The training pairs are titles, labelled more strictly than moderators close posts. These weights
# carry the classifier over to real forums; docs/model-card.md says how they were chosen.
# The worth of exact words beside the tower's cosine: in any posts, more in bodies, most in code.
TITLE_WORDING, BODY_WORDING, CODE_WORDING = 0.1, 0.4, 0.9
USUAL_IN_BODIES, USUAL_IN_CODE = 0.15, 0.4  # the wording that one topic alone explains
PHRASING = 0.08  # the worth of words in the same order
# How far the close reading may move a logit: twice as far in a forum like those it learned from.
TRUST, LARGEST_CORRECTION = 0.3, 3
SHARPNESS = 1.7  # spreads the scores over the whole range

STRETCH, TYPICAL_LIKENESS = 20, 0.85  # bring the broad opinion's inputs to a trainable scale
EXACT_FEATURES, ALIGNED_FEATURES = 7, 5
RARE = 0.85
TINY = 1e-6


class PairClassifier(nn.Module, ABC):
    """`words` is always the tower's embedding table."""

    @abstractmethod
    def forward(
        self, one: Side, other: Side, words: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """For each pair, the logit of its being a duplicate, and the cosine of its exact words."""

    def glance(
        self, one: Side, other: Side, words: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """As `forward`, but it may be rougher if that is quicker."""
        return self.forward(one, other, words)

    def second_look(
        self, one: Side, other: Side, words: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """What `forward` adds to a glance."""
        return torch.zeros_like(one.code), torch.zeros_like(one.code)

    def tabulated(self, words: torch.Tensor) -> AbstractContextManager[None]:
        """Within it, the classifier may keep what it works out for every word."""
        return nullcontext()

    def loss(
        self, one: Side, other: Side, words: torch.Tensor, labels: torch.Tensor
    ) -> torch.Tensor:
        return functional.binary_cross_entropy_with_logits(self(one, other, words)[0], labels)


class _Overlap(NamedTuple):
    mine: torch.Tensor  # which of one's terms the other has
    theirs: torch.Tensor
    wording: torch.Tensor  # the TF-IDF cosine
    bodies: torch.Tensor  # from 0 if either post has no body, to 1 if both have a full one

    @classmethod
    def of(cls, one: Side, other: Side) -> Self:
        mine, places = _look_up(one.terms, other.terms)
        theirs = torch.zeros_like(other.rarity).scatter_add(1, places, mine.float()) > 0
        wording = (one.tf_idf * mine * other.tf_idf.gather(1, places)).sum(1)
        bodies = torch.minimum(one.body_size, other.body_size)
        return cls(mine, theirs, wording, bodies)


def _look_up(keys: torch.Tensor, among: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Whether each key is in the same row of `among`, which is sorted, and where."""
    places = torch.searchsorted(among, keys).clamp_(max=among.shape[1] - 1)
    return among.gather(1, places) == keys, places


def _in_no_order(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return torch.cat([torch.minimum(one, other), torch.maximum(one, other)], dim=1)


class ComparingClassifier(PairClassifier):
    """A broad opinion on the whole posts, corrected by a close reading of the two titles.

    The optional settings suit it to another tower than its own: the cosine which that gives to
    strangers, how far bodies lower its cosines, and how much help it needs from the exact words of
    bodies and from the close reading.
    """

    def __init__(
        self,
        dimensions: int,
        width: int,
        hidden: int,
        unrelated: float = 0,
        body_lift: float = 0,
        body_wording: float = BODY_WORDING,
        trust: float = TRUST,
    ) -> None:
        super().__init__()
        self.unrelated, self.body_lift = unrelated, body_lift
        self.body_wording, self.trust = body_wording, trust
        self.project = nn.Linear(dimensions, 2 * width)
        # Linear, so that it stays sound on posts unlike any that it was trained on.
        self.broad = nn.Linear(2, 1)
        self.broad.load_state_dict({"weight": torch.tensor([[0.5, -0.25]]), "bias": torch.zeros(1)})
        self.close = nn.Sequential(
            nn.Linear(FILTER_GROUPS + 2 * (EXACT_FEATURES + ALIGNED_FEATURES + 2 * width), hidden),
            nn.GELU(),
            nn.Linear(hidden, hidden),
            nn.GELU(),
            nn.Linear(hidden, 1),
        )
        self._table: tuple[torch.Tensor, torch.Tensor] | None = None

    @contextmanager
    def tabulated(self, words: torch.Tensor) -> Iterator[None]:
        with torch.no_grad():
            self._table = self._projected(words)
        try:
            yield
        finally:
            self._table = None

    def forward(
        self, one: Side, other: Side, words: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        overlap = _Overlap.of(one, other)
        logits = self._broad(one, other, overlap) + self._correction(one, other, overlap, words)
        return SHARPNESS * logits, overlap.wording

    def glance(
        self, one: Side, other: Side, words: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        overlap = _Overlap.of(one, other)
        return SHARPNESS * self._broad(one, other, overlap), overlap.wording

    def second_look(
        self, one: Side, other: Side, words: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        correction = self._correction(one, other, _Overlap.of(one, other), words)
        return SHARPNESS * correction, torch.zeros_like(correction)

    def loss(
        self, one: Side, other: Side, words: torch.Tensor, labels: torch.Tensor
    ) -> torch.Tensor:
        overlap = _Overlap.of(one, other)
        broad = self._broad(one, other, overlap)
        logits = torch.stack([broad, broad.detach() + self._close(one, other, overlap, words)])
        return functional.binary_cross_entropy_with_logits(logits, labels.expand_as(logits))

    def _broad(self, one: Side, other: Side, overlap: _Overlap) -> torch.Tensor:
        mine, theirs, wording, bodies = overlap
        meaning = ((one.vector * other.vector).sum(1) - self.unrelated) / (1 - self.unrelated)
        if self.body_lift:
            meaning = meaning + self.body_lift * torch.maximum(one.body_size, other.body_size)
        in_bodies = self.body_wording * (wording - USUAL_IN_BODIES)
        in_code = CODE_WORDING * (wording - USUAL_IN_CODE) * torch.minimum(one.code, other.code)
        exact = TITLE_WORDING * wording + PHRASING * _phrasing(one, other)
        exact = exact + bodies * (in_bodies + in_code)
        renumbered = (_only_numbers(one, mine) * _only_numbers(other, theirs)).amax(0)
        evidence = torch.stack([meaning + exact - TYPICAL_LIKENESS, renumbered], dim=1)
        logits: torch.Tensor = self.broad(STRETCH * evidence)
        return logits[:, 0]

    def _correction(
        self, one: Side, other: Side, overlap: _Overlap, words: torch.Tensor
    ) -> torch.Tensor:
        if not self.trust:
            return torch.zeros_like(overlap.wording)
        trust = self.trust * (1 + torch.minimum(one.familiarity, other.familiarity))
        correction = self._close(one, other, overlap, words)
        return trust * correction.clamp(-LARGEST_CORRECTION, LARGEST_CORRECTION)

    def _close(
        self, one: Side, other: Side, overlap: _Overlap, words: torch.Tensor
    ) -> torch.Tensor:
        filters = (one.filters * other.filters).sum(2)
        exact = _in_no_order(_exact(one, overlap.mine), _exact(other, overlap.theirs))
        titles = torch.cat([filters, exact, self._aligned(one, other, words)], dim=1)
        logits: torch.Tensor = self.close(4 * titles - 2)
        return logits[:, 0]

    def _aligned(self, one: Side, other: Side, words: torch.Tensor) -> torch.Tensor:
        """Match each token with its nearest in the other title, and sum up those that lack one."""
        if self._table:
            (keys, meanings), mine, theirs = self._table, one.tokens, other.tokens
        else:
            distinct, places = torch.cat([one.tokens, other.tokens], 1).unique(return_inverse=True)
            keys, meanings = self._projected(words[distinct])
            mine, theirs = places.split([one.tokens.shape[1], other.tokens.shape[1]], dim=1)

        def keys_of(side: Side, tokens: torch.Tensor) -> torch.Tensor:
            return functional.embedding(tokens.where(side.attention > 0, len(keys) - 1), keys)

        # Pairs come last: torch finds a maximum far quicker across rows than within short ones.
        likeness = (keys_of(one, mine) @ keys_of(other, theirs).mT).permute(1, 2, 0)
        likeness = likeness.contiguous().relu()
        phrases = likeness[1:, 1:] * likeness[:-1, :-1]

        def summarise(side: Side, tokens: torch.Tensor, towards: int) -> torch.Tensor:
            nearest, weights = likeness.amax(towards).T, side.attention
            lacked = weights * (1 - nearest)
            numbers = [
                lacked.sum(1),
                lacked.amax(1),
                (weights * nearest**4).sum(1),
                (weights[:, 1:] * phrases.amax(towards).T).sum(1),
                weights.square().sum(1),
            ]
            sums = torch.stack([lacked, weights], dim=1) @ functional.embedding(tokens, meanings)
            return torch.cat([torch.stack(numbers, dim=1), sums.flatten(1)], dim=1)

        return _in_no_order(summarise(one, mine, 1), summarise(other, theirs, 0))

    def _projected(self, words: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each word's key and meaning. A last, blank key stands for no word."""
        keys, meanings = self.project(words * words.shape[1] ** 0.5).chunk(2, dim=1)
        return functional.pad(functional.normalize(keys), (0, 0, 0, 1)), meanings.sigmoid()


def _phrasing(one: Side, other: Side) -> torch.Tensor:
    """The cosine of the titles' pairs of neighbouring tokens, as "from Nice" or "to Nice"."""
    mine, theirs = one.phrases != NO_PHRASE, other.phrases != NO_PHRASE
    count = torch.minimum(
        (_look_up(one.phrases, other.phrases)[0] & mine).sum(1),
        (_look_up(other.phrases, one.phrases)[0] & theirs).sum(1),
    )
    return count / (mine.sum(1) * theirs.sum(1)).clamp(min=1).sqrt()


def _only_numbers(side: Side, shared: torch.Tensor) -> torch.Tensor:
    """How much of what the other lacks is versions, dates and codes: in the title, and in all."""
    lacked = torch.stack([side.title_rarity, side.rarity]) * ~shared
    return (lacked * (side.terms & 1)).sum(2) / (lacked.sum(2) + TINY)


def _exact(side: Side, shared: torch.Tensor) -> torch.Tensor:
    """Which of a title's words, keywords, rare words and numbers the other post has."""
    rarity = side.title_rarity
    found, lacked = rarity * shared, rarity * ~shared
    numbers = [
        found.sum(1) / (rarity.sum(1) + TINY),
        (found * side.is_keyword).sum(1) / ((rarity * side.is_keyword).sum(1) + TINY),
        found.amax(1),
        lacked.amax(1),
        (found > RARE).sum(1).tanh(),
        (lacked > RARE).sum(1).tanh(),
        (lacked * (side.terms & 1)).amax(1),
    ]
    return torch.stack(numbers, dim=1)


CLASSIFIERS: dict[str, type[PairClassifier]] = {"comparing": ComparingClassifier}
