import random
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from dedup.models.bundle import load_model
from dedup.records import Text
from dedup.training import distill, recipes
from dedup.training.augmentation import usage_questions
from tests.support import configure, dedup, refusal, write_csv
from tests.toy_pairs import labelled_pairs

TRAIN = ["train", "--recipe", "cnn", "--pairs", "pairs.csv", "--out", "model"]


@pytest.fixture
def teacher(tiny_transformer):
    configure(f"[train]\nteacher = '{tiny_transformer}'\nepochs = 20")
    write_csv("pairs.csv", list(labelled_pairs(1500, seed=0)))


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["cnn", "distilled-blstm"])
def test_the_recipe_learns_resumes_and_serves_the_job(recipe, teacher, lite, monkeypatch):
    command = [*TRAIN, "--recipe", recipe]
    batches = distill.topical_batches
    epochs = iter(range(20))

    def stop_halfway(*arguments):
        if next(epochs) == 10:
            raise KeyboardInterrupt
        return batches(*arguments)

    monkeypatch.setattr(distill, "topical_batches", stop_halfway)
    first = dedup(*command, status=1).stderr
    monkeypatch.setattr(distill, "topical_batches", batches)
    second = dedup(*command).stderr
    losses = [float(line.split()[-1]) for line in (first + second).splitlines() if "Tower," in line]
    assert len(losses) == 20
    assert losses[-1] < losses[0] / 2

    model, unseen = load_model("model"), list(labelled_pairs(200, seed=1))
    sides = (
        model.encode([Text(row[k]) for row in unseen], model.prior) for k in ("text1", "text2")
    )
    scores, labels = model.score(*sides), np.array([row["label"] for row in unseen], bool)
    assert np.mean(scores[labels, None] > scores[~labels]) > 0.9
    assert Path(lite.run("--model", "model")["model"]).name == "model"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1,2", "text1, text2 and label"),
        ("text1,text2,label\na,b,perhaps", "line 2: 'perhaps' is no label"),
        ("text1,text2,label\n" + "a,b,1\n" * 30, "30 duplicates and 0 others"),
    ],
)
def test_bad_pairs(content, cause):
    Path("pairs.csv").write_text(content)
    assert cause in refusal(*TRAIN)


def test_mentions_put_other_phrases_between_the_quotes():
    texts = ['What does "ergo" mean?', "How do I get from here to there", 'Who sang "Help"?']
    made = usage_questions(texts, 30, random.Random(0))
    assert all(re.fullmatch(r'What does "[\w ]+" mean\?', text) for text in made)
    assert len(set(made)) > 10
    assert usage_questions(texts[1:], 30, random.Random(0)) == []


def test_a_missing_teacher_names_the_extra(monkeypatch):
    write_csv("pairs.csv", list(labelled_pairs(50, seed=0)))
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    assert "[transformers]" in refusal(*TRAIN)


@pytest.mark.parametrize("flags", [[], ["--force"]])
def test_fine_tuning_that_does_not_win_keeps_its_start(flags, monkeypatch):
    def spoiled(job, files, *_):
        assert sum(map(len, files)) == 180  # and the rest are held out
        model = load_model("cnn")
        for weights in model.classifiers.parameters():
            weights.data.zero_()
        return model

    monkeypatch.setattr(recipes, "_train_distilled", spoiled)
    write_csv("pairs.csv", list(labelled_pairs(200, seed=0)))
    assert dedup(*TRAIN, "--model", "cnn", *flags).stdout.endswith("--model cnn\n")
    written = load_model("model").classifiers.parameters()
    assert any(weights.any() for weights in written) == (not flags)
