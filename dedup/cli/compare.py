"""The command that compares two sources."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dedup.cli.shared import (
    COUNT,
    Invocation,
    command,
    counted,
    device_option,
    model_option,
    out_argument,
    semicolons_option,
)
from dedup.errors import InputError

if TYPE_CHECKING:
    from dedup.job.compare import Item, Match

log = logging.getLogger(__name__)

POST_FIELDS = ("title", "excerpt", "created_at", "url")
COLUMNS = [
    *("question_id", "original_id", "score", "flagged"),
    *(f"{side}_{field}" for field in POST_FIELDS for side in ("question", "original")),
]
ON_A_PAGE = [name for name in COLUMNS if not name.endswith("created_at")]


@command("compare")
@click.argument("new")
@click.argument("old")
@out_argument
@click.option(
    "--top", type=COUNT, default=3, metavar="N", help="Matches for each question.  [default: 3]"
)
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    default=0,
    metavar="P",
    help="Leave out the pairs that score less than P, and flag the rest.",
)
@model_option
@click.option("--reranker", metavar="NAME|DIR", help="A transformer that reads both sources too.")
@device_option
@semicolons_option
def compare(
    call: Invocation,
    new: str,
    old: str,
    out: Path,
    top: int,
    threshold: float,
    separator: str,
    **flags: Any,
) -> None:
    """Write each question of NEW to OUT, with its best matches in OLD.

    NEW and OLD are each a file, a backup, a database URL, or a .toml config that names one. Each
    keeps its own ids, dates do not matter, and no store is read or left. OUT is a CSV, an .xlsx
    workbook, an .html page, or - for standard output.
    """
    from dedup.job.compare import compare as compare_items
    from dedup.review.output import STDOUT, write_table

    call.check_out(out)
    settings = call.settings(**flags)
    new_items, old_items = (_read(call, source, out) for source in (new, old))
    found = compare_items(new_items, old_items, settings)
    flag_from = threshold or found.threshold
    rows = (
        _row(match, flag_from)
        for matches in found.matches
        for match in matches[:top]
        if match.score >= threshold
    )
    written = write_table(out, COLUMNS, rows, separator=separator, page=_page)
    if out == STDOUT:
        return
    flagged = sum(matches[0].score >= flag_from for matches in found.matches)
    counts = {"new": len(new_items), "old": len(old_items), "flagged": flagged}
    call.answer(
        {"file": out, "pairs": written, **counts, "threshold": flag_from},
        f"Compared {counted(len(new_items), 'question')} with {len(old_items):,}, and flagged "
        f"{flagged:,} with a match that scores {flag_from:g} or more.",
        f"Wrote {counted(written, 'pair')} to {out}.",
    )


def _read(call: Invocation, named: str, out: Path) -> list["Item"]:
    from dedup.config import load_config
    from dedup.job.compare import read_items
    from dedup.sources import open_source

    is_config = named.lower().endswith(".toml")
    settings = load_config(named) if is_config else call.settings(source=named)
    url = (settings.source.url or "").removeprefix("sqlite:///")
    if "://" not in url and out.resolve() in (Path(named).resolve(), Path(url).resolve()):
        raise InputError(f"{out} is one of the two sources. Name another file to write.")
    source = open_source(settings.source.model_copy(update={"replies": "", "public_replies": {}}))
    items = read_items(source, settings.policy)
    for warning in dict.fromkeys(source.warnings):
        log.warning("%s", warning)
    if not items:
        raise InputError(f"{source.identity} has no public questions. Check the source.")
    return items


def _row(match: "Match", threshold: float) -> list[object]:
    question, original, score = match
    cells = (getattr(post, field) for field in POST_FIELDS for post in (question, original))
    return [question.id, original.id, score, score >= threshold, *cells]


def _page(rows: list[Any]) -> str:
    from dedup.review.html import table_page

    shown = ([row[COLUMNS.index(name)] for name in ON_A_PAGE] for row in rows)
    intro = "Each question of the first source, with its best matches in the second."
    return table_page("Two sources compared", ON_A_PAGE, shown, intro)
