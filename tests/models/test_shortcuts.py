"""Each way of going faster gives the answers of the plain way."""

import gzip
import os
import re
import subprocess
import sys
from zlib import crc32

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dedup.errors import DedupError
from dedup.executors import encoding, local
from dedup.executors.local import LocalExecutor
from dedup.models import encoder
from dedup.models.bundle import load_model
from dedup.models.distilled import DistilledModel
from dedup.models.tokens import CHARACTERS_PER_TOKEN, PackedTokens
from dedup.text import boilerplate, tfidf, word_cache
from tests.models.test_model import STATS, TEXTS, all_scores
from tests.support import EXAMPLE_CLUSTERS, ROOT, Forum, configure, refusal
from tests.toy_forum import toy_forum

SCRAPS = [" ", " ", "\n", "\x1f", "\xa0", "\u0301", ". ", ":", "_", "C++", "1.2", "Σ", "猫", "🙂"]
SCRAPS += ["Hi", "hello all,", "Thanks", "any help is appreciated", "Cheers", "unbaked", "[SEP]"]
SCRAPS += ["\0", " \0 "]
POSTS = st.lists(st.sampled_from(SCRAPS) | st.characters(codec="utf-8")).map("".join)


@pytest.fixture
def model():
    return load_model("cnn", "cpu")


def test_tables_for_every_word_change_no_score(model):
    plain = all_scores(model)
    with model.precompute_tower(10**6):
        assert model.encoder.tower.is_precomputed
        np.testing.assert_allclose(all_scores(model), plain, atol=1e-3)
    assert not model.encoder.tower.is_precomputed


@pytest.fixture(scope="module")
def tokenizer():
    return load_model("cnn", "cpu").encoder.tokenizer


@given(texts=st.lists(POSTS, max_size=4), limit=st.integers(1, 12))
def test_tokenising_each_word_once_changes_no_token(tokenizer, texts, limit):
    tokens, unknown = PackedTokens.of(texts, tokenizer, limit), tokenizer.token_to_id("[UNK]")
    for text, ids in zip(texts, tokens.ids.split(tokens.lengths.tolist() or [0]), strict=False):
        plain = tokenizer.encode(text[: limit * CHARACTERS_PER_TOKEN], add_special_tokens=False)
        assert ids.tolist() == [token for token in plain.ids[:limit] if token != unknown]
    assert len(tokens.lengths) == len(texts)


@given(POSTS)
def test_quick_ways_with_text_match_the_plain_patterns(post):
    phrases = re.split(r"(?<=[.!?:]) |\n", boilerplate.COURTESY.sub("", post))
    assert boilerplate._phrases(post) == list(filter(None, phrases))
    assert boilerplate._key(post) == crc32(" ".join(re.findall(r"\w+", post.casefold())).encode())
    assert tfidf.terms(post) == list(map(tfidf._term, tfidf.WORD.findall(post.lower())))


@given(st.lists(POSTS, max_size=4))
def test_a_batch_has_the_terms_of_its_texts(posts):
    rows, hashes = tfidf.split_keys(tfidf.term_keys(posts))
    found = [hashes[rows == row].tolist() for row in range(len(posts))]
    assert found == list(map(tfidf.terms, posts))


def test_a_full_word_cache_starts_again(monkeypatch):
    monkeypatch.setattr(word_cache, "MAX_WORDS", 3)
    cache, words = word_cache.WordCache(lambda word: [len(word)]), ["a" * n for n in range(40)]
    assert cache.convert(" ".join(words * 2)) == list(range(1, 40)) * 2
    assert len(cache) <= 3


def test_the_maximum_is_the_same_in_training_and_in_use():
    tokens = PackedTokens(torch.arange(3), torch.tensor([2, 0, 1]))
    values = torch.tensor([[-1.0, 2], [-3, 4], [5, -6]])
    assert tokens.max_per_text(values).tolist() == [[-1, 4], [0, 0], [5, -6]]
    assert tokens.max_per_text(values.requires_grad_()).tolist() == [[-1, 4], [0, 0], [5, -6]]


def test_threads_and_processes_give_the_pairs_of_one(new_database, monkeypatch):
    alone, shared = (toy_forum(new_database("sqlite"), 300, with_bodies=True)[0] for _ in "12")
    alone.run()
    configure("match.batch_size = 32")
    monkeypatch.setattr(local, "MIN_BYTES_FOR_PROCESSES", 0)
    cores = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        shared.run()
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(cores)
    assert shared.pairs() == pytest.approx(alone.pairs(), abs=2e-3)


@pytest.mark.parametrize(
    ("count", "max_size", "sizes"),
    [
        (0, 8, []),
        (8, 8, [8]),
        (3, 1, [1, 1, 1]),
        (10, 8, [3, 3, 2, 2]),
        (32, 8, [8] * 4),
        (33, 8, [5] + [4] * 7),
    ],
)
def test_each_thread_gets_an_equal_share_of_the_texts(count, max_size, sizes):
    batches = encoding.balanced_batches(np.arange(count), max_size)
    assert [len(batch) for batch in batches] == sizes
    assert [row for batch in batches for row in batch] == list(range(count))


def test_texts_tokenized_in_other_processes_get_the_same_records(monkeypatch):
    model, batches = load_model("cnn", "cpu"), [TEXTS, TEXTS[::-1]]
    expected = np.concatenate([model.encode(batch, STATS) for batch in batches])
    monkeypatch.setattr(encoding, "_is_host_bound", lambda *_: True)
    monkeypatch.setattr(local, "MIN_BYTES_FOR_PROCESSES", 0)
    monkeypatch.setattr(encoder, "fill_lexical", None)  # so this process cannot do that part
    cramp(monkeypatch, "encode_preprocessed", 3)
    found = encoding.encode_batches(LocalExecutor(), model, STATS, batches, len(expected))
    records = np.concatenate([*found])
    np.testing.assert_array_equal(records["terms"], expected["terms"])
    np.testing.assert_allclose(model.vectors(records), model.vectors(expected), atol=2e-3)


def test_a_worker_process_that_dies_ends_the_run_with_advice():
    with pytest.raises(DedupError, match="Run again"):
        list(LocalExecutor().map_python(os._exit, [1], local.MIN_BYTES_FOR_PROCESSES))


def cramp(monkeypatch, method, room):
    """As on a GPU that has room for so many questions."""
    roomy = getattr(DistilledModel, method)

    def cramped(model, batch, *others, **named):
        if len(getattr(batch, "questions", batch)) > room:
            raise torch.OutOfMemoryError
        return roomy(model, batch, *others, **named)

    monkeypatch.setattr(DistilledModel, method, cramped)


def test_batches_shrink_when_memory_runs_out(lite, new_database, monkeypatch):
    lite.run()
    cramp(monkeypatch, "encode", 3)
    cramp(monkeypatch, "predict_lists", 4)
    cramped = Forum(new_database("sqlite"))
    cramped.run()
    assert cramped.pairs() == pytest.approx(lite.pairs(), abs=2e-3)


def test_no_memory_at_all(lite, monkeypatch):
    cramp(monkeypatch, "encode", 0)
    assert "--device cpu" in refusal("run", lite.url, status=1)


def test_the_gpu_benchmark_needs_no_database_library():
    with gzip.open("titles.gz", "wt") as file:
        file.writelines(f"{title}\n" for title, _ in TEXTS[:5])
    absent = ["sqlalchemy", "nltk", "gensim", "pandas", "loky", "selectolax"]
    device = "cpu"
    if torch.cuda.is_available():  # where torch searches
        device, absent = "cuda", [*absent, "faiss"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); import gpu; gpu.main()"
    result = subprocess.run(
        [sys.executable, "-c", script, "titles.gz", "--device", device, "--peer", ""],
        env=os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'benchmarks'}"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert "| dedup | 10 |" in result.stdout, result.stderr


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_the_whole_job_on_a_gpu(lite, new_database):
    summary, on_cpu = lite.run("--device", "cuda"), Forum(new_database("sqlite"))
    on_cpu.run("--device", "cpu")
    assert (summary["device"], summary["arithmetic"]) == ("cuda", "fp32")
    assert lite.groups() == EXAMPLE_CLUSTERS
    assert set(lite.queue()) == set(on_cpu.queue())
