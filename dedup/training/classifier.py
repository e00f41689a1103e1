"""Fitting the pair classifiers to the candidates of whole forums, on the score that they serve.

The links are positive and unlabelled data: a forum's moderators link only some share of its
duplicates, and that share is fitted for each forum. Pairs made by rule and pairs with a verdict are
known for sure, and fix the scale of the scores.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional

from dedup.io.batches import progress
from dedup.models.base import NetworkConfig
from dedup.models.classifier import PairClassifier
from dedup.models.distilled import DistilledConfig, DistilledModel
from dedup.models.encoder import FOREIGN
from dedup.models.features import CANDIDATES
from dedup.models.towers import Tower
from dedup.text.tfidf import CorpusStats
from dedup.training.contrasts import antonym_groups, build_lexicon
from dedup.training.examples import UNKNOWN, Examples, mine, variants
from dedup.training.forums import LabelledForum
from dedup.training.teacher import Teacher
from dedup.training.trainer import Trainer, scale_rates

log = logging.getLogger(__name__)

THRESHOLD = 0.6  # from which seven in ten of the training forums' pairs are duplicates
# The teacher is slow. It reads from so many forums: those with the most verdicts, and not so large
# that a sample of them says little.
TEACHER_FORUMS, TEACHER_POSTS = 9, 15_000
QUESTIONS_PER_BATCH, PAIRS_PER_BATCH = 192, 256
MAX_EPOCHS = 40  # so that a small training set takes few steps
MIN_SCALE = 0.15  # of a feature, so that a rare one is not blown up
EXTRA_LINKS = 60  # a forum without links still shows what is no duplicate
TITLES_VERDICT_SHARE = 0.2  # where a forum is read without the bodies that its verdicts rest on
START_SLOPE, EVEN_COSINE = 20, 0.7  # logits for a unit of cosine; that of a doubtful pair
FOREIGN_BOOST = 5  # such posts are few, and must not be flagged for being foreign
MASKED = -1e4


class Settings(NamedTuple):
    """The classifier's hyperparameters. docs/model-card.md says how they were chosen."""

    hidden: int = 64
    steps: int = 2500
    rate: float = 4e-3
    weight_decay: float = 0.05
    ranking_weight: float = 2.5  # the weights of the losses, beside that of the links
    same_weight: float = 0.1
    different_weight: float = 0.35
    verdict_weight: float = 0.25
    teacher_weight: float = 0.7
    teacher_slope: float = 30  # logits for a unit of cosine
    bias_l2: float = 0.02

    def for_reranking(self) -> Self:
        """The teacher reads few posts, and a long fit to them would undo what the rest taught."""
        return self._replace(steps=400, rate=1.5e-3)


def with_classifiers(
    network: NetworkConfig,
    tower: Tower,
    tokenizer: Tokenizer,
    prior: CorpusStats,
    forums: Sequence[LabelledForum],
    teacher: Teacher,
    seed: int,
) -> DistilledModel:
    """Train the classifiers for this tower, which stays frozen, and return the whole model."""
    antonyms = antonym_groups(tokenizer.get_vocab(), prior)
    config = DistilledConfig(threshold=THRESHOLD, tower=network, classifiers={})
    model = DistilledModel(config, tokenizer, prior, build_lexicon(antonyms))
    model.encoder.tower = tower
    model.move(tower.embedding.weight.device).fit_token_keys()
    small = [one for one in forums if len(one.texts) <= TEACHER_POSTS or not one.has_bodies]
    names = {one.name for one in sorted(small, key=lambda one: -len(one.judged))[:TEACHER_FORUMS]}
    mined = [
        mine(model, variant, teacher if forum.name in names else None, seed)
        for forum in progress("Retrieving candidates", forums, unit="forums")
        for variant in variants(forum, antonyms, seed)
    ]
    plain, reranking = ([part for part in parts if part] for parts in zip(*mined, strict=True))
    for name, classifier in fit_classifiers(plain, reranking, Settings(), seed).items():
        model.classifiers[name] = classifier.to(model.device)
        config.classifiers[name] = {"features": classifier.features, "hidden": Settings().hidden}
    return model.eval()


def fit_classifiers(
    plain: Sequence[Examples], reranking: Sequence[Examples], settings: Settings, seed: int
) -> dict[str, PairClassifier]:
    """Fit the plain classifier, then the reranking one from it, so that both have one scale."""
    torch.manual_seed(seed)
    labelling = Labelling(sorted({examples.forum for examples in plain}))
    data = TrainingSet(plain, labelling.forums)
    classifiers = {"plain": data.new_classifier(settings.hidden)}
    _fit(classifiers["plain"], labelling, data, None, settings)
    if reranking:
        led = [one for one in reranking if one.is_unlabelled or one.is_whole]
        taught = TrainingSet(led, labelling.forums) if led else None
        data = TrainingSet(reranking, labelling.forums)
        classifiers["reranking"] = data.new_classifier(settings.hidden)
        _start_from(classifiers["reranking"], classifiers["plain"])
        _trust_the_transformer(classifiers["reranking"])
        shorter = settings.for_reranking()
        _fit(classifiers["reranking"], labelling.requires_grad_(False), data, taught, shorter)
    return classifiers


class Labelling(nn.Module):
    """How each forum links: its bias, and the share of its duplicates that have a link.

    Moderators link a question to one of its originals, so the more it has, the less likely each
    link is. Unless that is modelled, a question would score lower for being asked more often.
    """

    def __init__(self, forums: list[str]) -> None:
        super().__init__()
        self.forums = forums
        self.bias = nn.Parameter(torch.zeros(len(forums)))
        self.share_logit = nn.Parameter(torch.ones(len(forums)))
        self.dilution_logit = nn.Parameter(torch.ones(len(forums)))

    def forward(self, logits: Tensor, exists: Tensor, forums: Tensor) -> Tensor:
        """The log probability of a link."""
        bias, share_logit = self.bias[forums, None], self.share_logit[forums, None]
        log_duplicate = functional.logsigmoid(logits + bias)
        originals = (log_duplicate.exp() * exists).sum(1, keepdim=True).clamp(min=1)
        dilution = self.dilution_logit[forums, None].sigmoid() * originals.log()
        return log_duplicate + functional.logsigmoid(share_logit) - dilution


class KnownPairs(NamedTuple):
    """Pairs whose label is sure."""

    features: Tensor
    labels: Tensor
    chances: Tensor  # of being drawn, in proportion


class TrainingSet:
    def __init__(self, parts: Sequence[Examples], forums: list[str]) -> None:
        def joined(field: str) -> Tensor:
            return torch.cat([torch.as_tensor(getattr(part, field)) for part in parts])

        def per_question(values: Sequence[float]) -> Tensor:
            sizes = torch.tensor([len(part.exists) for part in parts])
            return torch.tensor(values).repeat_interleave(sizes)

        self.names, self.features = parts[0].names, joined("features")
        self.is_linked, self.is_real = joined("is_linked"), joined("is_real")
        self.weights = joined("weights").float()
        self.forums = per_question([forums.index(part.forum) for part in parts])
        made, verdicts = joined("made_labels"), joined("verdicts")
        self.is_unsure = joined("exists") & (made == UNKNOWN)
        # The two classes are sampled apart, and a post with many such pairs counts for no more than
        # a post with one. One of a long series counts for less: those are many, and soon learned.
        same, different = (kept.sum(1).clamp(min=1) for kept in (made == 1, made == 0))
        self.made_same = self._both_ways(self._known(made, made == 1, 1 / same))
        is_foreign = self.features[:, 0, self.names.index("question_known_share")] < FOREIGN
        chances = different**-1.5 * (1 + FOREIGN_BOOST * is_foreign)
        self.made_different = self._known(made, made == 0, chances)
        shares = per_question(
            [TITLES_VERDICT_SHARE if part.lacks_bodies else 1.0 for part in parts]
        )
        self.judged = self._known(verdicts, verdicts != UNKNOWN, shares)

        # Each kind of forum has an equal share, and within it a forum counts by its links' root.
        sizes = [
            p.share * (p.is_linked[p.is_real].any(1).sum() + EXTRA_LINKS) ** 0.5 for p in parts
        ]
        totals: dict[str, float] = defaultdict(float)
        for part, size in zip(parts, sizes, strict=True):
            totals[part.kind] += size
        self.chances = per_question(
            [size / totals[p.kind] / len(p.exists) for p, size in zip(parts, sizes, strict=True)]
        )

    def _known(self, labels: Tensor, kept: Tensor, chances: Tensor) -> KnownPairs:
        """`chances` has a value for each question."""
        chances = chances[:, None].expand_as(kept)[kept]
        return KnownPairs(self.features[kept].float(), labels[kept].float(), chances)

    def _both_ways(self, pairs: KnownPairs) -> KnownPairs:
        """Add each pair with its posts exchanged.

        A rule's edit is always the newer post, and mostly adds words. From those alone the
        classifier would learn that a repost which drops a word asks something else.
        """
        other = {"title_body_cosine": "body_title_cosine"}
        other |= {n: n.replace("question_", "candidate_") for n in self.names if "question_" in n}
        other |= {second: first for first, second in other.items()}
        columns = [self.names.index(other.get(name, name)) for name in self.names]
        features = torch.cat([pairs.features, pairs.features[:, columns]])
        return KnownPairs(features, pairs.labels.repeat(2), pairs.chances.repeat(2))

    def sample(self, count: int) -> Tensor:
        return torch.multinomial(self.chances, count, replacement=True)

    def new_classifier(self, hidden: int) -> PairClassifier:
        classifier, rows = PairClassifier(self.names, hidden), self.sample(4000)
        sample = self.features[rows][self.is_unsure[rows]].float()
        classifier.mean.copy_(sample.mean(0))
        classifier.scale.copy_(sample.std(0).clamp(min=MIN_SCALE))
        nn.init.zeros_(classifier.linear.weight)
        nn.init.constant_(classifier.linear.bias, -4)  # few candidates are duplicates
        return classifier


@torch.no_grad()
def _start_from(classifier: PairClassifier, trained: PairClassifier) -> None:
    """Copy a classifier that reads fewer features. The others start with no effect."""
    columns = [classifier.features.index(name) for name in trained.features]
    state = trained.state_dict()
    for name, values in classifier.state_dict().items():
        if values.shape == state[name].shape:
            values.copy_(state[name])
        else:
            (values.zero_() if values.dim() > 1 else values)[..., columns] = state[name]


@torch.no_grad()
def _trust_the_transformer(classifier: PairClassifier) -> None:
    """Start with a large weight on its cosine. From zero, a short fit leaves it far too small."""
    column = classifier.features.index("transformer_cosine")
    classifier.linear.weight[0, column] = START_SLOPE * classifier.scale[column]
    classifier.linear.bias.sub_(START_SLOPE * (EVEN_COSINE - classifier.mean[column]))


def _fit(
    classifier: PairClassifier,
    labelling: Labelling,
    data: TrainingSet,
    taught: TrainingSet | None,
    settings: Settings,
) -> None:
    def sure_loss(features: Tensor, labels: Tensor, chances: Tensor) -> Tensor | float:
        if not len(labels):
            return 0
        rows = torch.multinomial(chances, PAIRS_PER_BATCH, replacement=True)
        return functional.binary_cross_entropy_with_logits(classifier(features[rows]), labels[rows])

    def distillation_loss() -> Tensor | float:
        """Where links are lacking, the logits should rise with the teacher's cosine."""
        if not taught:
            return 0
        rows = taught.sample(QUESTIONS_PER_BATCH // 2)
        features, counts = (
            taught.features[rows, :CANDIDATES].float(),
            taught.is_unsure[rows, :CANDIDATES],
        )
        logits = classifier(features)
        cosines = features[..., taught.names.index("transformer_cosine")]
        # The near pairs matter most, and the teacher has no say in the level of the logits.
        targets = settings.teacher_slope * cosines
        weights = counts * (targets + logits.detach()).div(4).exp()
        weights = weights / weights.sum()
        errors = logits - targets
        variance: Tensor = (weights * (errors - (weights * errors).sum()).square()).sum()
        return variance

    def loss(rows: Tensor) -> Tensor:
        logits, counts = classifier(data.features[rows].float()), data.is_unsure[rows]
        is_linked = data.is_linked[rows] & counts
        log_link = labelling(logits, counts, data.forums[rows])
        log_loss = -log_link.where(is_linked, torch.log1p(-0.9999 * log_link.exp())) * counts
        # A large group of duplicates must not count once for each of its pairs.
        per_question = log_loss.sum(1) / is_linked.sum(1).clamp(min=1).sqrt()
        among_all, among_linked = (
            logits.where(kept, MASKED).logsumexp(1) for kept in (counts, is_linked)
        )
        ranking = (among_all - among_linked) * (is_linked.any(1) & data.is_real[rows])
        total: Tensor = (
            (per_question * data.weights[rows]).mean()
            + settings.ranking_weight * ranking.mean()
            + settings.same_weight * sure_loss(*data.made_same)
            + settings.different_weight * sure_loss(*data.made_different)
            + settings.verdict_weight * sure_loss(*data.judged)
            + settings.teacher_weight * distillation_loss()
            + settings.bias_l2 * labelling.bias.square().mean()
        )
        return total

    weights = list(classifier.parameters())
    optimizers = [
        torch.optim.AdamW(
            [w for w in weights if w.dim() > 1], settings.rate, weight_decay=settings.weight_decay
        ),
        torch.optim.Adam([w for w in weights if w.dim() == 1], settings.rate),
        torch.optim.Adam(labelling.parameters(), 8 * settings.rate),
    ]

    def schedule(done: float) -> None:
        scale_rates(optimizers, min(10 * done, (1 + np.cos(np.pi * done)) / 2))

    steps = min(settings.steps, MAX_EPOCHS * len(data.chances) // QUESTIONS_PER_BATCH + 1)
    batches = data.sample(steps * QUESTIONS_PER_BATCH).split(QUESTIONS_PER_BATCH)
    log.info("Training a classifier on the candidates of %s questions.", f"{len(data.chances):,}")
    Trainer("Classifier", classifier.train(), loss, optimizers, schedule).fit(lambda _: batches)
    classifier.eval()
