"""The transformer and the budget that suit a forum's language, its size and this machine."""

import math
import os
import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from typing import NamedTuple

from dedup.errors import InputError
from dedup.models import hub
from dedup.models.info import DEFAULT_MODEL, PRIOR, SHIPPED
from dedup.records import Text
from dedup.text.tfidf import MAX_FOREIGN_SHARE, CorpusStats, foreign_share

RERANKER = "granite"
MULTILINGUAL = "paraphrase-multilingual-MiniLM-L12-v2"
EXTRA_MODULES = "sentence_transformers", "onnxruntime"
POSTS_A_SECOND, TITLES_A_SECOND = 14, 70  # that the reranker reads on one core
MAX_CORES = 4  # more are not counted on, as the forum may share the machine
BUDGETS = {"15m": 900, "30m": 1800, "1h": 3600, "2h": 7200}
NIGHTS_WANTED = 7  # the shortest budget is chosen that reads the whole forum in this many runs


class Suggestion(NamedTuple):
    model: str
    reranker: str | None
    budget: str | None
    reason: str

    @property
    def settings(self) -> dict[str, str]:
        """The keys of [match] that differ from the defaults."""
        if self.reranker and self.budget:
            return {"reranker": self.reranker, "budget": self.budget}
        return {"model": self.model}


def find_gpu() -> bool:
    """Tell whether a run would use a GPU. torch is slow to load, so it is asked only if need be."""
    if not shutil.which("nvidia-smi"):
        return False
    from dedup.models.device import choose_device

    return choose_device("auto").type == "cuda"


def suggest(sample: Sequence[Text], questions: int, *, has_gpu: bool) -> Suggestion:
    english = CorpusStats.from_bytes((SHIPPED / DEFAULT_MODEL / PRIOR).read_bytes())
    if (share := foreign_share(sample, english)) > MAX_FOREIGN_SHARE:
        reason = (
            f"About {share:.0%} of the posts are not in English, the only language that the "
            f"default model reads. {MULTILINGUAL} reads about 50."
        )
        return Suggestion(MULTILINGUAL, None, None, reason)

    reason = f"The reranker {RERANKER} finds more repeats. It reads the newest questions first,"
    if has_gpu:
        budget = next(iter(BUDGETS))
        return Suggestion(DEFAULT_MODEL, RERANKER, budget, f"{reason} on the GPU, {budget} a run.")
    bodies = sum(bool(text.body) for text in sample) / max(len(sample), 1)
    seconds = questions * (bodies / POSTS_A_SECOND + (1 - bodies) / TITLES_A_SECOND)
    seconds /= min(os.cpu_count() or 1, MAX_CORES)
    enough = (name for name, limit in BUDGETS.items() if seconds <= NIGHTS_WANTED * limit)
    budget = next(enough, list(BUDGETS)[-1])
    runs = math.ceil(seconds / BUDGETS[budget])
    needed = f"about {runs:,} runs" if runs > 1 else "one run"
    reason += f" for at most {budget} a run, and should need {needed} for this forum."
    return Suggestion(DEFAULT_MODEL, RERANKER, budget, reason)


def obstacle(suggestion: Suggestion) -> str | None:
    """Download the suggested transformer. Returns why a run could not use it, if it could not."""
    if not all(map(find_spec, EXTRA_MODULES)):
        return "In dedup's folder, run: pip install '.[transformers]'"
    name = suggestion.reranker or suggestion.model
    try:
        hub.fetch(name)
    except (InputError, OSError):
        return f"{name} cannot be downloaded now. docs/transformers.md says how to copy it here."
    return None
