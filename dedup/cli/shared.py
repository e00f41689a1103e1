"""What all commands have in common: their settings, their output and their way of failing."""

import atexit
import functools
import gc
import json
import logging
import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dedup.errors import DedupError, InputError, without_passwords
from dedup.records import in_utc, now

if TYPE_CHECKING:
    from dedup.config import Config

# Controls but the line feed, line separators, direction marks, and halves of surrogate pairs.
UNPRINTABLE = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)

GC_THRESHOLD = 100_000  # new objects between two collections

COUNT = click.IntRange(min=1)
FILE = click.Path(dir_okay=False, path_type=Path)
device_option = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"]),
    help="Where the model runs. By default, on a GPU if there is one.",
)
model_option = click.option(
    "--model",
    metavar="NAME|DIR",
    help="cnn, blstm, minilm, a trained model's folder, or any sentence-transformers model.",
)


def _parse_since(_context: object, _option: object, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        if text.endswith("d") and text[:-1].isdigit():
            return now() - timedelta(days=int(text[:-1]))
        return in_utc(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        raise click.BadParameter("write a date like 2025-03-31, or days ago like 7d.") from None


out_argument = click.argument(
    "out", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path)
)
semicolons_option = click.option(
    "--semicolons",
    "separator",
    is_flag=True,
    callback=lambda _context, _option, is_set: ";" if is_set else ",",
    help="For spreadsheets that use decimal commas.",
)
since_option = click.option(
    "--since",
    metavar="DATE",
    callback=_parse_since,
    help="Only questions asked since then: 2025-03-31, or 7d for the last week.",
)


def for_terminal(text: str) -> str:
    """Remove control characters, since posts, files and servers supply parts of the output."""
    return UNPRINTABLE.sub(lambda found: " " if found[0].isspace() else "", text)


def _message(text: str) -> str:
    return for_terminal(without_passwords(text))


class Commands(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run as a process of its own, and spare the garbage collector walking torch's objects."""
        gc.set_threshold(GC_THRESHOLD)
        atexit.register(gc.freeze)
        return super().__call__(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:  # it repeats the words that it did not expect
            raise click.UsageError(_message(error.format_message()), error.ctx) from None


@dataclass
class Invocation:
    config_file: Path | None
    store: str | None
    as_json: bool
    quiet: bool

    def settings(self, **flags: object) -> "Config":
        from dedup.config import load_config

        return load_config(self.config_file, store=self.store, **flags)

    def answer(self, facts: object, *lines: str) -> None:
        """Print the outcome, for a program or for a person."""
        if self.as_json:
            click.echo(json.dumps(facts, default=str))
        elif not self.quiet:
            click.echo(for_terminal("\n".join(lines)))

    def check_out(self, out: Path) -> None:
        if str(out) == "-" and self.as_json:
            raise InputError("The CSV takes standard output. Leave out --json, or name a file.")

    def next_command(self, words: str, store_url: str | None = None) -> str:
        """Return a command line with the flags that it needs to reach the same store."""
        from dedup.config import load_config
        from dedup.io.database import Database

        flags = ["--config", str(self.config_file)] if self.config_file else []
        if store_url and load_config(self.config_file).store_url != store_url:
            flags += ["--store", str(Database(store_url))]
        return f"dedup {words} {shlex.join(flags)}".strip()


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "Warning: " if record.levelno >= logging.WARNING else ""
        click.echo(label + _message(record.getMessage()), err=True)


def command(name: str) -> Callable[[Callable[..., None]], click.Command]:
    """Make a subcommand of a function that takes an Invocation first."""

    def build(function: Callable[..., None]) -> click.Command:
        @functools.wraps(function)
        def invoke(
            config: Path | None, store: str | None, as_json: bool, quiet: bool, **own: Any
        ) -> None:
            logger = logging.getLogger("dedup")
            logger.handlers, logger.propagate = [_Messages()], False
            logger.setLevel(logging.WARNING if quiet else logging.INFO)
            try:
                function(Invocation(config, store, as_json, quiet), **own)
            except DedupError as error:
                _fail(str(error), error.exit_code)
            except BrokenPipeError:
                raise  # click ends quietly
            except OSError as error:
                place = f" ({os.fsdecode(error.filename)})" if error.filename else ""
                _fail(f"{error.strerror or error}{place}.", 1)
            except MemoryError:
                _fail("Out of memory. Lower match.batch_size, or use a larger machine.", 1)

        made = click.command(name)(invoke)
        made.params += [
            click.Option(["--config"], type=FILE, help="The config file.  [default: dedup.toml]"),
            click.Option(["--store"], metavar="URL", help="The database that holds the results."),
            click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object."),
            click.Option(["--quiet", "-q"], is_flag=True, help="Print only warnings and errors."),
        ]
        return made

    return build


def _fail(message: str, exit_code: int) -> None:
    click.echo(f"Error: {_message(message)}", err=True)
    raise SystemExit(exit_code)


def gain(interval: tuple[float, float] | None) -> str:
    if not interval:
        return "The evidence is too thin to tell a gain from chance."
    low, high = interval
    doubt = ", so it may be chance" if low <= 0 < high else ""
    return f"The gain's 90% interval is {low:+.3f} to {high:+.3f}{doubt}."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
