"""The `dedup` command. Each subcommand imports what it needs when it runs, so help is instant."""

import click

from dedup import __version__
from dedup.cli import compare, job, report, review, search, training
from dedup.cli.shared import Commands


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__)
def main() -> None:
    """Find duplicate questions in a forum's database or dump.

    Start with `dedup run SOURCE`, then `dedup export pairs.csv`.
    """


for command in (job.init, job.run, job.status, job.drop, training.train, training.evaluate):
    main.add_command(command)
for command in (
    review.export,
    review.import_,
    review.todo,
    search.suggest,
    search.similar,
    compare.compare,
    report.themes,
    report.report,
):
    main.add_command(command)
