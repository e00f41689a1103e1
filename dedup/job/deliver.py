"""The review folder's part of a run: read the moderators' sheets, and write the next one."""

from dedup.config import Config
from dedup.records import Summary
from dedup.review.folder import import_folder, send_sheet
from dedup.store import Store


def read_sheets(store: Store, config: Config, summary: Summary) -> None:
    """Import the folder's new verdicts. The source's questions must be in the store by now."""
    if config.review.folder:
        imported = import_folder(store, config)
        summary.imported = imported.verdicts
        summary.warnings += imported.warnings


def deliver(store: Store, config: Config, summary: Summary) -> None:
    """Write tonight's sheet and announce it."""
    if config.review.folder:
        sent = send_sheet(store, config.review)
        summary.sheet, summary.sheet_pairs = sent.sheet, sent.pairs
        summary.warnings += sent.warnings
