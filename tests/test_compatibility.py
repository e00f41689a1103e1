"""What each release stored still opens, and programs written against it still work.

Only the command and the public API are used here. fixtures/README.md describes the files.
"""

import json
import os
import re
import shutil
import tarfile
from dataclasses import fields
from inspect import signature
from pathlib import Path

import pytest
import sqlalchemy as sa
from xxhash import xxh3_128_hexdigest

import dedup as package
from dedup.cli import main
from tests.support import ROOT, Site, configure, dedup, facts, read_csv, write_csv
from tests.toy_forum import close, toy_forum
from tests.toy_pairs import labelled_pairs

FIXTURES = Path(__file__).parent / "fixtures"
TOLERANCE = 1e-3  # of a score, between processors


class Release:
    """The files that one release made."""

    def __init__(self, name):
        self.name, self.folder = name, FIXTURES / name
        self.interface, self.scores, self.status = map(self.json, ["interface", "scores", "status"])
        self.verdicts = read_csv(self.folder / "exports/verdicts.csv")

    def json(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())

    def store(self, name="store"):
        shutil.copy(self.folder / f"{name}.sqlite", "forum.db")
        return Site(f"sqlite:///{Path.cwd()}/forum.db")

    def model(self, name):
        """A copy of one of its models, in the test's folder."""
        if (self.folder / "models").is_dir():
            shutil.copytree(self.folder / "models", "models")
        else:
            with tarfile.open(self.folder / "models.tar.xz") as archive:
                archive.extraction_filter = getattr(tarfile, "data_filter", None)
                archive.extractall("models")
        return Path("models", name)

    def assert_has_keys(self, label, printed):
        for key, inner in self.interface["json_keys"][label].items():
            assert key in printed, label
            for row in printed[key][:1] if inner else []:
                assert set(inner) <= row.keys(), label


FIRST, SECOND = RELEASES = Release("0.1.0"), Release("0.2.0")
REVIEW = SECOND.json("review")
SENT = {tuple(sorted(map(int, pair), reverse=True)) for pair in REVIEW["sent"]}


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture
def old(release):
    return release.store()


def part_like(found, expected):
    """`found` without the keys that `expected` lacks: later versions may add keys and columns."""
    if isinstance(expected, dict):
        return {key: part_like(found[key], value) for key, value in expected.items()}
    if isinstance(expected, list):
        return [part_like(*both) for both in zip(found, expected, strict=True)]
    return found


def assert_has_verdicts(site, expected):
    """Each with its origin and its date, and no other."""
    assert part_like(site.export("--verdicts"), expected) == expected


def assert_has_scores(site, expected):
    scores = {f"{question} {original}": s for (question, original), s in site.pairs().items()}
    # Which weak pairs are stored depends on near ties and on a cut at 0.1.
    strong = {pair for found in (scores, expected) for pair in found if found[pair] > 0.11}
    compared = strong | (scores.keys() & expected.keys())
    assert len(compared) >= 0.9 * len(expected)
    assert {pair: scores.get(pair) for pair in compared} == pytest.approx(
        {pair: expected.get(pair) for pair in compared}, abs=TOLERANCE
    )


def test_the_store_opens_whole(release, old):
    assert part_like(facts("status", "--store", old.url), release.status) == release.status
    for table, columns in release.interface["tables"].items():
        assert old.sql(f"SELECT {', '.join(columns)} FROM {table}")
        today = [column["name"] for column in sa.inspect(old.engine).get_columns(table)]
        assert today[: len(columns)] == columns


@pytest.mark.parametrize("name", ["queue", "new", "all", "semicolons", "clusters", "verdicts"])
def test_the_store_gives_the_same_exports(release, old, name):
    flags = [] if name == "queue" else [f"--{name}"]
    printed = facts("export", "out.csv", "--store", old.url, *flags)
    release.assert_has_keys(" ".join(["export", *flags]), printed)
    separator = ";" if name == "semicolons" else ","
    expected = read_csv(release.folder / f"exports/{name}.csv", delimiter=separator)
    rows = read_csv("out.csv", delimiter=separator)
    assert list(rows[0])[: len(expected[0])] == list(expected[0])
    assert part_like(rows, expected) == expected


@pytest.mark.parametrize("flags", [[], ["--full"]])
def test_another_run_keeps_verdicts_cluster_ids_and_exported_marks(release, old, flags):
    clusters = old.clusters()
    summary = old.run(*flags)
    assert summary["questions"] == release.status["questions"]
    assert (summary["new"], summary["changed"], summary["removed"]) == (0, 0, 0)
    assert_has_verdicts(old, release.verdicts)

    # The shipped model may have changed. Confirmed pairs stay together whatever it says.
    now = old.clusters()
    assert all(now[key] == members for key, members in clusters.items() if members in now.values())
    for row in release.verdicts:
        pair = {int(row["question_id"]), int(row["original_id"])}
        before, after = ([key for key in found if found[key] >= pair] for found in (clusters, now))
        assert row["verdict"] == "undo" or before == after, row
    sent = {(29, 1), (31, 13)} if release is FIRST else SENT
    assert not sent & set(old.queue("--new"))
    assert len(facts("status", "--store", old.url)["runs"]) == len(release.status["runs"]) + 1


def test_saved_verdicts_are_restored(release, old):
    old.do("drop", "--yes")
    old.run()
    old.do("import", release.folder / "exports/verdicts.csv")
    for saved, row in zip(release.verdicts, old.export("--verdicts"), strict=True):
        assert (row["pair"], row["verdict"]) == (saved["pair"], saved["verdict"])
        assert (row["origin"] == "moderator") == (saved["origin"] == "moderator")


@pytest.mark.parametrize(("name", "separator"), [("queue", ","), ("all", ","), ("semicolons", ";")])
def test_a_sheet_that_was_out_for_review_is_imported(release, old, name, separator):
    rows = read_csv(release.folder / f"exports/{name}.csv", delimiter=separator)
    judged = {frozenset([row["question_id"], row["original_id"]]) for row in release.verdicts}
    yes, no, *_ = (row for row in rows if {row["question_id"], row["original_id"]} not in judged)
    yes["verdict"], no["verdict"] = "yes", "no"
    write_csv("reviewed.csv", rows, "utf-8-sig", delimiter=separator)
    printed = facts("import", "reviewed.csv", "--store", old.url)
    release.assert_has_keys("import", printed)
    assert (printed["confirmed"], printed["rejected"]) == (1, 1)
    assert (is_in_one_cluster(old, yes["pair"]), is_in_one_cluster(old, no["pair"])) == (
        True,
        False,
    )


@pytest.mark.parametrize("name", REVIEW["unread"])
@pytest.mark.parametrize("through_folder", [False, True])
def test_a_workbook_and_a_pages_file_come_back_after_the_upgrade(name, through_folder):
    old, file = with_review_folder(), SECOND.folder / "unread" / name
    if through_folder:
        shutil.copy(file, f"review/late-{name}")
        assert old.run()["imported"] == 2
    else:
        old.do("import", file)
    given = {ids_in(row["pair"]): row for row in old.export("--verdicts")}
    for pair, verdict in REVIEW["unread"][name].items():
        row = given.pop(ids_in(pair))
        assert (row["verdict"], row["origin"]) == (verdict, "moderator")
        assert is_in_one_cluster(old, pair) == (verdict == "yes")
    assert part_like(list(given.values()), SECOND.verdicts) == SECOND.verdicts


def ids_in(pair):
    return frozenset(map(int, pair.removeprefix("p").split("_")))


def is_in_one_cluster(site, pair):
    return any(members >= ids_in(pair) for members in site.groups())


def with_review_folder(is_moved=False):
    """The store of 0.2.0 beside its review folder: as that release left it, or copied elsewhere."""
    old, folder = SECOND.store(), Path("review").resolve()
    shutil.copytree(SECOND.folder / "review", folder, copy_function=shutil.copy)
    configure("review.folder = 'review'")
    for name, file in {} if is_moved else REVIEW["files"].items():
        # That release knew a sheet by the hash of its path, which is another in each test.
        key = xxh3_128_hexdigest(bytes(folder / name))
        old.sql(f"UPDATE dedup_sheet_verdicts SET sheet = '{key}' WHERE sheet = '{file['key']}'")
        os.utime(folder / name, (file["saved_at"], file["saved_at"]))
    return old


@pytest.mark.parametrize("is_moved", [False, True])
def test_the_review_folder_read_again_changes_nothing_and_no_pair_is_sent_again(is_moved):
    old = with_review_folder(is_moved)
    tonight, tomorrow = old.run(), old.run()
    assert (tonight["imported"], tomorrow["imported"], tomorrow["warnings"]) == (0, 0, [])
    assert is_moved or not tonight["warnings"]
    assert_has_verdicts(old, SECOND.verdicts)
    listed = {
        (int(row["question_id"]), int(row["original_id"])) for row in read_csv(tonight["sheet"])
    }
    assert listed and not listed & SENT


def test_the_review_folders_sheets_can_be_corrected_and_finished():
    old = with_review_folder()
    # A night that was reviewed, and one that was not.
    sheets = sorted(Path("review").glob("pairs-*.csv"), key=lambda path: len(path.name))
    expected = {ids_in(row["pair"]): row["verdict"] for row in SECOND.verdicts}
    for sheet in sheets:
        rows = read_csv(sheet)
        rows[0]["verdict"] = expected[ids_in(rows[0]["pair"])] = "no"
        write_csv(sheet, rows, "utf-8-sig")
    assert old.run()["imported"] == len(sheets) == 2
    assert {ids_in(row["pair"]): row["verdict"] for row in old.export("--verdicts")} == expected


def test_learned_weights_still_give_the_scores():
    configure("match.shortcuts = false\nlearn.auto = true")
    old, model = SECOND.store("learned"), SECOND.model("adapted")
    for flags in [[], ["--full"]]:
        old.run("--model", model, *flags)
        assert_has_scores(old, SECOND.json("learned")["pairs"])


@pytest.mark.parametrize("name", ["adapted", "published-cnn", "published-lstm"])
def test_a_model_scores_a_forum_as_before(release, name, new_database):
    configure("match.shortcuts = false")
    site, expected = Site(new_database("sqlite")), release.scores[name]
    run = "run", release.folder / "questions.csv", "--store", site.url
    assert facts(*run, "--model", release.model(name))["threshold"] == expected["threshold"]
    site.do("import", release.folder / "closures.csv")
    dedup(*run, "--full")
    assert_has_scores(site, expected["pairs"])


@pytest.mark.parametrize("name", FIRST.scores)
def test_a_model_classifies_pairs_as_before(release, name):
    model = release.model(name)
    found = facts("evaluate", "--pairs", release.folder / "pairs.csv", "--model", model)
    release.assert_has_keys("evaluate --pairs", found)
    for key, expected in release.scores[name]["evaluation"].items():
        if key == "calibration":
            for band, before in zip(found[key], expected, strict=True):
                assert part_like(band, before) == pytest.approx(before, abs=TOLERANCE)
        elif key == "worst_mistakes":
            scores = [[mistake["score"] for mistake in some] for some in (found[key], expected)]
            assert scores[0] == pytest.approx(scores[1], abs=TOLERANCE)
        else:
            assert found[key] == pytest.approx(expected, abs=TOLERANCE), key


def adapted_from(release, base):
    """The adapted model, as if made from another base. With None, the plain distilled model."""
    folder = release.model("adapted")
    manifest = json.loads((folder / "model.json").read_text())
    if base:
        manifest["adaptation"]["base"] = base
    else:
        del manifest["adaptation"]
    (folder / "model.json").write_text(json.dumps(manifest))
    return folder


@pytest.mark.parametrize("name", ["adapted", "distilled", "published-cnn", "published-lstm"])
def test_a_model_can_be_adapted(release, name, new_database):
    configure("train.teacher = ''")
    if name.startswith("published"):
        start = release.model(name)
    else:
        start = adapted_from(release, "cnn" if name == "adapted" else None)
    forum, closures = toy_forum(new_database("sqlite"), 200)
    forum.run("--model", start)
    close(forum, closures)
    trained = facts("train", "--out", "model", "--store", forum.url)
    release.assert_has_keys("train", trained)
    assert trained["base"] == ("cnn" if name == "adapted" else str(start.resolve()))
    assert trained["after"] >= trained["before"]
    assert forum.run("--model", "model")["questions"] == 200


def test_the_example_config_runs(release, old):
    shutil.copy(release.folder / "config.example.toml", "dedup.toml")
    assert old.run()["questions"] == release.status["questions"]


def test_every_config_key_is_known(release):
    configure(
        "".join(f"{key} = {{}}\n" for key in [*release.interface["config_keys"], "match.typo"])
    )
    faults = dedup("status", status=2).stderr
    assert "Unknown key match.typo" in faults
    assert faults.count("Unknown key") == 1


def test_every_command_has_its_flags(release):
    for name, flags in release.interface["commands"].items():
        today = {flag: option for option in main.commands[name].params for flag in option.opts}
        for flag, choices in flags.items():
            assert flag in today, name
            assert set(choices) <= set(getattr(today[flag].type, "choices", choices))


def test_commands_print_their_json_keys(release, old):
    release.assert_has_keys("init", facts("init", old.url, "--config", "written.toml"))
    release.assert_has_keys("run", old.run())
    for words in ["status", "evaluate", "similar tire", "report report.html", "drop --yes"]:
        release.assert_has_keys(words.split()[0], facts(*words.split(), "--store", old.url))
    configure("[train]\nepochs = 1\nvector_size = 8\nvector_epochs = 1\nunits = 4")
    pairs = write_csv("pairs.csv", list(labelled_pairs(100, seed=0)))
    trained = facts("train", "--recipe", "lstm", "--pairs", pairs, "--dev", pairs, "--out", "model")
    release.assert_has_keys("train --recipe", trained)


def test_the_python_names_remain(release, old):
    assert set(release.interface["all"]) <= set(package.__all__)
    assert all(hasattr(package, name) for name in package.__all__)
    assert set(release.interface["run_parameters"]) <= signature(package.run).parameters.keys()
    summary = package.run(old.url)
    assert isinstance(summary, package.Summary)
    assert set(release.interface["summary_fields"]) <= {field.name for field in fields(summary)}
    with pytest.raises(package.InputError):
        package.run("missing.csv")


def test_the_python_functions_keep_their_parameters_and_columns():
    for owner, key in [(package, "parameters"), (package.Results, "methods")]:
        for name, parameters in SECOND.interface[key].items():
            assert set(parameters) <= signature(getattr(owner, name)).parameters.keys(), name
    with package.open_store(SECOND.store().url) as results:
        for name, columns in SECOND.interface["frames"].items():
            assert set(columns) <= set(getattr(results, name)()), name


def test_the_version_is_the_changelogs_latest():
    latest = re.search(r"^## (.+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert dedup("--version").stdout.split()[-1] == latest
