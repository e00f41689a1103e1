"""Training a published model: from labelled pairs to a network that is ready to save."""

import csv
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

from dedup.errors import InputError
from dedup.io.files import writing
from dedup.models.published.model import PublishedConfig, PublishedModel, ScoreWeights
from dedup.models.published.network import EncodedBatch, PairNetwork
from dedup.records import Text
from dedup.scoring import metrics
from dedup.scoring.calibration import fit_logistic
from dedup.training.checkpoints import Checkpoints
from dedup.training.data import fit_prior
from dedup.training.hard_negatives import duplicate_groups, mine_hard_negatives
from dedup.training.losses import in_batch_negatives_loss
from dedup.training.published.settings import Settings
from dedup.training.published.vocabulary import embed, label_all, split_all
from dedup.training.trainer import RowAdam, Trainer, autocast_dtype, scale_rates, warmup_and_decay

log = logging.getLogger(__name__)

DECAY = 0.1  # of the learning rate, on a plateau
EVAL_BATCH_SIZE = 512
PAIRS_PER_HARD_NEGATIVE = 8
HARD_NEGATIVE_WEIGHT = 0.1
MAX_MINED_PAIRS, MAX_MINED_QUERIES, MINED_CANDIDATES = 10_000, 5_000, 4
FALSE_POSITIVE_RATE = 0.02  # the share of questions that may be flagged with a wrong candidate


class PairExamples(NamedTuple):
    token_ids: torch.Tensor  # of the distinct texts
    groups: torch.Tensor  # for each text, a number that its duplicates in training share
    pairs: torch.Tensor  # two rows of `token_ids`, then 1 for a duplicate or 0

    def batch(self, rows: torch.Tensor, device: torch.device) -> list[torch.Tensor]:
        one, other, labels = self.pairs[rows].T
        parts = self.token_ids[one].long(), self.token_ids[other].long(), labels.float()
        return [part.to(device) for part in parts]

    def are_duplicates(self, rows: torch.Tensor, device: torch.device) -> torch.Tensor:
        """Tell which of these pairs' texts are duplicates of which, first texts before second."""
        groups = self.groups[self.pairs[rows, :2].T.flatten()].to(device)
        return groups[:, None] == groups


class Epoch(NamedTuple):
    """A row of the learning curve."""

    epoch: int
    learning_rate: float
    train_loss: float
    dev_loss: float
    dev_accuracy: float
    threshold: float
    seconds: float


def train_published(
    train: pd.DataFrame,
    dev: pd.DataFrame,
    titles: Sequence[str],
    settings: Settings,
    checkpoints: Checkpoints,
    device: torch.device,
) -> tuple[PublishedModel, list[Epoch]]:
    log.info("Learning from %s pairs, and choosing on %s.", f"{len(train):,}", f"{len(dev):,}")
    torch.manual_seed(settings.seed)
    texts = [text for part in (train, dev) for side in ("one", "other") for text in part[side]]
    embeddings = embed(split_all([*texts, *titles]), settings, checkpoints)

    sentences = list(embeddings.sentences.values())
    channels = {name: label_all(name, sentences, checkpoints) for name in settings.channels}
    labels = {name: sorted(set().union(*found)) for name, found in channels.items()}
    config = PublishedConfig(network=settings.network(embeddings.vectors.shape[1]), threshold=0.5)
    prior = fit_prior(list(embeddings.sentences))
    model = PublishedModel(config, embeddings.vocabulary(labels, settings), prior)
    model.network.initialize(embeddings.vectors, embeddings.idf)

    token_ids = torch.from_numpy(
        model.vectorizer.transform_words(sentences, list(channels.values()))
    )
    row_of = {text: row for row, text in enumerate(embeddings.sentences)}
    groups = torch.from_numpy(duplicate_groups(list(row_of), train))
    examples = [PairExamples(token_ids, groups, _as_rows(part, row_of)) for part in (train, dev)]
    # A finished training can be taken further with more epochs or patience.
    identity = replace(settings, epochs=0, patience=0, vector_workers=0)
    data = token_ids, embeddings.vectors, *(part.pairs for part in examples)
    digests = [sha256(part.numpy().tobytes()).hexdigest() for part in data]
    checkpoint = checkpoints.path("network", [identity, *digests])

    curve = PairTrainer(model.to(device).network, settings, checkpoint, *examples).run()
    config.classifying_threshold = best_epoch(curve).threshold
    if model.eval().can_rank:
        _fit_score_weights(model, train, dev)
    return model, curve


def _fit_score_weights(model: PublishedModel, train: pd.DataFrame, dev: pd.DataFrame) -> None:
    """Fit the job's score and its threshold on candidates mined from dev.

    The non-duplicates in a file of pairs were picked for looking alike, so a network learns that
    shared words prove little. Among the candidates of a search they prove much more.
    """
    dev = dev.sample(min(len(dev), MAX_MINED_PAIRS), random_state=0)
    texts = pd.concat([dev["one"], dev["other"]]).drop_duplicates().sample(frac=1, random_state=0)
    records = model.encode(list(map(Text, texts)), model.prior)
    vectors, known = torch.from_numpy(model.vectors(records)), pd.concat([train, dev])
    mined = mine_hard_negatives(list(texts), vectors, known, MINED_CANDIDATES, MAX_MINED_QUERIES)
    pairs = np.column_stack([np.indices(mined.nearest.shape)[0].ravel(), mined.nearest.ravel()])
    features, labels = model.pair_features(*records[pairs.T]), mined.labels(pairs)
    config = model.config
    positive = [(0, None)] * features.shape[1]
    weights = fit_logistic(features, labels, np.array([1.0, 0, 0, 0]), bounds=positive)
    if weights[:-1].any():  # or else every pair would score the same
        network, words, cosine, bias = weights.round(4).tolist()
        config.reranking = ScoreWeights(network, words, bias, cosine)
    scores = config.reranking.score(features).reshape(mined.nearest.shape)
    config.threshold = forum_threshold(scores, labels.reshape(scores.shape))


def forum_threshold(scores: np.ndarray, labels: np.ndarray) -> float:
    """A threshold for whole forums, from scores and labels by question and candidate.

    A third or more of a file's pairs are duplicates, and few of a forum's questions are. The
    threshold with the best F1 on the file would fill a forum's queue with wrong pairs. So it is
    raised until few questions get a wrong pair, which does not depend on the share of duplicates.
    """
    best_wrong = np.where(labels, 0, scores).max(axis=1)
    rarely_passed = math.floor(1000 * np.quantile(best_wrong, 1 - FALSE_POSITIVE_RATE) + 1) / 1000
    return min(max(metrics.best_f1_threshold(scores.ravel(), labels.ravel()), rarely_passed), 0.999)


def _as_rows(pairs: pd.DataFrame, row_of: dict[str, int]) -> torch.Tensor:
    rows = pairs[["one", "other", "is_duplicate"]].itertuples(index=False)
    return torch.tensor([(row_of[a], row_of[b], int(y)) for a, b, y in rows])


class PairTrainer(Trainer[tuple[torch.Tensor, int]]):
    """Adds validation, decay on a plateau and early stopping. A batch is some rows and a seed."""

    def __init__(
        self,
        network: PairNetwork,
        settings: Settings,
        checkpoint: Path,
        train: PairExamples,
        dev: PairExamples,
    ) -> None:
        self.network, self.settings, self._train, self._dev = network, settings, train, dev
        table, rate = network.embedding.weight, settings.learning_rate
        dense = [p for p in network.parameters() if p.requires_grad and p is not table]
        optimizers: list[torch.optim.Optimizer] = [torch.optim.Adam(dense, rate, fused=True)]
        if table.requires_grad:
            optimizers.append(RowAdam(table, rate))
        autocast = autocast_dtype(table.device)
        super().__init__(
            "Network", network, self._loss, optimizers, self._schedule, checkpoint, autocast
        )
        self.curve: list[Epoch] = []
        self.best_weights: dict[str, torch.Tensor] = {}

    def run(self) -> list[Epoch]:
        """Leave the network as it was after its best epoch."""
        self.fit(self._batches, self.settings.epochs)
        self.network.load_state_dict(self.best_weights, strict=False)
        self.network.eval()
        return self.curve

    def end_epoch(self, epochs: int) -> None:
        loss, seconds = self.progress.mean_loss, self.progress.seconds
        rate = self.optimizers[0].param_groups[0]["lr"]
        self.curve.append(epoch := Epoch(self.epoch, rate, loss, *self._validate(), seconds))
        if best_epoch(self.curve) is epoch:
            # Without the frozen tables, which are large.
            frozen = {name for name, w in self.network.named_parameters() if not w.requires_grad}
            weights = self.network.state_dict().items()
            self.best_weights = {name: w.clone() for name, w in weights if name not in frozen}
        log.info(
            "Epoch %d: loss %.4f; on dev, loss %.4f and accuracy %.2f%%. At most %d min to go.",
            *(self.epoch, loss, epoch.dev_loss, 100 * epoch.dev_accuracy),
            math.ceil(seconds * (epochs - self.epoch) / 60),
        )

    def should_stop(self) -> bool:
        return has_stalled(self.curve, self.settings.patience)

    def state(self) -> dict[str, Any]:
        return super().state() | {"curve": list(map(tuple, self.curve)), "best": self.best_weights}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.curve, self.best_weights = [Epoch(*row) for row in state["curve"]], state["best"]

    def _batches(self, epoch: int) -> list[tuple[torch.Tensor, int]]:
        self.network.train()
        rng = np.random.default_rng([self.settings.seed, epoch])
        order = torch.from_numpy(rng.permutation(len(self._train.pairs)))
        batches = order.split(self.settings.batch_size_for(len(order)))
        return list(zip(batches, rng.integers(2**32, size=len(batches)).tolist(), strict=True))

    def _schedule(self, done: float) -> None:
        if self.settings.as_published or self.settings.decay_after:
            scale_rates(self.optimizers, rate_factor(self.curve, self.settings.decay_after))
        else:
            scale_rates(self.optimizers, warmup_and_decay(done))

    def _loss(self, batch: tuple[torch.Tensor, int]) -> torch.Tensor:
        rows, seed = batch
        torch.manual_seed(seed)  # so that a resumed run draws the same dropout
        one, other, labels = self._train.batch(rows, self.device)
        first, second = self.network(one, other)
        if self.settings.similarity_weight:
            is_same = self._train.are_duplicates(rows, self.device)
            loss = self._retrieval_loss(first, second, labels, is_same)
        else:
            logits = self.network.compare(first, second)
            loss = functional.binary_cross_entropy_with_logits(logits, labels)
        loss = loss + self.network.penalty()
        if not loss.isfinite():
            raise InputError("The loss is no longer finite. Lower train.learning_rate.")
        return loss

    def _retrieval_loss(
        self, first: EncodedBatch, second: EncodedBatch, labels: torch.Tensor, is_same: torch.Tensor
    ) -> torch.Tensor:
        """The pairs' cross-entropy, with in-batch negatives for the tower and for the head.

        Labelled pairs all look alike, so without these the head could score unrelated ones high.
        """
        texts = EncodedBatch(*map(torch.cat, zip(first, second, strict=True)))
        vectors = self.network.vectors(texts.features)
        cosines, count = (vectors @ vectors.T).float(), len(labels)
        rows = torch.arange(count, device=self.device)
        queries = rows[: count // PAIRS_PER_HARD_NEGATIVE]
        is_known = is_same[queries] | is_same[queries + count]
        nearest = cosines[queries].masked_fill(is_known, -2).argmax(1)
        logits, mined = self.network.compare(
            texts.take(torch.cat([rows, queries])), texts.take(torch.cat([rows + count, nearest]))
        ).split([count, len(queries)])
        # If the whole batch is one question's duplicates, it has no negative.
        mined_loss = (functional.softplus(mined) * ~is_known.all(1)).sum() / max(len(queries), 1)
        return (
            functional.binary_cross_entropy_with_logits(logits, labels)
            + HARD_NEGATIVE_WEIGHT * mined_loss
            + self.settings.similarity_weight * in_batch_negatives_loss(cosines, is_same, labels)
        )

    @torch.no_grad()
    def _validate(self) -> tuple[float, float, float]:
        """The loss on dev, the accuracy, and the threshold that gives it."""
        self.network.eval()
        logits = []
        for rows in torch.arange(len(self._dev.pairs)).split(EVAL_BATCH_SIZE):
            one, other, _ = self._dev.batch(rows, self.device)
            logits.append(self.network.compare(*self.network(one, other)))
        scores = torch.cat(logits).sigmoid().cpu().numpy()
        labels, threshold = self._dev.pairs[:, 2].numpy() > 0, 0.5
        if not self.settings.as_published:
            threshold = metrics.best_accuracy_threshold(scores, labels)
        accuracy = metrics.accuracy(scores, labels, threshold)
        return metrics.log_loss(scores, labels), accuracy, threshold


def best_epoch(curve: Sequence[Epoch]) -> Epoch:
    return max(curve, key=lambda epoch: (epoch.dev_accuracy, -epoch.dev_loss))


def has_stalled(curve: Sequence[Epoch], patience: int) -> bool:
    """Whether that many epochs in a row have brought no better accuracy."""
    accuracies = [epoch.dev_accuracy for epoch in curve]
    return len(curve) > patience and max(accuracies[-patience:]) <= max(accuracies[:-patience])


def rate_factor(curve: Sequence[Epoch], decay_after: int | None) -> float:
    """Return the learning rate's factor, which falls when a checked epoch brings no better loss."""
    losses = [epoch.dev_loss for epoch in curve]
    checked = range(decay_after - 1, len(losses), decay_after) if decay_after else ()
    return DECAY ** sum(losses[n] >= min(losses[:n]) for n in checked if n)


def write_curve(curve: Sequence[Epoch], path: Path) -> None:
    with writing(path) as stream:
        rows = ([f"{value:.6g}" for value in epoch] for epoch in curve)
        csv.writer(stream).writerows([Epoch._fields, *rows])
