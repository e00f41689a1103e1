"""The commands that look for questions like given ones."""

import click

from dedup.cli.shared import COUNT, Invocation, command


@command("similar")
@click.argument("text", nargs=-1, required=True)
@click.option("--limit", type=COUNT, default=10, metavar="N", help="How many.  [default: 10]")
def similar(call: Invocation, text: tuple[str, ...], limit: int) -> None:
    """Show the stored questions that are most like TEXT."""
    from dedup.review.similar import find_similar
    from dedup.store import open_store

    settings = call.settings()
    with open_store(settings.store_url) as store:
        found = find_similar(store, " ".join(text), limit, settings)
    width = max((len(post.id) for _, post in found), default=0)
    lines = [f"{score:.3f}  {p.id:>{width}}  {p.title}  {p.url}".rstrip() for score, p in found]
    lines = [line.replace("\n", " ") for line in lines]
    matches = [{"score": score, **post._asdict()} for score, post in found]
    call.answer({"matches": matches}, *lines or ["The store has no questions."])
