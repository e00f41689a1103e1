"""The commands that look for questions like given ones."""

from datetime import datetime
from pathlib import Path

import click

from dedup.cli.shared import (
    COUNT,
    Invocation,
    command,
    counted,
    out_argument,
    semicolons_option,
    since_option,
)

ANSWER_SHOWN = 200  # characters


@command("similar")
@click.argument("text", nargs=-1, required=True)
@click.option("--limit", type=COUNT, default=10, metavar="N", help="How many.  [default: 10]")
def similar(call: Invocation, text: tuple[str, ...], limit: int) -> None:
    """Show the stored questions that are most like TEXT, and their answers."""
    from dedup.review.similar import find_similar
    from dedup.store import open_store

    settings = call.settings()
    with open_store(settings.store_url) as store:
        found = find_similar(store, " ".join(text), limit, settings)
    width, lines = max((len(post.id) for _, post, _ in found), default=0), []
    for score, post, answer in found:
        line = f"{score:.3f}  {post.id:>{width}}  {post.title}  {post.url}"
        lines.append(line.rstrip().replace("\n", " "))
        if answer:
            cut = answer[:ANSWER_SHOWN] + "…" * (len(answer) > ANSWER_SHOWN)
            lines.append(f"{'':{width + 9}}Answer: {cut}")
    matches = [{"score": score, **post._asdict(), "answer": text} for score, post, text in found]
    call.answer({"matches": matches}, *lines or ["The store has no questions."])


@command("suggest")
@out_argument
@click.option(
    "--top", type=COUNT, default=3, metavar="N", help="How many for each question.  [default: 3]"
)
@since_option
@click.option("--unanswered", is_flag=True, help="Only open questions that have no answer yet.")
@click.option("--limit", type=COUNT, metavar="N", help="Only the newest N questions.")
@semicolons_option
def suggest(
    call: Invocation,
    out: Path,
    top: int,
    since: datetime | None,
    unanswered: bool,
    limit: int | None,
    separator: str,
) -> None:
    """Write to OUT the older topics that may answer each question, newest question first.

    OUT.xlsx is a workbook, OUT.html a page for helpers, and any other name a CSV. With - as OUT,
    the CSV goes to standard output. No pair is taken out of the moderators' sheets.
    """
    from dedup.review.output import STDOUT
    from dedup.review.suggest import Wanted, export_suggestions
    from dedup.store import open_store

    call.check_out(out)
    with open_store(call.settings().store_url) as store:
        written = export_suggestions(store, out, Wanted(top, since, unanswered, limit), separator)
    if out != STDOUT:
        line = f"Wrote {counted(written, 'suggestion')} to {out}."
        call.answer({"file": out, "suggestions": written}, line)
