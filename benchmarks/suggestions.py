"""Score suggestions against the topics to which a forum's helpers pointed, or refit the weights.

Every second question that has a pointer is scored, and its replies, which give the answer away, are
hidden from the run. Other flags go to `dedup run`.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import data_file, dedup, parser, print_header, print_row

from dedup.config import Config
from dedup.models.bundle import load_ranker, load_reranker
from dedup.scoring import suggestion_weights
from dedup.scoring.settings import as_last_run
from dedup.scoring.stored import StoredForum, load_index
from dedup.scoring.suggestion_weights import FEATURES, Example, fit, mean_reciprocal_rank
from dedup.store import open_store
from dedup.store.cache import Cache

TRAINING = "gbadev", "urho3d", "redash"
RERANKED = ("redash",)  # few weights read the reranker, so the smallest forum is enough
RERANKER_FEATURES = np.array([name.startswith(("reranked_", "replaced_")) for name in FEATURES])


def run(data: Path, forum: str, replies: Path, store: Path, *flags: str) -> None:
    questions = data_file(data, f"threads/{forum}/questions.csv.gz")
    dedup("run", questions, "--replies", replies, "--store", store, *flags)


def measure(data: Path, forum: str, folder: Path, flags: list[str]) -> list[float]:
    pointers = pd.read_csv(data_file(data, f"threads/{forum}/pointers.csv"))
    scored = np.unique(pointers["question_id"])[1::2]
    replies = pd.read_csv(data_file(data, f"threads/{forum}/replies.csv.gz"), keep_default_na=False)
    replies[~replies["question_id"].isin(scored)].to_csv(folder / "replies.csv", index=False)
    run(data, forum, folder / "replies.csv", store := folder / f"{forum}-hidden.db", *flags)
    dedup("suggest", folder / "suggestions.csv", "--store", store)

    found = pd.read_csv(folder / "suggestions.csv", usecols=["question_id", "original_id"])
    found["rank"] = found.groupby("question_id").cumcount() + 1
    ranks = found.merge(pointers).groupby("question_id")["rank"].min().reindex(scored)
    return [len(scored), float((ranks <= 1).mean()), float((ranks <= 3).mean())]


def examples_in(store_file: Path) -> list[Example]:
    """One for each question with a pointer. Where a reranker ran, one more without its features."""
    with open_store(str(store_file)) as store:
        config, cache = as_last_run(Config(), store.load_metadata()), Cache(store, None)
        model, name = load_ranker("cnn", "cpu"), config.match.reranker
        forum = StoredForum(store, cache, config, model, load_index(store, cache, save=False))
        suggester = forum.suggester(forum.reranking(load_reranker(name, model)) if name else None)
        pointed, topics = suggester.threads.pointed, suggester.threads.pointers.topics
        targets = set(zip(pointed.tolist(), topics.tolist(), strict=True))
        examples = [one.labelled(targets) for one in suggester.all_shortlists(np.unique(pointed))]
    plain = [Example(features * ~RERANKER_FEATURES, is_target) for features, is_target in examples]
    return examples + plain if name else examples


def rebuild(data: Path, folder: Path) -> None:
    examples = {}
    for forum in TRAINING:
        replies, store = data / f"threads/{forum}/replies.csv.gz", folder / f"{forum}.db"
        run(data, forum, replies, store, "--reranker", "granite" if forum in RERANKED else "none")
        examples[forum] = examples_in(store)
    fit_and_save(examples)


def fit_and_save(examples: dict[str, list[Example]]) -> None:
    print_header("held out", "examples", "mean reciprocal rank")
    for forum, held_out in examples.items():
        rest = [one for other in examples if other != forum for one in examples[other]]
        print_row(forum, len(held_out), mean_reciprocal_rank(fit(rest, {}), held_out))
    weights = fit([one for some in examples.values() for one in some], {})
    suggestion_weights.SHIPPED_WEIGHTS.write_text(json.dumps(weights, indent=2) + "\n")


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--forums", nargs="+", default=["osm"], help="[default: osm]")
    arguments.add_argument("--rebuild", action="store_true", help="refit the shipped weights")
    arguments.add_argument("--stores", type=Path, help="a folder in which to keep the stores")
    given, run_flags = arguments.parse_known_args()
    with tempfile.TemporaryDirectory() as temporary:
        kept = given.stores or Path(temporary)
        if given.rebuild:
            rebuild(given.data, kept)
        else:
            print_header("forum", "questions", "hit@1", "hit@3")
            for chosen in given.forums:
                print_row(chosen, *measure(given.data, chosen, kept, run_flags))
