import numpy as np
import pytest

from dedup.io import batches
from dedup.job import learn
from dedup.scoring import metrics
from dedup.scoring.calibration import Calibration, logit, sigmoid
from dedup.scoring.features import FEATURES, linear_logits, text_alone
from dedup.scoring.linear import fit_linear
from dedup.scoring.refit import Examples, on_scale_of, refit
from tests.support import configure, dedup, facts, refusal
from tests.toy_forum import toy_forum

START = text_alone("cnn")
AUTO = "learn.auto = true"


def examples(size, **weights):
    """Pairs whose labels follow these weights."""
    random = np.random.default_rng(0)
    features = random.normal(size=(size, len(FEATURES)))
    chances = sigmoid(features @ [weights.get(name, 0) for name in FEATURES])
    return Examples(features, random.random(size) < chances, np.arange(size), np.ones(size, bool))


@pytest.mark.parametrize("confirmed", [30, 300])
def test_the_fit_is_constrained_whatever_the_labels_say(confirmed):
    features, labels, *_ = examples(600, text=-2, wording=-2, group_size=-2, days_apart=-2)
    weights = fit_linear(START, Calibration(), features, labels, confirmed=confirmed).weights
    assert (weights["text"], weights["wording"], weights["group_size"]) == (0.5, 0, 0)
    assert weights["days_apart"] == 0 if confirmed == 30 else weights["days_apart"] < -0.3


def test_a_refit_is_kept_only_if_it_beats_the_weights_in_use():
    assert not refit(START, START, examples(400, text=1)).adaptation
    taught = examples(400, text=1, times_original=2)
    better = refit(START, START, taught)
    assert 0 < better.gain_interval[0] < better.after - better.before < better.gain_interval[1]
    assert not refit(START, better.adaptation, taught).adaptation


def test_new_weights_flag_as_many_questions():
    features, questions = examples(3000).features, np.arange(3000) // 3
    fitted = START.model_copy(update={"weights": {"text": 0.2, "meaning": 0.3}, "bias": -4})
    scaled = on_scale_of(START, fitted, 0.85, features, questions)
    old, new = (
        len(set(questions[linear_logits(weights, features) >= logit(np.array(0.85))]))
        for weights in (START, scaled)
    )
    assert new == pytest.approx(old, abs=2)
    assert old > 50


def test_average_precision_is_scikit_learns_and_few_duplicates_give_no_interval():
    features, labels, *_ = examples(200, text=1)
    scores = features[:, 0].round(1)
    ranking = metrics.Ranking(scores, labels, labels)
    assert ranking.average_precision() == pytest.approx(metrics.average_precision(scores, labels))
    assert metrics.gain_interval(ranking, ranking) == (0, 0)
    few = metrics.Ranking(*(column[:20] for column in ranking))
    assert metrics.gain_interval(few, few) is None


def test_a_run_learns_from_reviews_even_of_deleted_posts(new_database, kind, monkeypatch):
    monkeypatch.setattr(learn, "RECENT_QUESTIONS", 100)
    forum, _ = toy_forum(new_database(kind), 300)
    category = dict(forum.sql("SELECT id, category FROM questions"))

    def share_in_one_category(pairs):
        best = {new: old for new, old in sorted(pairs, key=pairs.get) if new > 200}
        return np.mean([category[new] == category[old] for new, old in best.items()])

    configure(AUTO)
    assert forum.run()["learning"]["outcome"] == "waiting"
    before = forum.pairs()
    shown = [pair for pair in sorted(before) if 50 < pair[0] <= 150 and before[pair] < 1][:200]
    forum.judge({(a, b): "yes" if category[a] == category[b] else "no" for a, b in shown})
    deleted = shown[-1][0]
    forum.delete(deleted, 300)

    summary = forum.run()
    learning, after = summary["learning"], forum.pairs()
    assert (learning["outcome"], learning["verdicts"], summary["encoded"]) == ("kept", 200, 0)
    assert learning["weights"]["same_category"] > 0
    assert share_in_one_category(after) > share_in_one_category(before)
    kept = {int(row[0]) for row in forum.sql("SELECT question_id FROM dedup_pair_features")}
    assert deleted in kept
    assert 300 not in kept

    forum.sql("UPDATE dedup_questions SET state = 'stale' WHERE id = '299'")
    assert "0 new verdicts" in dedup("run", forum.url).stdout
    assert forum.pairs() == pytest.approx(after, abs=2e-4)


def test_learned_scores_end_with_the_setting_or_with_their_verdicts(new_database):
    forum, _ = toy_forum(new_database("sqlite"), 150)
    category = dict(forum.sql("SELECT id, category FROM questions"))
    configure(AUTO)
    forum.run()
    own = pytest.approx(forum.pairs(), abs=2e-4)
    shown = [pair for pair, score in sorted(forum.pairs().items()) if pair[0] > 50 and score < 1]
    verdicts = {(a, b): "yes" if category[a] == category[b] else "no" for a, b in shown[:200]}
    forum.judge(verdicts)
    assert forum.run()["learning"]["outcome"] == "kept"
    learned = forum.pairs()
    assert learned != own

    title = forum.sql("SELECT title FROM questions WHERE id = 150")[0][0]
    found = facts("similar", title, "--limit", 30, "--store", forum.url)["matches"]
    stored = {str(old): score for (new, old), score in learned.items() if new == 150}
    assert stored == {match["id"]: match["score"] for match in found if match["id"] in stored}

    configure("")
    forum.run()
    assert forum.pairs() == own
    configure(AUTO)
    forum.run()
    assert forum.pairs() == pytest.approx(learned, abs=2e-4)
    forum.judge(dict.fromkeys(verdicts, "undo"))
    assert forum.run()["learning"]["verdicts"] == 0
    assert forum.pairs() == own


def test_learning_can_begin_late_and_ends_with_the_model(new_database, monkeypatch):
    monkeypatch.setattr(learn, "RECENT_QUESTIONS", 20)
    forum, _ = toy_forum(new_database("sqlite"), 150)
    assert forum.run()["learning"] is None
    before = forum.pairs()
    shown = sorted((pair for pair in before if before[pair] < 1), key=before.get)
    forum.judge(dict.fromkeys(shown[:30], "no") | dict.fromkeys(shown[-30:], "yes"))

    configure(AUTO)
    learning = forum.run()["learning"]
    assert (learning["outcome"], learning["verdicts"], learning["before"]) == ("discarded", 60, 1)
    assert forum.pairs() == pytest.approx(before, abs=2e-4)
    again = forum.run()
    assert (again["learning"]["outcome"], again["pairs_scored"]) == ("waiting", 0)

    stored = "SELECT data FROM dedup_pair_features"
    of_cnn = set(forum.sql(stored))
    forum.run("--model", "blstm")
    assert of_cnn.isdisjoint(forum.sql(stored))
    configure(f"{AUTO}\nmatch.rerank = false")
    assert "learn.auto" in refusal("run", forum.url)


def test_train_logs_its_progress_without_a_terminal(lite, monkeypatch):
    monkeypatch.setattr(batches, "SECONDS_BETWEEN_LINES", 0)
    configure("train.teacher = ''")
    assert not dedup("run", lite.url).stderr
    lite.judge({(15, 1): "yes"})
    result = lite.do("train", "--out", "model")
    assert "Matching: 100%" in result.stderr
    assert "too thin" in result.stdout
    assert not lite.do("train", "--out", "model", "--quiet").stderr
