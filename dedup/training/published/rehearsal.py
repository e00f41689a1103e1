"""Fit a published model's job score, by running the job's retrieval on the dev questions.

The non-duplicates in a file of pairs were picked for looking alike, so a network learns that
shared words prove little. Among the candidates of a search they prove much more.
"""

import numpy as np
import pandas as pd
import torch

from dedup.clusters import connected
from dedup.models.published.model import PublishedModel, Reranking
from dedup.probability import fit_evidence
from dedup.records import Text
from dedup.training import metrics

MOST_PAIRS, MOST_QUERIES = 10_000, 5_000
CANDIDATES = 4


def rehearse(model: PublishedModel, train: pd.DataFrame, dev: pd.DataFrame) -> None:
    """Set the weights of the job's score, and the threshold with the best F1."""
    dev = dev.sample(min(len(dev), MOST_PAIRS), random_state=0)
    texts = pd.concat([dev["one"], dev["other"]]).drop_duplicates().sample(frac=1, random_state=0)
    duplicates = pd.concat([train, dev]).query("is_duplicate")
    original = connected(zip(duplicates["one"], duplicates["other"], strict=True))
    meaning = pd.factorize(texts.map(lambda text: original.get(text, text)))[0]

    records = model.encode(list(map(Text, texts)), model.prior)
    asked, found = _candidates(torch.from_numpy(model.vectors(records)))
    evidence, labels = (
        model.evidence(records[asked], records[found]),
        meaning[asked] == meaning[found],
    )
    blueprint = model.blueprint
    weights = fit_evidence(evidence, labels, np.array(blueprint.reranking))
    if weights[:-1].any():  # or else every pair would score the same
        blueprint.reranking = Reranking(*weights.round(4).tolist())
    blueprint.threshold = metrics.best_f1_threshold(blueprint.reranking.score(evidence), labels)


def _candidates(vectors: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    count, queries = min(CANDIDATES, len(vectors) - 1), torch.arange(len(vectors))[:MOST_QUERIES]
    nearest = [
        (vectors[rows] @ vectors.T).scatter_(1, rows[:, None], -2).topk(count).indices
        for rows in queries.split(512)
    ]
    return queries.repeat_interleave(count).numpy(), torch.cat(nearest).flatten().numpy()
