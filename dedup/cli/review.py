"""The commands that serve moderators."""

import logging
import shlex
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path

import click

from dedup.cli.shared import (
    COUNT,
    FILE,
    Invocation,
    command,
    counted,
    out_argument,
    semicolons_option,
    since_option,
)
from dedup.errors import InputError
from dedup.records import Kind

log = logging.getLogger(__name__)


@command("export")
@out_argument
@click.option("--limit", type=COUNT, metavar="N", help="Only the first N pairs or clusters.")
@since_option
@click.option("--new", is_flag=True, help="Only pairs that were in no earlier export.")
@click.option(
    "--kind",
    type=click.Choice(["repost", "repeat"]),
    help="Only pairs by one author (repost), or by two (repeat).",
)
@click.option("--open", "open_only", is_flag=True, help="No questions that the forum has closed.")
@click.option(
    "--top",
    type=COUNT,
    metavar="N",
    help="Each question's best N older matches, whatever their scores.",
)
@click.option("--all", "everything", is_flag=True, help="Every stored pair but the rejected ones.")
@click.option("--clusters", is_flag=True, help="The clusters instead, one row for each member.")
@click.option("--verdicts", is_flag=True, help="The verdicts instead, as a backup.")
@semicolons_option
def export(
    call: Invocation,
    out: Path,
    limit: int | None,
    since: datetime | None,
    new: bool,
    kind: Kind | None,
    open_only: bool,
    top: int | None,
    everything: bool,
    clusters: bool,
    verdicts: bool,
    separator: str,
) -> None:
    """Write the flagged pairs that await a verdict to OUT, best first.

    OUT.xlsx is a workbook, OUT.html a review page, and any other name a CSV. With - as OUT, the
    CSV goes to standard output.
    """
    from dedup.review.export import export_clusters, export_pairs, export_verdicts
    from dedup.review.output import STDOUT, is_page
    from dedup.review.selection import Selection
    from dedup.store import open_store

    wanted = Selection(
        everything=everything, top=top, new=new, since=since, kind=kind, open_only=open_only
    )
    call.check_out(out)
    if clusters + verdicts + (wanted != Selection()) > 1 or (verdicts and limit):
        raise InputError(
            "--clusters goes with --limit only, and --verdicts with no filter. Leave the rest out."
        )
    url = call.settings().store_url
    with open_store(url) as store:
        if clusters:
            noun, written = "cluster", export_clusters(store, out, limit, separator)
        elif verdicts:
            noun, written = "verdict", export_verdicts(store, out, separator)
        else:
            wanted = replace(wanted, limit=limit)
            noun, written = "pair", export_pairs(store, out, wanted, separator)
    if out == STDOUT:
        return
    lines = [f"Wrote {counted(written, noun)} to {out}."]
    if noun == "pair" and written and is_page(out):
        then = call.next_command("import FILE", url)
        lines.append(f"Next: open it in a browser, and save your verdicts as a file, then: {then}")
    elif noun == "pair" and written and not everything:
        then = call.next_command(f"import {shlex.quote(str(out))}", url)
        lines.append(f"Next: put yes, no or related in its verdict column, then: {then}")
    call.answer({"file": out, f"{noun}s": written}, *lines)


@command("import")
@click.argument("file", type=FILE)
@click.option(
    "--force",
    is_flag=True,
    help="Apply it even over later verdicts, and even if it looks like another forum's.",
)
def import_(call: Invocation, file: Path, force: bool) -> None:
    """Apply the verdicts in FILE, and update the clusters.

    FILE is a reviewed CSV or workbook, the file that a review page saved,
    or a forum's past closures as duplicate_id,original_id.
    """
    from dedup.review.importing import contradiction_warning, import_verdicts
    from dedup.store import open_store

    url = call.settings().store_url
    with open_store(url, exclusive=True) as store:
        imported = import_verdicts(store, file, force)
    for chain in imported.contradictions:
        log.warning(contradiction_warning(chain))
    for disagreement in imported.disagreements:
        log.warning(disagreement)
    if imported.outdated and not imported.disagreements:
        log.warning(
            "Kept later verdicts over %s in this file. To apply it regardless, add --force.",
            counted(imported.outdated, "verdict"),
        )
    if imported.overruled:
        log.warning(
            "Kept the moderators' verdicts over %s in this file.",
            counted(imported.overruled, "closure"),
        )
    if imported.waiting:
        log.warning(
            "%s name a question that is not in the store. They apply once it is.",
            counted(imported.waiting, "verdict"),
        )
    call.answer(
        asdict(imported),
        f"{imported.confirmed:,} confirmed, {imported.rejected:,} rejected, "
        + f"{imported.related:,} related, " * bool(imported.related)
        + f"{imported.withdrawn:,} withdrawn, {imported.unchanged:,} known already; "
        f"{counted(imported.clusters, 'cluster')}.",
        *[f"Next: {call.next_command('todo todo.html', url)}"] * bool(imported.confirmed),
    )


@command("todo")
@out_argument
@click.option("--limit", type=COUNT, metavar="N", help="Only the newest N.")
@semicolons_option
def todo(call: Invocation, out: Path, limit: int | None, separator: str) -> None:
    """Write to OUT the confirmed duplicates that the forum has not closed.

    Each row has the topic to close, the one to keep, and a reply to paste. OUT is a CSV, a
    workbook (.xlsx), a page (.html), or - for standard output.
    """
    from dedup.review.output import STDOUT
    from dedup.review.todo import tasks, write_todo
    from dedup.store import open_store

    call.check_out(out)
    settings = call.settings()
    with open_store(settings.store_url) as store:
        with store.reading() as db:
            left = tasks(db, settings.review.reply)[:limit]
        write_todo(store, out, left, separator)
    if out != STDOUT:
        wrote = f"Wrote {counted(len(left), 'topic')} to close to {out}."
        call.answer({"file": out, "topics": len(left)}, wrote)
