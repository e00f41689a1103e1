"""The command that makes models."""

from pathlib import Path

import click

from dedup.cli.shared import FILE, Invocation, command, device_option


@command("train")
@click.option("--recipe", type=click.Choice(["cnn"]), required=True, help="What to train.")
@click.option(
    "--pairs",
    type=FILE,
    multiple=True,
    required=True,
    help="A table of two texts and a label. May be repeated.",
)
@click.option(
    "--texts",
    type=FILE,
    multiple=True,
    help="A table with a title column, for more text to learn from. May be repeated.",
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
    texts: tuple[Path, ...],
    out: Path,
    device: str | None,
) -> None:
    """Train a model on labelled pairs. The recipe cnn is the one behind the shipped model."""
    from dedup.training.recipes import train_cnn

    settings = call.settings(device=device)
    train_cnn(pairs, texts, out, settings.train, settings.match.device)
    call.answer(
        {"model": out, "recipe": recipe}, f"Wrote {out}.", f"Next: dedup run SOURCE --model {out}"
    )
