"""Rebuild a shipped model's pair classifiers, and with --tower its tower too.

The script chooses the training rows, writes them beside OUT, and hands them to `dedup train`.
docs/data.md says how DATA is laid out.
"""

import argparse
import csv
import shutil
from pathlib import Path
from zlib import crc32

import pandas as pd

from dedup.cli import main as dedup
from dedup.clustering.duplicates import connected_components
from dedup.models.bundle import load_model, save_model
from dedup.models.info import DEFAULT_MODEL
from dedup.training.forums import ENDS, LINKS, QUESTIONS

RECIPES = {"cnn": "cnn", "blstm": "distilled-blstm"}
FORUMS = {
    "questions": "askubuntu meta-stackexchange qatarliving biology crypto closed-sites",
    "trackers": "jquery firefox eclipse qooxdoo fluid cyrus shellcheck seamonkey xamarin",
    "support": "gbadev urho3d redash",
    "pairs": "quora",
}
QUORA_SHARE, MAX_TOPIC = 20, 1000  # one topic in so many is taken, unless it has so many questions
PAIR_FILES, PAIRS_PER_FILE = ("medical", "lcqmc-zh"), 1200
DEV, DEV_PAIRS = "quora-pairs/dev.tsv.gz", 2000
VERDICTS = Path(__file__).with_name("training-verdicts.csv")


def read(path: Path, quoting: int = csv.QUOTE_NONE) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t", quoting=quoting, dtype=str, keep_default_na=False)


def write(table: pd.DataFrame, path: Path, flag: str) -> list[str]:
    table.to_csv(path, index=False)
    return [flag, str(path)]


def quora_pairs(data: Path) -> pd.DataFrame:
    """Without the `in_forum` pairs, of which the quora test forum is made."""
    pairs = read(data / "quora-pairs/train.tsv.gz", csv.QUOTE_MINIMAL)
    return pairs[pairs["in_forum"] == "0"]


def copy_quora(data: Path, forum: Path) -> None:
    """Some of Quora's topics as a forum. A title's checksum is its id, which shuffles them."""
    pairs = quora_pairs(data)
    titles = pairs[["question1", "question2"]]
    topics = pd.Series(connected_components(titles.itertuples(index=False)))
    ids = pd.Series([crc32(title.encode()) for title in topics.index], topics.index)
    by_topic = ids.groupby(topics)
    is_taken = by_topic.transform("min") % QUORA_SHARE == 0
    ids = ids[is_taken & (by_topic.transform("size") < MAX_TOPIC)].drop_duplicates()
    pd.DataFrame({"id": ids, "title": ids.index, "body": ""}).to_csv(forum / QUESTIONS, index=False)
    links = titles[pairs["is_duplicate"] == "1"].apply(lambda side: side.map(ids)).dropna()
    links.astype(int).to_csv(forum / LINKS, header=list(ENDS), index=False)


def copy_threads(source: Path, forum: Path) -> None:
    """Pointers stand in for links. Chains of them join unrelated topics, so none is taken."""
    shutil.copyfile(source / QUESTIONS, forum / QUESTIONS)
    pointers = pd.read_csv(source / "pointers.csv").drop_duplicates("question_id", keep=False)
    links = pointers[~pointers["original_id"].isin(pointers["question_id"])]
    links[["question_id", "original_id"]].to_csv(forum / LINKS, header=list(ENDS), index=False)


def tower_inputs(data: Path, folder: Path) -> list[str]:
    bugs = read(data / "titles/bug-pairs.tsv.gz").assign(is_duplicate=1)
    # Large sites give a smaller share of their titles, so that none drowns the rest.
    sites = read(data / "titles/titles.tsv.gz").groupby("source")["title"]
    titles = pd.concat(site.head(int(70 * len(site) ** 0.5)) for _, site in sites).to_frame()
    return [
        *write(quora_pairs(data), folder / "quora.csv", "--pairs"),
        *write(bugs, folder / "bugs.csv", "--pairs"),
        *write(titles, folder / "titles.csv", "--texts"),
    ]


def classifier_inputs(data: Path, folder: Path, left_out: list[str]) -> list[str]:
    flags, verdicts = [], pd.read_csv(VERDICTS)
    for name in PAIR_FILES:
        pairs = read(data / f"pairs/{name}.tsv.gz").head(PAIRS_PER_FILE)
        flags += write(pairs, folder / f"{name}.csv", "--pairs")
    for kind, names in FORUMS.items():
        shutil.rmtree(folder / kind, ignore_errors=True)
        for name in set(names.split()) - set(left_out):
            forum = folder / kind / name
            forum.mkdir(parents=True)
            if kind == "pairs":
                copy_quora(data, forum)
            elif kind == "support":
                copy_threads(data / "threads" / name, forum)
            else:
                for file in (QUESTIONS, LINKS):
                    shutil.copyfile(data / "training-forums" / name / file, forum / file)
            verdicts[verdicts["forum"] == name].to_csv(forum / "verdicts.csv", index=False)
        flags += ["--forums", str(folder / kind)]
    return flags


def share_classifiers(tower: str, out: Path) -> None:
    """Both towers learn from one teacher, so the default model's classifiers serve either."""
    model, default = load_model(tower, "cpu"), load_model(DEFAULT_MODEL, "cpu")
    model.classifiers, model.config.classifiers = default.classifiers, default.config.classifiers
    model.config.threshold = default.threshold
    save_model(model, out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=RECIPES)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tower", action="store_true", help="distil it again; this takes hours")
    parser.add_argument("--without", nargs="+", default=[], metavar="FORUM", help="leave these out")
    args = parser.parse_args()
    folder = args.out.with_name(f"{args.out.name}.inputs")
    folder.mkdir(parents=True, exist_ok=True)
    dev = write(
        read(args.data / DEV, csv.QUOTE_MINIMAL).head(DEV_PAIRS), folder / "dev.csv", "--dev"
    )

    def train(out: Path, *flags: str) -> None:
        # With --dev, no pair is set aside; with --force, the new model is always written.
        words = ["train", "--recipe", RECIPES[args.model], "--out", str(out), "--force", *dev]
        dedup([*words, *flags], standalone_mode=False)

    tower = args.model
    if args.tower:
        tower = str(folder / "tower")
        train(Path(tower), *tower_inputs(args.data, folder))
    if args.model != DEFAULT_MODEL:
        share_classifiers(tower, args.out)
        return
    config = folder / "dedup.toml"
    config.write_text('[train]\nteacher = "granite"\n')
    inputs = classifier_inputs(args.data, folder, args.without)
    train(args.out, "--config", str(config), "--model", tower, *inputs)


if __name__ == "__main__":
    main()
