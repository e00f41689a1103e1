"""The one training loop, with its optimizers and learning-rate schedules."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self, TypeVar

import torch
from torch import nn
from torch.optim import AdamW, Optimizer, SparseAdam

from dedup.io.batches import progress
from dedup.training.checkpoints import load_checkpoint, save_checkpoint

log = logging.getLogger(__name__)

SECONDS_BETWEEN_CHECKPOINTS = 300
WARMUP_SHARE = 0.02
BETA2, EPSILON = 0.999, 1e-8  # Adam's defaults

Batch = TypeVar("Batch")
Schedule = Callable[[float], None]  # sets the learning rates, given the share of training done


class LearningRates(NamedTuple):
    network: float
    embeddings: float


@dataclass
class EpochProgress:
    batches: int = 0
    total_loss: float = 0
    seconds: float = 0

    @property
    def mean_loss(self) -> float:
        return self.total_loss / self.batches


class Trainer(Generic[Batch]):
    """Minimizes `loss` over batches. Given a `checkpoint`, it resumes from there, even mid-epoch.

    To validate or stop early, a subclass overrides `end_epoch`, `should_stop` and the state.
    """

    def __init__(
        self,
        name: str,
        module: nn.Module,
        loss: Callable[[Batch], torch.Tensor],
        optimizers: Sequence[Optimizer],
        schedule: Schedule,
        checkpoint: Path | None = None,
        autocast: torch.dtype | None = None,
    ) -> None:
        self.name, self.module, self.loss = name, module, loss
        self.optimizers, self.schedule = optimizers, schedule
        self.checkpoint, self.autocast = checkpoint, autocast
        self.device = next(module.parameters()).device
        self.scaler = torch.GradScaler(self.device.type, enabled=autocast == torch.float16)
        self.epoch, self.progress = 0, EpochProgress()  # the number finished, and the current one

    @classmethod
    def for_tower(
        cls,
        name: str,
        module: nn.Module,
        loss: Callable[[Batch], torch.Tensor],
        rates: LearningRates,
        checkpoint: Path | None = None,
    ) -> Self:
        """Build a trainer with AdamW, sparse updates for embeddings, warmup and linear decay."""
        tables = [part.weight for part in module.modules() if isinstance(part, nn.Embedding)]
        dense = [weight for weight in module.parameters() if all(weight is not t for t in tables)]
        optimizers: list[Optimizer] = [
            AdamW(dense, rates.network, betas=(0.9, 0.99), weight_decay=0.02, fused=True)
        ]
        if tables:
            optimizers.append(SparseAdam(tables, rates.embeddings, betas=(0.8, 0.99)))

        def schedule(done: float) -> None:
            scale_rates(optimizers, warmup_and_decay(done))

        return cls(name, module, loss, optimizers, schedule, checkpoint)

    def fit(self, batches_of_epoch: Callable[[int], Sequence[Batch]], epochs: int = 1) -> None:
        """Train for some epochs.

        To resume exactly, an epoch's batches must depend only on its number.
        """
        if self.checkpoint and (saved := load_checkpoint(self.checkpoint)):
            self.load_state(saved)
            log.info("Resuming after %d epochs and %d batches.", self.epoch, self.progress.batches)
        while self.epoch < epochs and not self.should_stop():
            self._train_epoch(batches_of_epoch(self.epoch), epochs)
            self.epoch += 1
            self.end_epoch(epochs)
            self.progress = EpochProgress()
            self._save()

    def end_epoch(self, epochs: int) -> None:
        if epochs > 1:
            loss = self.progress.mean_loss
            log.info("%s, epoch %d of %d: loss %.4f", self.name, self.epoch, epochs, loss)

    def should_stop(self) -> bool:
        return False

    def state(self) -> dict[str, Any]:
        parts = [part.state_dict() for part in self._stateful_parts()]
        return {"epoch": self.epoch, "progress": asdict(self.progress), "parts": parts}

    def load_state(self, state: dict[str, Any]) -> None:
        self.epoch, self.progress = state["epoch"], EpochProgress(**state["progress"])
        for part, saved in zip(self._stateful_parts(), state["parts"], strict=True):
            part.load_state_dict(saved)

    def _train_epoch(self, batches: Sequence[Batch], epochs: int) -> None:
        current, last_saved = self.progress, time.monotonic()
        started = last_saved - current.seconds
        label = f"{self.name}, epoch {self.epoch + 1}" if epochs > 1 else self.name
        with progress(label, total=len(batches), unit="batches") as bar:
            bar.update(current.batches)
            for batch in batches[current.batches :]:
                self.schedule((self.epoch + (current.batches + 0.5) / len(batches)) / epochs)
                current.total_loss += self._step(batch)
                current.batches, current.seconds = current.batches + 1, time.monotonic() - started
                bar.set_postfix_str(f"loss {current.mean_loss:.4f}", refresh=False)
                bar.update()
                if time.monotonic() - last_saved >= SECONDS_BETWEEN_CHECKPOINTS:
                    self._save()
                    last_saved = time.monotonic()

    def _step(self, batch: Batch) -> float:
        with torch.autocast(self.device.type, self.autocast, enabled=self.autocast is not None):
            loss = self.loss(batch)
        self.scaler.scale(loss).backward()
        for optimizer in self.optimizers:
            self.scaler.step(optimizer)
            optimizer.zero_grad()
        self.scaler.update()
        return loss.item()

    def _stateful_parts(self) -> list[Any]:
        return [self.module, self.scaler, *self.optimizers]

    def _save(self) -> None:
        if self.checkpoint:
            save_checkpoint(self.state(), self.checkpoint)


def warmup_and_decay(done: float) -> float:
    """The factor on a learning rate, given the share of training done."""
    return min(done / WARMUP_SHARE, 1, 1.5 * (1 - done))


def scale_rates(optimizers: Sequence[Optimizer], factor: float) -> None:
    """Set each learning rate to a multiple of its initial value."""
    for optimizer in optimizers:
        optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * factor


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    """The type for mixed-precision training, if the device gains by it."""
    if device.type != "cuda":
        # An older torch does not tell what the processor has.
        features: Any = getattr(torch.cpu, "get_capabilities", dict)()
        return torch.bfloat16 if features.get("avx512_bf16") else None
    has_bfloat = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bfloat else torch.float16


class RowAdam(Optimizer):
    """Moves each word as far as plain Adam would, while touching only the batch's rows.

    Plain Adam, which the papers use, goes on moving a word after its batch, and decays its second
    moment in between. torch's SparseAdam does neither, so a rare word learns a tenth as
    fast. Here the decay is caught up on, and momentum's whole effect is applied at once.
    """

    def __init__(self, table: torch.Tensor, rate: float) -> None:
        super().__init__([table], {"lr": rate, "steps": 0})
        self.state[table] = {
            "squares": torch.zeros_like(table),
            "last_seen": table.new_zeros(len(table), 1),
        }

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        (table,) = group["params"]
        group["steps"] = now = group["steps"] + 1
        if table.grad is None:
            return
        sparse, state = table.grad.coalesce(), self.state[table]
        rows, gradients = sparse.indices()[0], sparse.values()
        squares = state["squares"].index_select(0, rows) * BETA2 ** (now - state["last_seen"][rows])
        squares.addcmul_(gradients, gradients, value=1 - BETA2)
        state["squares"].index_copy_(0, rows, squares)
        state["last_seen"][rows] = now
        sizes = squares.div_(1 - BETA2**now).sqrt_().add_(EPSILON)
        table.index_add_(0, rows, gradients / sizes, alpha=-group["lr"])
