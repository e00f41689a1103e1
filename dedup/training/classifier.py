"""Fitting the pair classifiers to the candidates of whole forums, on the score that they serve.

The links are positive and unlabelled data: a forum's moderators link only some share of its
duplicates, and that share is fitted for each forum. Pairs made by rule and pairs with a verdict are
known for sure, and fix the scale of the scores.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional

from dedup.io.batches import progress
from dedup.models.base import NetworkConfig
from dedup.models.classifier import PairClassifier
from dedup.models.distilled import DistilledConfig, DistilledModel
from dedup.models.features import CANDIDATES
from dedup.models.towers import Tower
from dedup.text.tfidf import CorpusStats
from dedup.training.contrasts import antonym_groups, build_lexicon
from dedup.training.examples import UNKNOWN, Examples, mine, variants
from dedup.training.forums import LabelledForum
from dedup.training.teacher import Teacher
from dedup.training.trainer import Trainer, scale_rates

log = logging.getLogger(__name__)

THRESHOLD = 0.75  # from which seven in ten of the training forums' pairs are duplicates
QUESTIONS_PER_BATCH, PAIRS_PER_BATCH = 192, 256
MAX_EPOCHS = 40  # so that a small training set takes few steps
MIN_SCALE = 0.15  # of a feature, so that a rare one is not blown up
EXTRA_LINKS = 60  # a forum without links still shows what is no duplicate
MASKED = -1e4


class Settings(NamedTuple):
    """docs/model-card.md says how these were chosen."""

    hidden: int = 64
    steps: int = 2000
    rate: float = 4e-3
    weight_decay: float = 0.05
    ranking_weight: float = 2  # the weights of the losses, beside that of the links
    same_weight: float = 0.06
    different_weight: float = 0.15
    verdict_weight: float = 0.05
    teacher_weight: float = 0.1
    teacher_slope: float = 20  # logits for a unit of cosine
    bias_l2: float = 0.02


def with_classifiers(
    network: NetworkConfig,
    tower: Tower,
    tokenizer: Tokenizer,
    prior: CorpusStats,
    forums: Sequence[LabelledForum],
    teacher: Teacher,
    seed: int,
) -> DistilledModel:
    """A model of this tower, which stays frozen."""
    antonyms = antonym_groups(tokenizer.get_vocab(), prior)
    config = DistilledConfig(threshold=THRESHOLD, tower=network, classifiers={})
    model = DistilledModel(config, tokenizer, prior, build_lexicon(antonyms))
    model.encoder.tower = tower
    model.move(tower.embedding.weight.device).fit_token_keys()
    mined = [
        mine(model, variant, teacher, seed)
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
    """The second starts from the first and keeps the forums' biases, so both have one scale."""
    torch.manual_seed(seed)
    labelling = Labelling(sorted({examples.forum for examples in plain}))
    data = TrainingSet(plain, labelling.forums)
    classifiers = {"plain": data.new_classifier(settings.hidden)}
    unlabelled = [examples for examples in reranking if examples.is_unlabelled]
    taught = TrainingSet(unlabelled, labelling.forums) if unlabelled else None
    _fit(classifiers["plain"], labelling, data, taught, settings)
    if reranking:
        data = TrainingSet(reranking, labelling.forums)
        classifiers["reranking"] = data.new_classifier(settings.hidden)
        _start_from(classifiers["reranking"], classifiers["plain"])
        shorter = settings._replace(steps=settings.steps // 2)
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
        # A series makes many more pairs than a repost, so the two classes are sampled apart.
        self.made_same, self.made_different, self.judged = (
            (self.features[kept].float(), labels[kept].float())
            for labels, kept in ((made, made == 1), (made, made == 0), (verdicts, verdicts >= 0))
        )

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


def _fit(
    classifier: PairClassifier,
    labelling: Labelling,
    data: TrainingSet,
    taught: TrainingSet | None,
    settings: Settings,
) -> None:
    def sure_loss(features: Tensor, labels: Tensor) -> Tensor | float:
        if not len(labels):
            return 0
        rows = torch.randint(len(labels), (PAIRS_PER_BATCH,))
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
        logits = classifier(
            features[..., [taught.names.index(name) for name in classifier.features]]
        )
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
