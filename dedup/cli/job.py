"""The operator's commands."""

import logging
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from dedup.cli.shared import (
    FILE,
    Invocation,
    command,
    counted,
    device_option,
    gain,
    model_option,
)
from dedup.errors import InputError
from dedup.records import Learning, Summary, now

log = logging.getLogger(__name__)

RERANKER_HINT = (
    "To find more repeats in other words, add --reranker granite --budget 15m. On Q&A sites, it "
    "ranks a known duplicate first 30 to 50% more often. It needs "
    "pip install '.[transformers]' and a download of 100 MB."
)


@command("init")
@click.argument("url", metavar="SOURCE")
@click.option("--prefix", help="The table prefix, where one database holds several forums.")
@click.option("--replies", metavar="FILE|TABLE", help="The replies, if SOURCE has none of its own.")
def init(call: Invocation, url: str, prefix: str | None, replies: str | None) -> None:
    """Write a config for SOURCE: a database's URL, a backup or a file of questions.

    If the file's name holds a date, each run reads the newest file of that series. With the extra
    `transformers` installed, it also downloads the transformer that suits the forum.
    """
    from dedup.cli.init_config import write_config
    from dedup.config import DEFAULT_FILE
    from dedup.io.database import Database

    path = call.config_file or Path(os.environ.get("DEDUP_CONFIG") or DEFAULT_FILE)
    survey, store = write_config(url, call.store, prefix, replies, path)
    warnings = [*survey.warnings, *store.warnings]
    for warning in warnings:
        log.warning(warning)
    tables = f"the schema {store.schema} of " if store.schema else ""
    place = Database(store.url) if store.url else "the forum's database"
    where = [
        f"The store will grow to about {max(survey.store_bytes / 1e6, 1):,.0f} MB, as tables "
        f"named dedup_* in {tables}{place}."
    ]
    if store.schema:
        where.append("A schema of their own keeps them out of the forum's backups and migrations.")
    if not store.url:
        where.append(f'To keep it outside, set url = "dedup.db" under [store] in {path}.')
    elif store.is_displaced:
        where.append(
            "This user may not create a schema, and in the forum's own they could break its "
            "backups. docs/tables.md says how to give them one."
        )
    call.answer(
        {"config": path, **survey._asdict(), "warnings": warnings}
        | {"suggestion": survey.suggestion._asdict()}
        | {"store": str(Database(store.url or url)), "schema": store.schema},
        f"Found {survey.engine}, with {counted(survey.questions, 'question')}. Wrote {path}.",
        *([f"Each run reads the newest file that fits {survey.series}."] if survey.series else []),
        *where,
        survey.suggestion.reason,
        *([survey.obstacle, f"Then uncomment [match] in {path}."] if survey.obstacle else []),
        f"Next: {call.next_command('run')}",
    )


@command("run")
@click.argument("source", required=False)
@click.option(
    "--replies",
    metavar="FILE",
    help="A file, table or SELECT of the replies. Known engines and dumps need none.",
)
@model_option
@click.option(
    "--reranker",
    metavar="NAME|DIR",
    help="granite, or any sentence-transformers model, to find more duplicates; or none.",
)
@click.option(
    "--budget",
    metavar="TIME",
    help="How long the reranker may read, such as 30s or 15m. The next run goes on from there.",
)
@device_option
@click.option(
    "--threshold",
    metavar="P",
    help="Flag pairs that score P or more. `default` returns to the model's own threshold.",
)
@click.option(
    "--precision",
    type=float,
    metavar="P",
    help="Or choose the threshold at which this share of them should be duplicates.",
)
@click.option(
    "--engine",
    type=click.Choice(["local", "ray"]),
    help="Work on this machine, or on the Ray cluster at the config's engine.address.",
)
@click.option("--full", is_flag=True, help="Redo everything. Verdicts and cluster ids are kept.")
@click.option("--same-forum", is_flag=True, help="Accept a source that has moved or shrunk.")
def run(call: Invocation, full: bool, same_forum: bool, **flags: Any) -> None:
    """Find the duplicates in SOURCE, a database URL, a backup or a file of questions.

    Only what changed since the last run is worked on. The store remembers the model, the reranker
    and the threshold or precision until others are named. With review.folder in the config, it also
    imports the verdicts in that folder's sheets, and writes the next sheet there.
    """
    from dedup.job.pipeline import run_job

    settings = call.settings(**flags)
    summary = run_job(settings, full=full, same_forum=same_forum)
    for warning in summary.warnings:
        log.warning(warning)
    words = "export pairs.csv" if summary.flagged else "status"
    last = f"Next: {call.next_command(words, settings.store_url)}"
    if settings.review.folder:
        written = f"Wrote {counted(summary.sheet_pairs, 'pair')} to {summary.sheet}."
        last = f"Imported {counted(summary.imported, 'verdict')}. "
        last += written if summary.sheet else "No pair is new, so there is no new sheet."
    target = f", for a precision of {summary.precision:g}" if summary.precision else ""
    call.answer(
        asdict(summary),
        f"{counted(summary.questions, 'question')}: {summary.new:,} new, {summary.changed:,} "
        f"changed, {summary.removed:,} removed ({summary.seconds} s on {summary.device}).",
        f"{counted(summary.flagged, 'pair')} to review at threshold {summary.threshold}{target}; "
        f"{counted(summary.clusters, 'cluster')}.",
        *_describe_advice(call, settings.store_url, summary),
        *_describe_reranking(summary),
        *([RERANKER_HINT] if _would_gain_from_reranker(summary, settings.match.reranker) else []),
        *([_describe_learning(summary.learning)] if summary.learning else []),
        last,
    )


def _describe_advice(call: Invocation, store_url: str, summary: Summary) -> list[str]:
    if not (advice := summary.advice):
        return []
    share = f"{advice.confirmed / advice.reviewed:.0%} of {counted(advice.reviewed, 'pair')}"
    if not advice.threshold or summary.precision:
        return [f"You confirmed {share}."]
    how = call.next_command(f"run --threshold {advice.threshold:g}", store_url)
    if not call.settings().source.url:
        how = how.replace("run", "run SOURCE", 1)
    if call.settings().match.threshold:
        how = f"set match.threshold = {advice.threshold:g}"
    if advice.more > 0:
        found = f"{counted(advice.more, 'more pair')} score{'s' * (advice.more == 1)} over"
        return [f"You confirmed {share}; {found} {advice.threshold:g}. To review them: {how}"]
    return [f"You confirmed {share}, but most over {advice.threshold:g}. For those alone: {how}"]


def _would_gain_from_reranker(summary: Summary, named: str | None) -> bool:
    """It is said once, after a forum's first run with the small model alone."""
    is_first_run = summary.new == summary.questions > 0
    is_english = not any("not in English" in warning for warning in summary.warnings)
    return (
        is_first_run and is_english and summary.model == "cnn" and not (named or summary.reranker)
    )


def _describe_reranking(summary: Summary) -> list[str]:
    done = summary.reranking
    if not done or not (done.read or done.left):
        return []
    line = f"{summary.reranker} read {counted(done.read, 'post')} in {done.seconds:.0f} s."
    if done.left:
        line += f" {counted(done.left, 'question')} still to rerank"
        line += f": about {counted(done.runs_left, 'more night')}." if done.runs_left else "."
    return [line]


def _describe_learning(learning: Learning) -> str:
    new = counted(learning.held_out, "new verdict")
    if learning.outcome == "waiting":
        return f"With {new}, the classifier waits for more before it is refitted."
    return (
        f"Refitted the classifier on {counted(learning.verdicts, 'verdict')}, and "
        f"{learning.outcome} the result. Average precision on {new}, held out: "
        f"{learning.before:.3f} before, {learning.after:.3f} after. {gain(learning.gain_interval)}"
    )


@command("status")
def status(call: Invocation) -> None:
    """Show what the store holds, and its last runs."""
    from dedup.review.report import overview
    from dedup.store import metadata, open_store, verdicts

    with open_store(call.settings().store_url) as store, store.reading() as db:
        facts = overview(db, verdicts.load(db))
        facts["reranker"] = (metadata.load(db).reranker or {}).get("name")
    counts = ("questions", "new", "changed", "removed", "flagged", "seconds")
    runs = [f"{'started (UTC)':21}{'status':11}" + "".join(f"{name:>10}" for name in counts)]
    for past in facts["runs"]:
        outcome = "".join(f"{past[name]:>10,}" for name in counts if name in past)
        runs.append(f"{past['started_at']:21}{past['status']:11}{past['error'] or outcome}")
    for latest in facts["runs"][:1]:
        runs += [f"The last run warned: {warning}" for warning in latest.get("warnings", [])]
    reranker = f" with the reranker {facts['reranker']}" if facts["reranker"] else ""
    threshold = f", threshold {facts['threshold']}"
    has_results = facts["clusters"] or any(past["status"] == "done" for past in facts["runs"])
    call.answer(
        facts,
        f"Source: {facts['source']}",
        f"Model: {facts['model']}{reranker}{threshold if has_results else ''}",
        f"{counted(facts['questions'], 'question')}, {counted(facts['clusters'], 'cluster')}, "
        f"{counted(facts['flagged'], 'pair')} to review, "
        f"{facts['confirmed']:,} confirmed, {facts['rejected']:,} rejected"
        + f", {facts['related']:,} related"
        * bool(facts["related"]),
        "",
        *runs,
    )


@command("drop")
@click.option(
    "--verdicts", type=FILE, help="Where to save them.  [default: dedup-verdicts-DATE.csv]"
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def drop(call: Invocation, verdicts: Path | None, yes: bool) -> None:
    """Save the verdicts to a file, then remove dedup's tables."""
    from dedup.review.export import export_verdicts
    from dedup.review.output import unused_name
    from dedup.store import open_store, schema
    from dedup.store.cache import Cache

    if verdicts and verdicts.exists():
        raise InputError(f"{verdicts} exists already. Name a new file for the verdicts.")
    path = verdicts or unused_name(Path(f"dedup-verdicts-{now().date()}.csv"))
    settings = call.settings()
    with open_store(settings.store_url, exclusive=True) as store:
        if not yes:
            question = f"Save the verdicts to {path} and drop dedup's tables in {store.database}?"
            click.confirm(question, abort=True, err=True)
        saved = export_verdicts(store, path)
        with store.writing() as db:
            schema.drop(db)
        Cache(store, settings.store.cache).delete()
    call.answer(
        {"file": path, "verdicts": saved},
        f"Saved {counted(saved, 'verdict')} to {path}, and dropped dedup's tables.",
        f"After a new run, `dedup import {path}` restores them.",
    )
