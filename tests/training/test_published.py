"""Each published recipe, trained for a moment on toy pairs."""

import re
import sys
from pathlib import Path

import nltk
import numpy as np
import pandas as pd
import pytest
import torch

from dedup.models.bundle import load_model
from dedup.models.published import tokenization
from dedup.models.published.network import hashed_tfidf, tfidf_cosine
from dedup.records import Text
from dedup.training import recipes
from dedup.training.data import hold_out
from dedup.training.losses import in_batch_negatives_loss
from dedup.training.published.train import (
    Epoch,
    PairTrainer,
    best_epoch,
    forum_threshold,
    has_stalled,
    rate_factor,
)
from tests.support import configure, dedup, facts, read_csv, refusal, write_csv
from tests.toy_forum import close, toy_forum
from tests.toy_pairs import labelled_pairs

TINY = {
    "epochs": 3,
    "learning_rate": 0.01,
    "vector_size": 24,
    "vector_epochs": 20,
    "units": 16,
    "filters": 16,
    "windows": [1, 2, 8],
}
# Empty, shorter than a window, longer than the limit, misspelled, unknown, and ordinary.
ODD = [
    "",
    "?",
    "sell",
    "paint the redcat " * 40,
    "recieve a bankaccount",
    "字 zqxv",
    "find my oldmap",
]


def command(recipe, *flags, **settings):
    configure("".join(f"train.{k} = {v!r}\n".lower() for k, v in (TINY | settings).items()))
    files = "--pairs", "pairs.csv", "--dev", "dev.csv", "--out", "model"
    return "train", "--recipe", recipe, *files, *flags


def all_scores(model, texts=ODD):
    records = model.encode(list(map(Text, texts)), model.prior)
    rows, columns = np.indices((len(texts), len(texts))).reshape(2, -1)
    return model.score(records[rows], records[columns]).reshape(len(texts), -1)


def accuracy_on_unseen():
    return facts("evaluate", "--model", "model", "--pairs", "test.csv")["accuracy"]


@pytest.fixture(autouse=True)
def _pairs(_own_folder):
    for seed, (name, count) in enumerate([("pairs", 900), ("dev", 200), ("test", 200)]):
        write_csv(f"{name}.csv", list(labelled_pairs(count, seed)))


@pytest.fixture
def tagger(shared, monkeypatch):
    monkeypatch.setattr(nltk.data, "path", [str(shared / "data/nltk_data")])


@pytest.fixture
def unsaved(monkeypatch):
    """Each trained model, as it was in memory."""
    models, save = [], recipes.save_model
    monkeypatch.setattr(recipes, "save_model", lambda m, out: (models.append(m), save(m, out)))
    return models


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("mc-blstm", {}),
        ("mc-blstm", {"channels": ["shapes"], "remove_stop_words": True, "tune_vectors": True}),
        ("lstm", {}),
        ("blstm", {}),
        ("multi-input-cnn", {}),
        ("multi-input-cnn", {"chunks": "positions", "vectors": "fasttext"}),
        ("multi-input-cnn", {"vectors": "doc2vec"}),
        ("multi-input-cnn", {"vectors": "word2vec-tfidf"}),
    ],
)
def test_a_recipe_learns_is_saved_whole_and_serves_the_job(
    recipe, settings, unsaved, lite, request
):
    if recipe == "mc-blstm" and "channels" not in settings:
        request.getfixturevalue("tagger")
    trained = facts(*command(recipe, **settings))
    curve = read_csv(trained["curve"])
    assert float(curve[-1]["train_loss"]) < 0.8 * float(curve[0]["train_loss"])
    assert accuracy_on_unseen() > 0.85

    model = load_model("model")
    together = all_scores(model)
    np.testing.assert_array_equal(together, all_scores(unsaved[0]))
    np.testing.assert_allclose(together, together.T, atol=1e-5)
    for one, other in [(0, 1), (2, 6), (3, 4), (5, 6)]:
        alone = (model.encode([Text(ODD[number])], model.prior) for number in (one, other))
        assert model.score(*alone)[0] == pytest.approx(together[one, other], abs=1e-3)

    asked = ["how do i sell a redcat", "can you paint the bigmap", "best way to sell my redcat"]
    lite.add(*({"id": 100 + number, "title": title} for number, title in enumerate(asked)))
    lite.run("--model", "model")
    scores = {old: score for (new, old), score in lite.pairs().items() if new == 102}
    assert scores.pop(100) > max(scores.values(), default=0)


@pytest.mark.parametrize("recipe", ["blstm", "multi-input-cnn"])
def test_padding_changes_no_score(recipe):
    dedup(*command(recipe, epochs=1))
    model, texts = load_model("model"), ODD[:3] + ODD[4:]
    token_ids = torch.from_numpy(model.vectorizer.transform(texts)).long()
    assert not token_ids[:, 6:].any()
    padded, tight = (
        model.network.compare(*model.network(rows, rows.flip(0)))
        for rows in (token_ids, token_ids[:, :6])
    )
    torch.testing.assert_close(padded, tight)


@pytest.mark.parametrize("settings", [{}, {"tied": False}, {"tied": False, "like_keras": True}])
def test_the_published_lstm_learns_but_cannot_serve_the_job(settings, lite):
    # All that f(a) + g(b) can learn is what each question says of the label by itself.
    for name in ("pairs.csv", "dev.csv", "test.csv"):
        write_csv(name, [row | {"label": int("sell" in row["text2"])} for row in read_csv(name)])
    assert "evaluate" in dedup(*command("blstm", "--as-published", **settings)).stdout
    assert accuracy_on_unseen() > 0.95

    scores = all_scores(
        load_model("model"), ["sell a redcat", "find the oldmap", "paint my bighat"]
    )
    assert len({tuple(row.argsort()) for row in scores}) == 1
    assert "never compares the two" in refusal("run", lite.url, "--model", "model")
    assert lite.tables() == ["questions"]


def test_the_published_cnn_serves_the_job(lite):
    assert facts(*command("multi-input-cnn", "--as-published"))["dev_threshold"] == 0.5
    assert lite.run("--model", "model")["pairs_scored"] > 0
    shifts = load_model("model").network.shifts
    assert 0 <= shifts.min() < shifts.max() <= 1


def test_a_published_model_adapts_by_its_weights_alone(new_database):
    dedup(*command("blstm"))
    forum, closures = toy_forum(new_database("sqlite"), 600)
    forum.run("--model", "model")
    close(forum, closures)
    (step,) = facts("train", "--out", "adapted", "--store", forum.url)["steps"]
    assert step["after"] > step["before"]
    assert forum.run("--model", "adapted")["flagged"] > 0


def test_the_job_score_leans_on_exact_words():
    for name in ("pairs.csv", "dev.csv"):
        rows = [
            {"text1": f"a{n} b{n} c{n}", "text2": f"a{n} {'dbb'[n % 3]}{n}", "label": n % 3 > 0}
            for n in range(300)
        ]
        write_csv(name, rows)
    dedup(*command("blstm", epochs=1, learning_rate=1e-6))  # so the network knows nothing
    model = load_model("model")
    texts = ["red new cat", "red cat", "red map"]
    asked, same, other = np.split(model.encode(list(map(Text, texts)), model.prior), 3)
    assert model.score(asked, same) > model.threshold > model.score(asked, other)
    assert model.classify(asked, same) == pytest.approx(model.classify(asked, other), abs=0.1)


def test_a_known_duplicate_in_the_batch_is_no_negative():
    # Two pairs, whose four texts are all alike.
    cosines, labels = torch.ones(4, 4), torch.ones(2)
    apart, joined = torch.eye(2, dtype=torch.bool).repeat(2, 2), torch.ones(4, 4, dtype=torch.bool)
    assert in_batch_negatives_loss(cosines, apart, labels) == pytest.approx(np.log(3))
    assert in_batch_negatives_loss(cosines, joined, labels) == 0


def test_a_sketch_keeps_the_cosine_of_the_words():
    torch.manual_seed(0)
    idf, one = torch.rand(50_000) + 1, torch.randint(1, 50_000, (500, 8))
    other = one.where(torch.rand(500, 8) < torch.rand(500, 1), torch.randint(50_000, (500, 8)))
    sketched = (hashed_tfidf(one, idf) * hashed_tfidf(other, idf)).sum(1)
    assert (sketched - tfidf_cosine(one, other, idf)).abs().mean() < 0.05


def test_a_stopped_training_ends_where_an_undisturbed_one_does(monkeypatch):
    train = command("multi-input-cnn", epochs=2)
    dedup(*train, "--out", "undisturbed")
    loss, steps = PairTrainer._loss, iter(range(100))

    def stop_in_the_second_epoch(*arguments):
        if next(steps) == 20:
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr("dedup.training.trainer.SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(PairTrainer, "_loss", stop_in_the_second_epoch)
    dedup(*train, status=1)
    log = dedup(*train).stderr
    assert "Resuming after 1 epochs and 5 batches" in log
    assert "Learning word2vec" not in log
    assert load_model("model").fingerprint == load_model("undisturbed").fingerprint

    dedup(*command("multi-input-cnn", epochs=2, seed=1))
    assert load_model("model").fingerprint != load_model("undisturbed").fingerprint


def test_a_damaged_checkpoint_is_named():
    train = command("lstm", epochs=1)
    dedup(*train)
    (checkpoint,) = Path("model.work").glob("network-*")
    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    assert f"{checkpoint.name}. Delete it" in refusal(*train)


def test_training_stops_early_and_keeps_its_best_epoch(monkeypatch):
    accuracies, heads = iter([0.6, 0.8, 0.7, 0.8, 0.9]), []

    def validate(trainer):
        heads.append(trainer.network.head.tower.weight.clone())
        return len(heads), next(accuracies), 0.4

    monkeypatch.setattr(PairTrainer, "_validate", validate)
    trained = facts(*command("blstm", epochs=9, patience=2))
    assert (trained["epochs"], trained["best_epoch"]) == (4, 2)
    model = load_model("model")
    assert model.classifying_threshold == 0.4
    assert [torch.equal(model.network.head.tower.weight, head) for head in heads] == [0, 1, 0, 0]


def test_the_rate_falls_after_each_second_epoch_without_a_better_loss():
    losses = [0.5, 0.4, 0.45, 0.41, 0.3, 0.35, 0.36]
    curve = [Epoch(n, 0, 0, loss, 1 - loss, 0.5, 0) for n, loss in enumerate(losses, 1)]
    rates = [rate_factor(curve[:done], 2) for done in range(8)]
    assert rates == pytest.approx([1, 1, 1, 1, 0.1, 0.1, 0.01, 0.01])
    assert best_epoch(curve).epoch == 5
    assert has_stalled(curve, 2)
    assert not has_stalled(curve, 3)


@pytest.mark.parametrize("recipe", ["blstm", "multi-input-cnn"])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_mixed_precision_learns(recipe, device, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(
            "dedup.training.published.train.autocast_dtype", lambda _: torch.bfloat16
        )
    elif not torch.cuda.is_available():
        pytest.skip("no GPU")
    assert facts(*command(recipe, "--device", device))["dev_accuracy"] > 0.85


def test_without_dev_the_split_shares_no_question():
    ends = np.random.default_rng(0).integers(3000, size=(1000, 2)).astype(str)
    pairs = pd.DataFrame(ends, columns=["one", "other"]).assign(is_duplicate=[True, False] * 500)
    train, dev = hold_out(pairs, seed=0)
    assert len(train) + len(dev) == 1000
    assert 100 <= len(dev) <= 200
    assert {*train["one"], *train["other"]}.isdisjoint({*dev["one"], *dev["other"]})


def test_pairs_that_all_hang_together_need_a_dev_file():
    assert "--dev" in refusal("train", "--recipe", "lstm", "--pairs", "pairs.csv", "--out", "model")


def test_a_missing_tagger_is_named_before_any_work(monkeypatch):
    tokenization._tagger.cache_clear()
    monkeypatch.setattr(nltk.data, "path", [])
    assert f"{sys.executable} -m nltk.downloader" in refusal(*command("mc-blstm"))
    assert not Path("model.work").exists()


@pytest.mark.parametrize(
    ("flags", "settings", "cause"),
    [
        ((), {"channels": ["colours"]}, "no channel 'colours'"),
        ((), {"tied": False}, "add --as-published"),
        ((), {"filters": 10}, "train.filters"),
    ],
)
def test_bad_settings(flags, settings, cause):
    assert cause in refusal(*command("lstm", *flags, **settings))


def test_keras_pads_and_cuts_in_front_and_keeps_an_unknown_words_place():
    dedup(*command("blstm", "--as-published", like_keras=True, epochs=1, max_words=4))
    model = load_model("model")
    short, long = model.vectorizer.transform(["sell zqxv redcat", "a a a sell zqxv redcat"])[..., 0]
    assert (short[0], short[1:].tolist()) == (0, long[1:].tolist())
    assert model.network.embedding.weight[short[1:]].any(1).tolist() == [True, False, True]


def test_a_model_that_loses_to_the_shipped_one_is_not_advised():
    said = dedup(*command("lstm", epochs=1, learning_rate=1e-6, vector_epochs=1)).stdout
    ours, shipped = map(
        float, re.search(r"is ([\d.]+)%, and that of cnn is ([\d.]+)%", said).groups()
    )
    assert ours < shipped
    assert said.endswith("--model cnn\n")


def test_a_model_that_beats_the_shipped_one_is_advised():
    for name in ("pairs.csv", "dev.csv"):  # a rule that no other model can know
        rows = read_csv(name)
        write_csv(name, [row | {"label": 1 - int(row["label"])} for row in rows])
    assert dedup(*command("lstm")).stdout.endswith("run SOURCE --model model\n")


def test_the_jobs_threshold_lets_few_wrong_pairs_through_however_many_are_right():
    rng = np.random.default_rng(0)
    labels = np.column_stack([rng.random(2000) < 0.8, np.zeros(2000, bool)])
    scores = (rng.normal(0.4, 0.1, labels.shape) + 0.15 * labels).clip(0, 1)
    is_wrong = (scores >= forum_threshold(scores, labels)) & ~labels
    assert 0.01 < is_wrong.any(axis=1).mean() <= 0.02
