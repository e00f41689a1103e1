import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from dedup.errors import InputError
from dedup.models.bundle import SHIPPED, load_model, save_model
from dedup.records import Question, Text
from dedup.text.markup import clean
from dedup.text.tfidf import CorpusStats
from tests.support import example_rows

TEXTS = [clean(Question("", row["title"], row["body"] or "")) for row in example_rows()]
STATS = CorpusStats.fit(TEXTS)


@pytest.fixture(scope="module", params=["cnn", "blstm"])
def model(request):
    return load_model(request.param, "cpu")


def all_scores(model):
    records = model.encode(TEXTS, STATS)
    rows, columns = np.indices((len(TEXTS), len(TEXTS))).reshape(2, -1)
    return model.score(records[rows], records[columns]).reshape(len(TEXTS), -1)


def test_the_shipped_models_are_small():
    for name in ("cnn", "blstm"):
        assert 0 < sum(file.stat().st_size for file in (SHIPPED / name).iterdir()) < 15_000_000


def test_a_score_lies_between_0_and_1_whatever_the_order(model):
    scores = all_scores(model)
    assert 0 <= scores.min() < 0.05 < 0.9 < scores.max() <= 1
    np.testing.assert_allclose(scores, scores.T, atol=1e-5)


def test_a_score_does_not_depend_on_the_rest_of_the_batch(model):
    together = all_scores(model)
    for one, other in [(0, 14), (1, 10), (13, 7)]:
        alone = (model.encode([TEXTS[number]], STATS) for number in (one, other))
        assert model.score(*alone)[0] == pytest.approx(together[one, other], abs=1e-3)


def test_the_tower_reads_the_body(model):
    bodies = ["My tire has a puncture", "There is a hole in my tyre", "Where can I camp in Norway"]
    vectors = model.vectors(model.encode([Text("Help", body) for body in bodies], STATS))
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.2


def test_word_order_counts(model):
    titles = [
        "Train from Nice to Monaco",
        "A train from Nice to Monaco",
        "A train from Monaco to Nice",
    ]
    records = model.encode(list(map(Text, titles)), STATS)
    same, reverse = model.predict(records[[0, 0]], records[1:])[:, 0]
    assert same > reverse + 1


def test_exact_words_bring_bug_reports_together(model):
    trace = " ".join(f"at org.example.store.Segment{n}Reader.readBlock()" for n in "ABCDEFGH")
    prose = " ".join(text.body for text in TEXTS[:3])
    texts = [Text("It crashes", f"{prose[:300]} {trace}"), Text("Startup fails", trace), TEXTS[9]]
    records = model.encode(texts, STATS)
    tower, search = model.vectors(records), model.search_vectors(records)
    gain = (search @ search.T - tower @ tower.T)[0]
    assert gain[1] > 0.08 > 2 * abs(gain[2])
    titles = model.encode([Text(text.title) for text in texts], STATS)
    np.testing.assert_array_equal(model.search_vectors(titles), model.vectors(titles))


def test_a_saved_model_scores_as_before(model):
    save_model(model, Path("copy"))
    np.testing.assert_allclose(all_scores(load_model("copy", "cpu")), all_scores(model), atol=1e-3)


def test_a_newer_format_is_refused(model):
    save_model(model, Path("copy"))
    manifest = Path("copy/model.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="Upgrade dedup"):
        load_model("copy")


def test_models_training_and_matching_import_without_the_libraries_that_load_on_use():
    block = "import sys; sys.modules.update(faiss=None, sqlalchemy=None, nltk=None, gensim=None)"
    block += "; sys.modules.update(sklearn=None, scipy=None)"
    command = [
        sys.executable,
        "-c",
        f"{block}; import dedup.training.recipes, dedup.scoring.matcher",
    ]
    assert subprocess.run(command, check=False).returncode == 0
