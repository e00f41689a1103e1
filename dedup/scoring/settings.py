"""The settings and learned weights behind a store's scores. Reading them imports no torch."""

import json
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from xxhash import xxh3_128_hexdigest

from dedup.config import Config
from dedup.models.info import DEFAULT_MODEL, Adaptation
from dedup.records import Verdicts
from dedup.store import features
from dedup.store.features import PairFeatures
from dedup.store.metadata import Metadata

NO_RERANKER = "none"
# The settings, by section, that decide a pair's score besides the models.
SCORING_KEYS: dict[str, Any] = {
    "match": {"candidates", "search", "shortcuts", "rerank"},
    "policy": {"within_category", "max_age_gap_days"},
    "learn": {"auto"},
}


def scoring_settings(config: Config) -> dict[str, Any]:
    return config.model_dump(mode="json", include=SCORING_KEYS)


def with_remembered_models(config: Config, stored: Metadata) -> Config:
    """The config, with the store's model, reranker and reranker's date where it names none."""
    match = config.match
    chosen: dict[str, Any] = {"model": match.model or stored.model or DEFAULT_MODEL}
    if match.reranker is None and stored.reranker:
        since = match.rerank_since or stored.reranker["since"]
        chosen |= {"reranker": stored.reranker["name"], "rerank_since": since}
    elif (match.reranker or NO_RERANKER).lower() == NO_RERANKER:
        chosen |= {"reranker": None, "rerank_since": None}
    return config.model_copy(update={"match": match.model_validate(dict(match) | chosen)})


def as_last_run(config: Config, stored: Metadata, model: str | None = None) -> Config:
    """The settings of the store's last run, but for those that the config gives.

    `similar` and `evaluate` score with these, so that they agree with the stored pairs.
    """
    sections = {}
    for name, recorded in stored.inputs.get("pairs", {}).get("settings", {}).items():
        section = getattr(config, name)
        unset = {key: recorded[key] for key in recorded.keys() - section.model_fields_set}
        sections[name] = section.model_copy(update=unset)
    models = {"model": model, "reranker": None, "rerank_since": None}
    sections["match"] = sections.get("match", config.match).model_copy(update=models)
    return with_remembered_models(config.model_copy(update=sections), stored)


def reviewed_features(db: sa.Connection, reviewed: Verdicts) -> list[PairFeatures]:
    ends = {end for link in reviewed for end in link}
    return [row for row in features.load(db, ends) if row.link in reviewed]


def verdicts_digest(rows: Iterable[PairFeatures], reviewed: Verdicts) -> str:
    verdicts = sorted((*row.link, reviewed[row.link]) for row in rows)
    return xxh3_128_hexdigest(json.dumps(verdicts).encode())


def learned_weights(
    db: sa.Connection, config: Config, stored: Metadata, fingerprint: str, reviewed: Verdicts
) -> Adaptation | None:
    """What [learn] auto has fitted for this model, as long as every verdict behind it stands."""
    learned = stored.learned
    if not (config.learn.auto and learned and learned["adaptation"]):
        return None
    fitted = (row for row in reviewed_features(db, reviewed) if row.is_fitted)
    holds = (learned["model"], learned["verdicts"]) == (
        fingerprint,
        verdicts_digest(fitted, reviewed),
    )
    return Adaptation(**learned["adaptation"]) if holds else None
