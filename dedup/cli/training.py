"""The commands that make models and measure them."""

from dataclasses import asdict
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING

import click

from dedup.cli.shared import FILE, Invocation, command, counted, device_option
from dedup.errors import InputError

if TYPE_CHECKING:
    from dedup.training.evaluation import Evaluation

PUBLISHED = ("multi-input-cnn", "mc-blstm", "lstm", "blstm")
DISTILLED = ("cnn", "distilled-blstm")
PAIRS_HELP = "A table with the columns text1, text2 and label, or Quora's."


@command("train")
@click.option(
    "--recipe", type=click.Choice(PUBLISHED + DISTILLED), required=True, help="What to train."
)
@click.option(
    "--pairs", type=FILE, multiple=True, required=True, help=f"{PAIRS_HELP} May be repeated."
)
@click.option(
    "--dev",
    type=FILE,
    help="Pairs by which to choose the best epoch. By default, a tenth of --pairs is set aside.",
)
@click.option(
    "--texts",
    type=FILE,
    multiple=True,
    help="A table with a title column, for more text to learn from. May be repeated.",
)
@click.option(
    "--vectors",
    metavar="KIND|FILE",
    help="word2vec (the default), fasttext, doc2vec, word2vec-tfidf, or a GloVe or word2vec file.",
)
@click.option(
    "--as-published",
    is_flag=True,
    help="Train the paper's exact network. The job cannot use the LSTMs in this form.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The new model's folder.",
)
@device_option
def train(
    call: Invocation,
    recipe: str,
    pairs: tuple[Path, ...],
    dev: Path | None,
    texts: tuple[Path, ...],
    vectors: str | None,
    as_published: bool,
    out: Path,
    device: str | None,
) -> None:
    """Train a model on labelled pairs.

    The first four recipes are published models. cnn and distilled-blstm are those behind the
    shipped models, and need a teacher. A training that was stopped resumes when run again.
    """
    if recipe in DISTILLED and (dev or vectors or as_published):
        raise InputError(
            f"The recipe {recipe} learns from a teacher. Leave out --dev, --vectors and "
            f"--as-published, or choose among {', '.join(PUBLISHED)}."
        )
    settings = call.settings(device=device, vectors=vectors)

    from dedup.training import recipes

    order = recipes.Order(recipe, out, pairs, texts, dev, as_published)
    facts = recipes.train(order, settings.train, settings.match.device)
    lines = [f"Wrote {out}."]
    if "curve" in facts:
        lines.append(
            "Epoch {best_epoch} of {epochs} was the best: accuracy {dev_accuracy:.2%} on dev. "
            "The learning curve is in {curve}.".format(**facts)
        )
    use = "run SOURCE" if facts["can_rank"] else "evaluate --pairs FILE"
    call.answer(facts, *lines, f"Next: dedup {use} --model {out}")


@command("evaluate")
@click.option("--pairs", type=FILE, required=True, help=PAIRS_HELP)
@click.option("--model", metavar="NAME|DIR", help="A shipped model, or a trained one's folder.")
@click.option("--threshold", type=float, help="The score from which a pair counts as flagged.")
@device_option
def evaluate(
    call: Invocation, pairs: Path, model: str | None, threshold: float | None, device: str | None
) -> None:
    """Measure a model on labelled pairs, and show its worst mistakes."""
    match = call.settings(model=model, threshold=threshold, device=device).match

    from dedup.models import DEFAULT_MODEL, load_model
    from dedup.training.evaluation import evaluate_pairs

    loaded = load_model(match.model or DEFAULT_MODEL, match.device)
    result = evaluate_pairs(loaded, pairs, threshold or loaded.classifying_threshold)
    call.answer(asdict(result), *_describe(result))


def _describe(result: "Evaluation") -> list[str]:
    lines = [
        f"{result.model} on {counted(result.pairs, 'pair')}, with "
        f"{counted(result.duplicates, 'duplicate')}:",
        f"  accuracy {result.accuracy:.2%} and F1 {result.f1:.3f} at the threshold "
        f"{result.threshold:g} (precision {result.precision:.3f}, recall {result.recall:.3f})",
        f"  average precision {result.average_precision:.3f}",
        "",
        f"Calibration (mean error {result.calibration_error:.3f}):",
        "  scores       pairs  mean score  duplicates",
    ]
    band = "  {start:.1f}-{end:.1f} {pairs:10,} {mean_score:11.2f} {duplicate_share:11.0%}"
    lines += [band.format(**facts) for facts in result.calibration]
    for is_duplicate, heading in ((False, "Flagged, but not duplicates:"), (True, "Missed:")):
        mistakes = [m for m in result.worst_mistakes if m["is_duplicate"] == is_duplicate]
        lines += ["", heading] if mistakes else []
        for mistake in mistakes:
            one, other = (_printable(str(mistake[side])) for side in ("text1", "text2"))
            lines += [f"  {mistake['score']:.2f}  {one}", f"        {other}"]
    return lines


def _printable(text: str) -> str:
    return shorten("".join(filter(str.isprintable, text)), 200, placeholder="…")
