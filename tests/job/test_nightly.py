"""A run costs what changed, and ends where a fresh one would."""

import json
import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest

from dedup.models.bundle import SHIPPED, load_model, save_model
from tests.support import EXAMPLE_CLUSTERS, configure, example, refusal, reworded


def work(summary):
    return tuple(summary[key] for key in ("new", "changed", "removed", "encoded"))


def test_an_unchanged_forum_costs_nothing(lite):
    lite.run()
    before = lite.pairs(), lite.clusters()
    summary = lite.run()
    assert work(summary) == (0, 0, 0, 0)
    assert summary["pairs_scored"] == 0
    assert (lite.pairs(), lite.clusters()) == before


IMPORTS = """
import sys, dedup
summary = dedup.run(sys.argv[1])
print(summary.changed, summary.flagged, *{"torch", "faiss"} & sys.modules.keys())
"""


@pytest.mark.parametrize("config", ["", "learn.auto = true"])
def test_a_night_with_nothing_to_match_imports_neither_torch_nor_faiss(lite, config):
    configure(config)
    first = lite.run()
    lite.edit(7, votes=9)
    output = subprocess.check_output([sys.executable, "-c", IMPORTS, lite.url], text=True)
    assert output.split() == ["1", str(first["flagged"])]
    idle = lite.run()
    for key in ("questions", "model", "device", "threshold", "clusters", "learning"):
        assert idle[key] == first[key]


def test_a_new_question_joins_a_cluster_and_changes_no_old_score(lite):
    lite.run()
    pairs, clusters = lite.pairs(), lite.clusters()
    lite.add(reworded(2, id=40))
    summary = lite.run()
    assert work(summary) == (1, 0, 0, 1)
    assert summary["pairs_scored"] == 20
    assert pairs.items() <= lite.pairs().items()
    assert lite.clusters() == {n: old | {40} if 2 in old else old for n, old in clusters.items()}


def test_an_edited_old_question_is_matched_against_newer_ones(forum):
    forum.run()
    forum.edit(2, **reworded(32))
    assert work(forum.run()) == (0, 1, 0, 1)
    assert (32, 2) in forum.queue()
    assert (11, 2) not in forum.queue()
    assert {2, 32} in forum.groups()


def test_an_edit_that_leaves_the_words_alone_encodes_nothing(lite):
    lite.run()
    lite.edit(7, votes=9, title="[SOLVED] " + example(7)["title"])
    summary = lite.run()
    assert (*work(summary), summary["pairs_scored"]) == (0, 1, 0, 0, 0)


def test_a_new_date_turns_a_pair_around(lite):
    lite.run()
    lite.edit(2, created_at=datetime(2026, 1, 1))
    lite.run()
    assert (2, 11) in lite.pairs()
    assert (11, 2) not in lite.pairs()


def test_a_removed_question_leaves_no_trace(forum):
    forum.run()
    (cluster,) = [number for number, members in forum.clusters().items() if 1 in members]
    forum.delete(1)
    assert work(forum.run()) == (0, 0, 1, 0)
    assert forum.clusters()[cluster] == {15, 29}
    assert all(1 not in pair for pair in forum.pairs())
    assert "on the way home" not in str(forum.dump())
    assert len(forum.dump()["dedup_encodings"]) == 34


def test_copies_stay_together_when_the_first_goes_and_comes_back(lite):
    lite.add(example(7, id=40), example(7, id=41), reworded(7, id=42))
    lite.run()
    before = lite.clusters()
    lite.delete(7)
    lite.run()
    assert {40, 41, 42} in lite.groups()
    lite.add(example(7))
    lite.run()
    assert lite.clusters() == before
    assert lite.pairs()[41, 7] == 1


def test_a_clusters_id_is_never_used_again(lite):
    lite.run()
    highest = max(lite.clusters())
    lite.delete(*lite.clusters()[highest])
    lite.run()
    lite.add(reworded(7, id=40))
    lite.run()
    assert lite.clusters()[highest + 1] == {7, 40}


def test_the_count_of_flagged_pairs_follows_every_change(lite):
    lite.run()
    lite.add(reworded(2, id=40), example(7, id=41))
    lite.edit(18, title="Who won the battle of Hastings?", body="")
    lite.delete(29, 4)
    for flags in ([], ["--threshold", 0.1]):
        assert lite.run(*flags)["flagged"] == len(lite.queue()) > 0


def test_a_threshold_needs_no_scoring_and_is_remembered(lite):
    lite.run()
    assert lite.run("--threshold", 1)["pairs_scored"] == 0
    assert lite.run()["threshold"] == 1
    assert lite.groups() == lite.queue() == []
    assert lite.run("--threshold", "default")["threshold"] == load_model("cnn").threshold
    assert lite.run()["threshold"] == load_model("cnn").threshold
    assert "or default" in refusal("run", lite.url, "--threshold", "high")


def test_a_threshold_that_was_named_for_one_model_does_not_silently_hold_for_another(lite):
    lite.run("--threshold", 0.99)
    summary = lite.run("--model", other_model())
    assert summary["threshold"] == load_model("cnn").threshold
    assert "named for the model cnn" in summary["warnings"][0]

    configure("match.threshold = 0.99")
    assert not lite.run()["warnings"]
    summary = lite.run("--model", "cnn")
    assert summary["threshold"] == 0.99
    assert "--threshold default" in summary["warnings"][0]
    assert not lite.run()["warnings"]


def test_full_redoes_everything_and_keeps_ids(forum):
    first, clusters = forum.run(), forum.clusters()
    again = forum.run("--full")
    assert (again["encoded"], again["pairs_scored"]) == (first["encoded"], first["pairs_scored"])
    assert forum.clusters() == clusters
    assert forum.run()["encoded"] == 0


def test_a_doubled_forum_is_learned_afresh(lite):
    lite.run()
    lite.add(*({"id": n, "title": f"Part number {n}"} for n in range(100, 135)))
    assert lite.run()["encoded"] == 35
    lite.add({"id": 200, "title": "One more"})
    assert lite.run()["encoded"] == 71


def other_model():
    model = load_model("cnn")
    model.encoder.tower.salience.weight.data += 0.05
    save_model(model, Path("other"))
    return "other"


def test_another_model_is_noticed_and_remembered(lite):
    lite.run()
    clusters = lite.clusters()
    assert lite.run("--model", other_model())["encoded"] == 35
    summary = lite.run()
    assert (Path(summary["model"]).name, summary["encoded"]) == ("other", 0)
    assert lite.clusters() == clusters

    shutil.copytree(SHIPPED / "cnn", "other", dirs_exist_ok=True)
    assert "dedup run" in refusal("similar", "flat tire", "--store", lite.url)
    assert lite.run()["encoded"] == 35


def test_a_models_own_threshold_applies_until_one_is_named(lite):
    manifest = Path(shutil.copytree(SHIPPED / "cnn", "copy")) / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"threshold": 0.99}))
    lite.run()
    summary = lite.run("--model", "copy")
    assert (summary["threshold"], summary["encoded"]) == (0.99, 0)


def test_verdicts_outlive_everything(forum):
    forum.run()
    forum.judge({(11, 2): "no", (36, 19): "yes"})
    expected = forum.groups()
    assert expected == [group for group in EXAMPLE_CLUSTERS if 2 not in group] + [{19, 36}]
    forum.run("--full")
    forum.run("--model", other_model())
    forum.delete(11, 36)
    forum.run()
    assert {19, 36} not in forum.groups()
    forum.add(example(11), example(36))
    forum.run()
    assert forum.groups() == expected
    assert (11, 2) not in forum.queue("--all")


@pytest.mark.parametrize("kept", [0, 18])
def test_a_shrunken_source_stops_the_run(forum, kept):
    forum.run()
    before = forum.results()
    forum.delete(*range(kept + 1, 37))
    assert f"lacks {36 - kept} of the store's 36" in refusal("run", forum.url)
    assert forum.results() == before
    assert forum.run("--same-forum")["removed"] == 36 - kept


def test_another_source_is_refused_until_called_the_same(lite, tmp_path):
    lite.run("--store", "store.db")
    moved = shutil.copy(lite.engine.url.database, tmp_path / "moved.db")
    assert "--same-forum" in refusal("run", moved, "--store", "store.db")
    lite.url = str(moved)
    assert work(lite.run("--store", "store.db", "--same-forum")) == (0, 0, 0, 0)
    assert lite.run("--store", "store.db")["questions"] == 36


def test_a_database_that_moves_with_its_store_is_the_same_forum(lite):
    lite.run()
    lite.url = shutil.copy(lite.engine.url.database, "moved.db")
    assert work(lite.run()) == (0, 0, 0, 0)


def test_another_forum_in_the_same_place_is_refused(lite):
    lite.run()
    before = lite.results()
    lite.sql("UPDATE questions SET title = 'Recipe number ' || id")
    assert "another forum" in refusal("run", lite.url)
    assert lite.results() == before


def test_new_matching_settings_rescore_without_encoding(lite):
    lite.run()
    configure("[match]\ncandidates = 1")
    summary = lite.run()
    assert (summary["encoded"], summary["pairs_scored"]) == (0, 34)


def test_a_repost_that_drops_a_word_is_flagged(lite):
    lite.add(reworded(7, id=40, created_at=datetime(2001, 1, 1)))
    lite.run()
    assert (7, 40) in lite.queue()
