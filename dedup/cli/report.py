"""The commands that sum up a forum."""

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


@command("report")
@click.argument("out", type=FILE)
@click.option("--limit", type=COUNT, default=50, metavar="N", help="Pairs shown.  [default: 50]")
def report(call: Invocation, out: Path, limit: int) -> None:
    """Write OUT, one HTML page with the top themes, repeats by month, scores and runs."""
    from dedup.review.report import write_report
    from dedup.store import open_store

    with open_store(call.settings().store_url) as store:
        write_report(store, out, limit)
    call.answer({"file": out}, f"Wrote {out}. Open it in a browser.")


@command("themes")
@out_argument
@since_option
@click.option("--limit", type=COUNT, metavar="N", help="Only the first N themes.")
@semicolons_option
def themes(
    call: Invocation, out: Path, since: datetime | None, limit: int | None, separator: str
) -> None:
    """Write the questions that most people ask to OUT, each with the topic that answers it best.

    OUT.html is a page with charts, OUT.xlsx a workbook, and any other name a CSV. With - as OUT,
    the CSV goes to standard output.
    """
    from dedup.review.output import STDOUT
    from dedup.review.themes import write_themes
    from dedup.store import open_store

    call.check_out(out)
    with open_store(call.settings().store_url) as store:
        written = write_themes(store, out, since, limit, separator)
    if out != STDOUT:
        lines = [f"Wrote {counted(written, 'theme')} to {out}."]
        lines += ["No question has been asked by three or more people."] * (not written)
        call.answer({"file": out, "themes": written}, *lines)
