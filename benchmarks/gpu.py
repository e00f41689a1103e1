"""Time titles from text to scored pairs on a GPU, beside sentence-transformers with exact search.

It needs no database and no FAISS. titles.py writes its input. By default the peer has the shape of
all-MiniLM-L6-v2 and random weights, which take the same time and need no download.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from hashlib import blake2b
from importlib.util import find_spec
from tempfile import TemporaryDirectory

import numpy as np
import torch
from common import print_row, read_titles
from random_minilm import save_random_minilm

from dedup.config import MatchConfig, Policy
from dedup.executors.encoding import encode_batches
from dedup.executors.local import LocalExecutor
from dedup.io.batches import sliced
from dedup.models.bundle import load_model
from dedup.models.features import CANDIDATES
from dedup.records import Entry, Text
from dedup.retrieval.corpus import Corpus
from dedup.scoring.matcher import Matcher
from dedup.text.tfidf import CorpusStats, sample_evenly

CONFIG = MatchConfig()
PEER_BATCH, PEER_BLOCK = 1024, 2048
RANDOM_PEER = "random-minilm"


def ours(titles: list[str], device: str) -> int:
    """The job's own stages, without the store between them. Gives the number of pairs."""
    model, executor = load_model("cnn", device), LocalExecutor()
    texts = [Text(title, "") for title in titles]
    stats, everyone = CorpusStats.fit(sample_evenly(texts)), np.arange(len(texts))
    batches = sliced(everyone, CONFIG.batch_size)
    with model.precompute_tower(len(texts)):
        inputs = (texts[rows[0] : rows[-1] + 1] for rows in batches)
        records = np.concatenate([*encode_batches(executor, model, stats, inputs, len(texts))])

    entries = (
        Entry(str(number), None, blake2b(title.encode(), digest_size=16).hexdigest(), "")
        for number, title in enumerate(titles)
    )
    matcher = Matcher(Corpus.of(entries, records, model, Policy()), stats, {}, CONFIG)
    matcher.build_indexes(everyone)
    matched = executor.map_tensors(matcher.match, batches)
    return sum(int(found.exists.sum()) for _, found in matched)


def peer(titles: list[str], device: str, name: str) -> int:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device=device)
    model = model.half() if device == "cuda" else model
    vectors = model.encode(
        titles, batch_size=PEER_BATCH, normalize_embeddings=True, convert_to_tensor=True
    )
    pairs = 0
    for start in range(0, len(vectors), PEER_BLOCK):
        cosines = vectors[start : start + PEER_BLOCK] @ vectors[: start + PEER_BLOCK].T
        own = cosines[:, start:]
        own.masked_fill_(torch.ones_like(own, dtype=torch.bool).triu(), -torch.inf)
        best = cosines.topk(min(CANDIDATES, cosines.shape[1])).values.cpu()
        pairs += int(best.isfinite().sum())
    return pairs


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("titles", help="a .gz file with a title on each line")
    arguments.add_argument("--questions", type=int, help="use only so many")
    arguments.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    arguments.add_argument("--peer", default=RANDOM_PEER, help='or a hub name, a folder, or ""')
    args = arguments.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("Torch sees no GPU. To try the script without one, add --device cpu.")
    if args.peer and not find_spec("sentence_transformers"):
        raise SystemExit('The peer needs sentence-transformers. Install that, or add --peer "".')
    titles = read_titles(args.titles, args.questions)

    card = torch.cuda.get_device_name() if args.device == "cuda" else "processor"
    print_row(f"{len(titles):,} titles, {card}", "pairs", "seconds")

    def seconds(label: str, work: Callable[[list[str], str], int]) -> float:
        started = time.perf_counter()
        pairs = work(titles, args.device)
        print_row(label, pairs, elapsed := time.perf_counter() - started)
        return elapsed

    our_seconds = seconds("dedup", ours)
    if args.peer:
        with TemporaryDirectory() as folder:
            name = save_random_minilm(folder) if args.peer == RANDOM_PEER else args.peer
            their_seconds = seconds(args.peer, partial(peer, name=name))
        print(f"The peer's time over ours: {their_seconds / our_seconds:.1f}")


if __name__ == "__main__":
    main()
