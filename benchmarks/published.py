"""Train the published models and score them: one row of docs/published-models.md for each name.

A row that was stopped resumes. Rows share their word vectors through the work folder, in
which spacy_vectors.py must first write glove.txt for the rows that use it.
"""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from common import absolute, dedup, parser, print_row, questions
from quora_splits import write_splits
from score import Labels


class Row(NamedTuple):
    recipe: str
    split: str
    settings: dict
    as_published: bool = False
    runs_the_job: bool = False


GLOVE = {"vectors": "glove.txt"}
THESIS = GLOVE | {"remove_stop_words": False}  # as in its code; its text removes them
APPENDIX = THESIS | {"tied": False, "like_keras": True, "batch_size": 32}
SMALL = {"epochs": 2, "vector_epochs": 10}
ROWS = {
    "cnn": Row("multi-input-cnn", "wang", GLOVE, runs_the_job=True),
    "mc-blstm": Row("mc-blstm", "wang", GLOVE | {"epochs": 1}, runs_the_job=True),
    "cnn-published": Row("multi-input-cnn", "wang", {}, True),
    "mc-blstm-published": Row("mc-blstm", "thesis", THESIS, True),
    "appendix": Row("mc-blstm", "thesis", APPENDIX, True),
    "untied": Row("mc-blstm", "thesis", THESIS | {"tied": False, "epochs": 7}, True),
    "blstm-published": Row("blstm", "thesis", THESIS, True),
    "lstm-published": Row("lstm", "thesis", THESIS, True),
    "small-word2vec": Row("multi-input-cnn", "small", SMALL),
    "small-fasttext": Row("multi-input-cnn", "small", SMALL | {"vectors": "fasttext"}),
    "small-doc2vec": Row("multi-input-cnn", "small", SMALL | {"vectors": "doc2vec"}),
    "small-tfidf": Row("multi-input-cnn", "small", SMALL | {"vectors": "word2vec-tfidf"}),
    "small-no-spelling": Row("multi-input-cnn", "small", SMALL | {"spelling": False}),
    "small-glove": Row("multi-input-cnn", "small", SMALL | GLOVE),
}


def train(name: str, work: Path) -> dict:
    row, config = ROWS[name], work / f"{name}.toml"
    settings = row.settings | {"work_folder": "work"}
    config.write_text("".join(f"train.{k} = {json.dumps(v)}\n" for k, v in settings.items()))
    split = work / "splits" / row.split
    flags = ["--recipe", row.recipe, "--pairs", split / "train.csv", "--dev", split / "dev.csv"]
    flags += ["--texts", split / "texts.csv"] if (split / "texts.csv").exists() else []
    flags += ["--as-published"] if row.as_published else []
    return dedup("train", *flags, "--config", config, "--out", work / name, cwd=work)


def queue_ap(data: Path, model: Path) -> float:
    source = questions(data, "quora")
    with tempfile.TemporaryDirectory() as folder:
        dedup("run", source, "--model", model, cwd=folder)
        dedup("export", "pairs.csv", "--all", cwd=folder)
        return Labels(source.parent).score_pairs(pd.read_csv(Path(folder, "pairs.csv")))["queue_ap"]


def with_interval(accuracy: float, pairs: int) -> str:
    """In percent, with the normal approximation's 95% interval."""
    return f"{100 * accuracy:.2f} ± {196 * (accuracy * (1 - accuracy) / pairs) ** 0.5:.1f}"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("work", type=absolute, help="a scratch folder")
    arguments.add_argument("rows", nargs="+", choices=ROWS)
    arguments.add_argument("--dev-only", action="store_true", help="leave the test pairs unseen")
    args = arguments.parse_args()
    if not (args.work / "splits/small/test.csv").exists():
        write_splits(args.data, args.work / "splits")

    print_row("row", "best epoch", "threshold", "dev accuracy", "test accuracy", "quora queue_ap")
    for name in args.rows:
        row, model, trained = ROWS[name], args.work / name, train(name, args.work)
        cells = [
            name,
            "{best_epoch} of {epochs}".format(**trained),
            f"{trained['dev_threshold']:.2f}",
        ]
        cells.append(f"{100 * trained['dev_accuracy']:.2f}")
        if not args.dev_only:
            test = args.work / "splits" / row.split / "test.csv"
            tested = dedup("evaluate", "--model", model, "--pairs", test, cwd=args.work)
            cells.append(with_interval(tested["accuracy"], tested["pairs"]))
            cells.append(queue_ap(args.data, model) if row.runs_the_job else "")
        print_row(*cells)


if __name__ == "__main__":
    main()
