"""Train a published network on labelled pairs, in a way that can be stopped and taken up again."""

import logging
import math
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from dedup.errors import InputError
from dedup.models.published.network import PairNetwork
from dedup.progress import progress
from dedup.training import metrics
from dedup.training.published.curve import Epoch, best_epoch, has_stalled, next_rate
from dedup.training.published.losses import pair_loss
from dedup.training.published.row_adam import RowAdam
from dedup.training.published.settings import Settings
from dedup.training.workshop import keep, recall

log = logging.getLogger(__name__)

SECONDS_BETWEEN_CHECKPOINTS = 300
PAIRS_AT_ONCE = 512


class Examples(NamedTuple):
    sheet: torch.Tensor  # of the distinct texts
    pairs: torch.Tensor  # two rows of the sheet, then 1 for a duplicate or 0

    def batch(self, rows: torch.Tensor, device: torch.device) -> list[torch.Tensor]:
        one, other, labels = self.pairs[rows].T
        parts = self.sheet[one].long(), self.sheet[other].long(), labels.float()
        return [part.to(device) for part in parts]


@dataclass
class _Position:
    """How far the current epoch has come."""

    batches: int = 0
    total_loss: float = 0
    seconds: float = 0


def half_precision(device: torch.device) -> torch.dtype | None:
    if device.type != "cuda":
        return None
    has_bfloat = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bfloat else torch.float16


class Trainer:
    def __init__(self, network: PairNetwork, settings: Settings, checkpoint: Path) -> None:
        self.network, self.settings, self.checkpoint = network, settings, checkpoint
        self.device = network.rarity.device
        self.half = half_precision(self.device)
        self.scaler = torch.GradScaler(self.device.type, enabled=self.half == torch.float16)
        table, rate = network.embedding.weight, settings.learning_rate
        dense = [p for p in network.parameters() if p.requires_grad and p is not table]
        self.optimisers: list[torch.optim.Optimizer] = [torch.optim.Adam(dense, rate, fused=True)]
        if table.requires_grad:
            self.optimisers.append(RowAdam(table, rate))
        self.parts: list[Any] = [network, self.scaler, *self.optimisers]
        self.curve: list[Epoch] = []
        self.position = _Position()
        self.best: dict[str, torch.Tensor] = {}

    def fit(self, train: Examples, dev: Examples) -> list[Epoch]:
        """Leave the network as it was after its best epoch."""
        self._resume()
        epochs, patience = self.settings.epochs, self.settings.patience
        while len(self.curve) < epochs and not has_stalled(self.curve, patience):
            rate = next_rate(self.curve, self.settings.learning_rate, self.settings.decay_after)
            self._train_epoch(train, rate)
            done, self.position = self.position, _Position()
            number, loss = len(self.curve) + 1, done.total_loss / done.batches
            self.curve.append(epoch := Epoch(number, rate, loss, *self._judge(dev), done.seconds))
            if best_epoch(self.curve) is epoch:
                self.best = self._snapshot()
            self._save()
            log.info(
                "Epoch %d: loss %.4f; on dev, loss %.4f and accuracy %.2f%%. At most %s to go.",
                *(number, loss, epoch.dev_loss, 100 * epoch.dev_accuracy),
                f"{math.ceil(done.seconds * (epochs - number) / 60)} min",
            )
        self.network.load_state_dict(self.best, strict=False)
        self.network.eval()
        return self.curve

    def _train_epoch(self, train: Examples, rate: float) -> None:
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = rate
        rng = np.random.default_rng([self.settings.seed, len(self.curve)])
        order = torch.from_numpy(rng.permutation(len(train.pairs)))
        batches = order.split(self.settings.batch_size)
        seeds = rng.integers(2**32, size=len(batches)).tolist()
        at, saved = self.position, time.monotonic()
        started = saved - at.seconds
        self.network.train()
        with progress(f"Epoch {len(self.curve) + 1}", total=len(batches), unit="batches") as bar:
            bar.update(at.batches)
            for rows, seed in list(zip(batches, seeds, strict=True))[at.batches :]:
                torch.manual_seed(seed)  # so that a resumed run draws the same dropout
                at.total_loss += self._step(*train.batch(rows, self.device))
                at.batches, at.seconds = at.batches + 1, time.monotonic() - started
                bar.set_postfix_str(f"loss {at.total_loss / at.batches:.4f}", refresh=False)
                bar.update()
                if time.monotonic() - saved >= SECONDS_BETWEEN_CHECKPOINTS:
                    self._save()
                    saved = time.monotonic()

    def _step(self, one: torch.Tensor, other: torch.Tensor, labels: torch.Tensor) -> float:
        with torch.autocast(self.device.type, self.half, enabled=self.half is not None):
            loss = pair_loss(self.network, one, other, labels, self.settings.similarity_weight)
        if not math.isfinite(value := loss.item()):
            raise InputError("The loss is no longer finite. Lower train.learning_rate.")
        self.scaler.scale(loss).backward()
        for optimiser in self.optimisers:
            self.scaler.step(optimiser)
            optimiser.zero_grad()
        self.scaler.update()
        return value

    @torch.no_grad()
    def _judge(self, dev: Examples) -> tuple[float, float, float]:
        """The loss, the accuracy, and the threshold that gives it."""
        self.network.eval()
        logits = []
        for rows in torch.arange(len(dev.pairs)).split(PAIRS_AT_ONCE):
            one, other, _ = dev.batch(rows, self.device)
            logits.append(self.network.compare(*self.network(one, other)))
        scores, labels = torch.cat(logits).sigmoid().cpu().numpy(), dev.pairs[:, 2].numpy() > 0
        threshold = 0.5 if self.settings.as_published else metrics.best_threshold(scores, labels)
        accuracy = metrics.accuracy(scores, labels, threshold)
        return metrics.log_loss(scores, labels), accuracy, threshold

    def _snapshot(self) -> dict[str, torch.Tensor]:
        """All but the frozen tables, which are large."""
        frozen = {name for name, w in self.network.named_parameters() if not w.requires_grad}
        return {k: v.clone() for k, v in self.network.state_dict().items() if k not in frozen}

    def _save(self) -> None:
        states = [part.state_dict() for part in self.parts]
        curve = list(map(tuple, self.curve))
        keep((curve, asdict(self.position), self.best, states), self.checkpoint)

    def _resume(self) -> None:
        if saved := recall(self.checkpoint):
            curve, position, self.best, states = saved
            self.curve, self.position = [Epoch(*epoch) for epoch in curve], _Position(**position)
            for part, state in zip(self.parts, states, strict=True):
                part.load_state_dict(state)
            log.info("Resuming after %d epochs and %d batches.", len(curve), self.position.batches)
