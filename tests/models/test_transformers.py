import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from dedup.models import quantization
from dedup.models.bundle import load_model, save_model
from dedup.models.transformer import SentenceEncoder, batches_by_length, default_prefix
from dedup.records import Text
from tests.support import EXAMPLE_CLUSTERS, Forum, configure, facts, fetched, refusal
from tests.toy_forum import close, toy_forum

pytestmark = pytest.mark.slow

MULTILINGUAL = "paraphrase-multilingual-MiniLM-L12-v2"
# Each question, and the same in other words.
GERMAN = [
    ("Wie repariere ich einen platten Fahrradreifen?", "Wie flicke ich einen Platten am Fahrrad?"),
    ("Wie lange muss ein Ei kochen?", "Wie viele Minuten kocht man Eier?"),
    (
        "Ich habe mein Passwort vergessen, was tun?",
        "Was mache ich, wenn ich mein Kennwort nicht mehr weiß?",
    ),
    ("Warum frisst meine Katze nicht?", "Wieso will mein Kater nichts mehr fressen?"),
    ("Brauche ich ein Visum für Japan?", "Ist für eine Reise nach Japan ein Visum nötig?"),
]
JAPANESE = [
    ("パソコンの電源が入りません", "コンピューターが起動しないのですが"),
    ("ご飯のおいしい炊き方を教えてください", "お米を上手に炊くにはどうすればいいですか"),
    ("英語を早く覚える方法はありますか", "英語を短期間で習得するにはどうしたらいいですか"),
    ("犬が夜に吠えるのをやめさせたい", "夜中に犬が吠えないようにする方法"),
    ("東京から大阪まで一番安く行く方法", "東京から大阪への最も安い移動手段は何ですか"),
]


def test_minilm_serves_the_job_quietly(lite):
    result = lite.do("run", lite.url, "--model", fetched("minilm"), "--threshold", 0.5, "--quiet")
    assert result.output == ""
    groups = lite.groups()
    assert sum(any(cluster <= group for group in groups) for cluster in EXAMPLE_CLUSTERS) >= 6
    assert max(map(len, groups)) <= 3
    night = lite.run()
    assert (night["model"], night["encoded"]) == ("minilm", 0)


def test_a_multilingual_model_reads_german_and_japanese(new_database):
    titles = [title for pair in GERMAN + JAPANESE for title in pair]
    forum = Forum(new_database("sqlite"), [{"id": n, "title": t} for n, t in enumerate(titles)])
    assert "not in English" in forum.run()["warnings"][0]
    assert forum.run("--model", fetched(MULTILINGUAL))["warnings"] == []
    pairs = forum.pairs()
    best = sorted(pairs, key=pairs.get)[-len(titles) // 2 :]
    assert set(best) == {(n + 1, n) for n in range(0, len(titles), 2)}


def test_a_transformer_in_a_folder_is_adapted_and_watched_for_changes(
    new_database, tiny_transformer
):
    forum, closures = toy_forum(new_database("sqlite"), 700)
    forum.run("--model", tiny_transformer)
    close(forum, closures)
    trained = facts("train", "--out", "model", "--store", forum.url)
    assert (trained["base"], len(trained["steps"])) == (str(tiny_transformer), 2)
    assert trained["after"] > trained["before"]
    assert forum.run("--model", "model")["encoded"] > 0

    file = tiny_transformer / "model.safetensors"
    weights = safetensors.torch.load(file.read_bytes())
    safetensors.torch.save_file({k: torch.zeros_like(v) for k, v in weights.items()}, file)
    assert "has changed" in refusal("run", forum.url)


def test_a_transformer_that_cannot_be_loaded(lite, tiny_transformer, monkeypatch):
    (tiny_transformer / "model.safetensors").write_bytes(b"cut short")
    assert "Cannot load" in refusal("run", lite.url, "--model", tiny_transformer)
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    assert "[transformers]" in refusal("run", lite.url, "--model", "minilm")
    assert "no model my-lost-folder" in refusal("run", lite.url, "--model", "my-lost-folder")
    assert lite.tables() == ["questions"]


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        ("intfloat/e5-small-v2", "query: "),
        ("intfloat/multilingual-e5-base", "query: "),
        ("/models/E5-large", "query: "),
        ("intfloat/multilingual-e5-large-instruct", None),
        ("sentence-transformers/all-MiniLM-L6-v2", None),
    ],
)
def test_which_models_need_a_prefix(name, prefix):
    assert default_prefix(name) == prefix


def test_e5_gets_its_prefix_unless_the_model_was_saved_without_one(tiny_transformer):
    def vectors(model, title):
        return model.encode([Text(title)], model.prior)["vector"].tolist()

    plain = load_model(str(tiny_transformer))
    e5 = load_model(str(shutil.copytree(tiny_transformer, Path("e5-small").resolve())))
    title = "sell a redcat"
    assert vectors(e5, title) == vectors(plain, f"query: {title}") != vectors(plain, title)
    assert e5.fingerprint != plain.fingerprint

    save_model(e5, Path("saved"))
    assert vectors(load_model("saved"), title) == vectors(e5, title)
    manifest = json.loads(Path("saved/model.json").read_text())
    del manifest["prefix"]  # as release 0.1.0 wrote it
    Path("saved/model.json").write_text(json.dumps(manifest))
    assert vectors(load_model("saved"), title) == vectors(plain, title)


def test_batches_hold_each_text_once_and_little_padding():
    lengths = np.random.default_rng(0).integers(3, 300, 500)
    batches = list(batches_by_length(lengths, 256))
    assert sorted(np.concatenate(batches)) == list(range(500))
    for batch in (lengths[rows] for rows in batches):
        assert len(batch) == 1 or len(batch) * batch.max() <= min(256, 1.25 * batch.sum())
    assert len(batches) < 400


@pytest.fixture
def with_bf16(monkeypatch):
    """As on a processor that has instructions for it."""
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)


def test_a_reranker_in_bf16_keeps_its_fingerprint_and_its_vectors(with_bf16):
    encoder = SentenceEncoder(fetched("minilm"), torch.device("cpu"), None)
    texts = ["Why is the sky blue?", "Flat tyre", "Is it safe to eat eggs left out overnight? " * 9]
    exact, checksum = encoder.network.encode(texts), encoder.checksum
    np.testing.assert_allclose(encoder.encode(texts), exact, atol=1e-5)

    assert encoder.quantize() == encoder.quantize() == "bf16"
    assert encoder.describe(encoder.tokenizer).transformer_sha256 == checksum
    rounded = encoder.encode(texts)
    assert np.abs(rounded - exact).max() > 1e-5
    assert np.vecdot(rounded, exact).min() > 0.99


def test_arithmetic_that_strays_is_taken_back(tiny_transformer, with_bf16, monkeypatch):
    encoder = SentenceEncoder(str(tiny_transformer), torch.device("cpu"), None)
    exact = encoder.encode(["sell a redcat"])
    monkeypatch.setattr(quantization, "HalfLinear", lambda *_: torch.nn.Identity())
    assert encoder.quantize() == "fp32"
    np.testing.assert_array_equal(encoder.encode(["sell a redcat"]), exact)


def test_the_arithmetic_follows_the_processor_and_the_setting(lite, tiny_transformer, monkeypatch):
    def run(has_bf16):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bf16)
        summary = lite.run("--reranker", tiny_transformer)
        return summary["arithmetic"], (summary["reranking"] or {"read": 0})["read"]

    arithmetic, texts = run(has_bf16=False)
    assert arithmetic == "fp32"
    assert run(has_bf16=True) == ("fp32", 0)  # an idle night loads nothing
    lite.delete(9)
    assert run(has_bf16=True) == ("bf16", 0)  # another processor keeps what was read
    configure("match.shortcuts = false")
    assert run(has_bf16=True) == ("fp32", texts - 1)
