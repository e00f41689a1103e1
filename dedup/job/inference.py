"""The stages that need the model, in order. Importing this imports torch."""

from collections.abc import Callable
from functools import partial

from dedup.config import Config
from dedup.executors import Executor
from dedup.job.encode import encode
from dedup.job.idle import Inference
from dedup.job.ingest import load_index
from dedup.job.learn import check_learning, learn, prepare_learning
from dedup.job.match import match
from dedup.job.rerank import apply_reranking, choose_reranking
from dedup.models.bundle import load_ranker
from dedup.models.info import ModelInfo
from dedup.store import Store
from dedup.store.cache import Cache
from dedup.store.metadata import Metadata
from dedup.store.verdicts import VerdictLog


class InferenceStages:
    def __init__(self, model_name: str, config: Config, previous: Metadata) -> None:
        check_learning(config)
        self._config, self._previous = config, previous
        self._model = load_ranker(model_name, config.device)
        self._reranking = choose_reranking(config.match, previous, self._model)
        self.model_info = ModelInfo.of(self._model)

    def run(
        self,
        store: Store,
        cache: Cache,
        executor: Executor,
        verdict_log: VerdictLog,
        *,
        forum_size: int,
        threshold: float | None,
        full: bool,
        lap: Callable[[str], object],
    ) -> Inference:
        """`lap` is called with each stage's name when it ends."""
        config, previous = self._config, self._previous
        model, reranking = self._model, self._reranking
        index = load_index(store, cache, save=True)
        given = store, cache, executor, index, model
        apply_reranking(store, reranking, previous)
        encoded = encode(*given, config.match, previous, forum_size=forum_size, full=full)
        lap("encode")

        verdicts, reviewed = verdict_log.in_force(), verdict_log.reviewed()
        match_with = partial(match, *given, encoded.stats, reranking, config, verdicts)
        weights = prepare_learning(store, index, model, reviewed) if config.learn.auto else None
        pairs_scored, learning = match_with(weights), None
        lap("match")

        if weights:
            cutoff = threshold or model.threshold
            learning, better = learn(store, index, model, weights, reviewed, cutoff)
            pairs_scored += match_with(better) if better else 0
            lap("learn")
        return Inference(
            model=self.model_info,
            learning=learning,
            texts=encoded.texts,
            pairs_scored=pairs_scored,
            arithmetic=encoded.precision,
            warnings=encoded.warnings,
        )
