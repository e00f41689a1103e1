"""The commands that train and evaluate models."""

import shlex
from dataclasses import asdict
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Any

import click

from dedup.cli.shared import FILE, Invocation, command, counted, device_option, gain, model_option
from dedup.errors import InputError

if TYPE_CHECKING:
    from dedup.config import Config
    from dedup.evaluation.pairs import PairEvaluation
    from dedup.evaluation.pointers import PointerBacktest

PUBLISHED = ("multi-input-cnn", "mc-blstm", "lstm", "blstm")
DISTILLED = ("cnn", "distilled-blstm")
PAIRS_HELP = "A table with the columns text1, text2 and label, or Quora's."


@command("train")
@click.option(
    "--recipe", type=click.Choice(PUBLISHED + DISTILLED), help="What to train on --pairs."
)
@click.option("--pairs", type=FILE, multiple=True, help=f"{PAIRS_HELP} May be repeated.")
@click.option(
    "--dev",
    type=FILE,
    help="Pairs by which to judge the new model. By default, a tenth of --pairs is set aside.",
)
@click.option(
    "--texts",
    type=FILE,
    multiple=True,
    help="A table with a title column, for more text to learn from. May be repeated.",
)
@click.option(
    "--forums",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    multiple=True,
    help="A folder of labelled forums of one kind, for the pair classifier. May be repeated.",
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
    "--force", is_flag=True, help="Write a recipe's new model even if it does not beat --model."
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The new model's folder.",
)
@model_option
@device_option
def train(
    call: Invocation,
    recipe: str | None,
    pairs: tuple[Path, ...],
    dev: Path | None,
    texts: tuple[Path, ...],
    forums: tuple[Path, ...],
    vectors: str | None,
    as_published: bool,
    force: bool,
    out: Path,
    model: str | None,
    device: str | None,
) -> None:
    """Adapt the store's model, or --model, to its forum's text and verdicts.

    With --recipe, train a new model on labelled pairs instead. The first four recipes are
    published models. cnn and distilled-blstm are those behind the shipped models, and need a
    teacher; with --model they keep its tower, and train only the pair classifier. A recipe that
    was stopped resumes when run again.
    """
    if not recipe:
        if pairs or dev or texts or forums or vectors or as_published or force:
            raise InputError(
                "Training on files needs a --recipe. To adapt to a store, give only --out."
            )
        _adapt(call, out, model, device)
        return
    if not pairs or (model and recipe not in DISTILLED):
        raise InputError("A recipe trains a new model on --pairs FILE. Give that, and no --model.")
    if forums and recipe not in DISTILLED:
        raise InputError(f"Only {' and '.join(DISTILLED)} learn from --forums. Leave that out.")
    if recipe in DISTILLED and (vectors or as_published):
        raise InputError(
            f"The recipe {recipe} learns from a teacher. Leave out --vectors and "
            f"--as-published, or choose among {', '.join(PUBLISHED)}."
        )
    settings = call.settings(device=device, vectors=vectors)

    from dedup.io.batches import logged_progress
    from dedup.training import recipes

    job = recipes.TrainingJob(recipe, out, pairs, texts, dev, as_published, forums, model, force)
    with logged_progress():
        facts = recipes.train(job, settings.train, settings.match.device)
    lines = [f"Wrote a copy of {model} to {out}." if facts["keeps_start"] else f"Wrote {out}."]
    if "curve" in facts:
        lines.append(
            "Epoch {best_epoch} of {epochs} was the best: accuracy {dev_accuracy:.2%} on dev. "
            "The learning curve is in {curve}.".format(**facts)
        )
    call.answer(facts, *lines, *_advice(facts, shlex.quote(str(out))))


def _advice(facts: dict[str, Any], out: str) -> list[str]:
    baseline = facts["baseline"]
    lines = [
        f"On {counted(facts['held_out'], 'held-out pair')}, the new model's accuracy is "
        f"{facts['accuracy']:.1%}, and that of {baseline} is {facts['baseline_accuracy']:.1%}."
    ]
    if not facts["can_rank"]:
        return [*lines, f"Next: dedup evaluate --pairs FILE --model {out}"]
    if facts["is_better"]:
        return [
            *lines,
            "So the new model is the better one for questions like these.",
            f"Next: dedup run SOURCE --model {out}",
        ]
    is_ahead = facts["accuracy"] > facts["baseline_accuracy"]
    cause = "The gain may be chance" if is_ahead else "The new model is no better"
    return [
        *lines,
        f"{cause}, so keep {baseline}. More pairs may change that.",
        f"Next: dedup run SOURCE --model {shlex.quote(baseline)}",
    ]


def _adapt(call: Invocation, out: Path, model: str | None, device: str | None) -> None:
    settings = call.settings(model=model, device=device)

    from dedup.io.batches import logged_progress
    from dedup.training.adapt import adapt

    with logged_progress():
        facts = adapt(settings, out)
    lines = [
        f"Adapted {facts['base']} to {counted(facts['questions'], 'question')} and "
        f"{counted(facts['verdicts'], 'verdict')}, and wrote {out}.",
        *(
            f"  From {step['name']}: {_figures(step)}{'' if step['is_kept'] else '; taken back'}."
            for step in facts["steps"]
        ),
        *(f"  {note}" for note in facts["notes"]),
    ]
    if "after" in facts:
        lines.append(f"On the newest verdicts: {_figures(facts)}.")
        lines.append(gain(facts["gain_interval"]))
    if not facts["is_better"]:
        lines.append(f"The result is no better: it ranks pairs just as {facts['base']} does.")
    if facts["is_calibrated"]:
        lines.append(
            f"Its scores are calibrated probabilities. Its own threshold is {facts['threshold']}."
        )
    if facts["is_better"] or facts["is_calibrated"]:
        then = f"run {'' if settings.source.url else 'SOURCE '}--model {shlex.quote(str(out))}"
        lines.append(f"Next: {call.next_command(then, settings.store_url)}")
    call.answer(facts, *lines)


def _figures(check: dict[str, Any]) -> str:
    return "{before:.3g} before, {after:.3g} after ({measure}; {held_out:,} held out)".format(
        **check
    )


@command("evaluate")
@click.option("--pairs", type=FILE, help=PAIRS_HELP)
@model_option
@click.option("--threshold", type=float, help="The score from which a pair counts as flagged.")
@device_option
def evaluate(
    call: Invocation,
    pairs: Path | None,
    model: str | None,
    threshold: float | None,
    device: str | None,
) -> None:
    """Backtest the job on the store's history, against its verdicts and its helpers' pointers.

    With --pairs, measure the model on those instead, and show its worst mistakes.
    """
    settings = call.settings(model=model, threshold=threshold, device=device)
    match = settings.match
    if not pairs:
        _evaluate_forum(call, settings)
        return

    from dedup.evaluation.pairs import evaluate_pairs
    from dedup.models.bundle import load_model
    from dedup.models.info import DEFAULT_MODEL

    loaded = load_model(match.model or DEFAULT_MODEL, match.device)
    result = evaluate_pairs(loaded, pairs, threshold or loaded.classifying_threshold)
    call.answer(asdict(result), *_describe(result))


def _evaluate_forum(call: Invocation, settings: "Config") -> None:
    from dedup.evaluation.forum import evaluate_forum
    from dedup.evaluation.pointers import backtest_pointers

    facts, by_pointers = evaluate_forum(settings), backtest_pointers(settings.store_url)
    lines = [*_describe_pointers(by_pointers), ""] if by_pointers else []
    if facts:
        then = call.next_command("report report.html", settings.store_url)
        lines += [*_describe_backtest(facts), "", f"Next, to see it drawn: {then}"]
    elif by_pointers:
        lines.append("To measure the queue too, import a reviewed export or past closures.")
    else:
        raise InputError(
            "The store has no confirmed duplicates to measure by, and no reply that points to an "
            "older topic. Import a reviewed export or past closures with `dedup import`, or give "
            "--pairs FILE."
        )
    call.answer(facts | {"pointers": by_pointers and asdict(by_pointers)}, *lines)


def _describe_pointers(result: "PointerBacktest") -> list[str]:
    def shares(hits: dict[str, float]) -> str:
        return "".join(f"{share:10.1%}" for share in hits.values())

    weights = f"fitted to {result.fitted_to:,} of the forum's questions" if result.fitted_to else ""
    return [
        f"Helpers pointed {counted(result.questions, 'question')} to an older topic. From what "
        f"the forum held when each was asked, {result.model} ranked such a topic:",
        f"{'':20}{'first':>10}{'in top 3':>10}{'in top 10':>10}",
        f"{'as a suggestion':20}{shares(result.hits)}",
        f"{'as a duplicate':20}{shares(result.duplicate_hits)}",
        f"Of {counted(result.strong, 'first suggestion')} strong enough for a notice, "
        f"{result.strong_hits:,} named the helper's topic. Other topics may answer a question too.",
        f"The suggestion score uses weights {weights or 'as shipped'}.",
    ]


def _describe_backtest(facts: dict[str, Any]) -> list[str]:
    which = " newer than those it learned from" if facts["skips_learned"] else ""
    lines = [
        f"{facts['model']} on {counted(facts['questions'], 'question')}{which}, of which "
        f"{facts['duplicates']:,} are known duplicates:",
        f"{facts['found']:9,} found at the threshold {facts['threshold']:g}",
        f"{facts['lost_below_threshold']:9,} ranked first, but below the threshold",
        f"{facts['lost_in_reranking']:9,} lost in reranking: another candidate scored higher",
        f"{facts['lost_in_retrieval']:9,} lost in retrieval: no original was a candidate",
        f"Average precision {facts['average_precision']:.3f}. Like recall, it counts only the "
        f"{counted(facts['closed_duplicates'], 'duplicate')} that the forum closed on its own."
        if facts["closed_duplicates"]
        else "Moderators confirmed all of these from dedup's own sheets, so they say nothing of "
        "how many it misses. For a recall, import the forum's past closures.",
        "",
        "threshold  flagged  confirmed  rejected  precision  of judged  recall",
    ]
    for point in facts["by_threshold"]:
        shares = point["judged_precision"], point["recall"]
        judged, recall = ("-" if share is None else f"{share:.1%}" for share in shares)
        lines.append(
            "{threshold:9g} {flagged:8,} {confirmed:10,} {rejected:9,} {precision:10.1%} "
            "{judged:>10} {recall:>7}".format(**point | {"judged": judged, "recall": recall})
        )
    return [
        *lines,
        "Precision counts a pair without a verdict as wrong, so the true one is higher.",
    ]


def _describe(result: "PairEvaluation") -> list[str]:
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
