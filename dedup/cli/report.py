"""The commands that sum up a forum."""

from pathlib import Path

import click

from dedup.cli.shared import COUNT, FILE, Invocation, command


@command("report")
@click.argument("out", type=FILE)
@click.option("--limit", type=COUNT, default=50, metavar="N", help="Pairs shown.  [default: 50]")
def report(call: Invocation, out: Path, limit: int) -> None:
    """Write OUT, one HTML page with scores, clusters, runs and the top pairs."""
    from dedup.review.report import write_report
    from dedup.store import open_store

    with open_store(call.settings().store_url) as store:
        write_report(store, out, limit)
    call.answer({"file": out}, f"Wrote {out}. Open it in a browser.")
