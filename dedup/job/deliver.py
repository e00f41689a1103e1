"""The review folder's part of a run: read the moderators' sheets, and write the next one."""

from datetime import datetime

from dedup.config import Config
from dedup.records import Summary
from dedup.review.folder import import_folder, open_folder, renew_todo, send_sheet
from dedup.review.notify import announce
from dedup.store import Store


def read_sheets(store: Store, config: Config, summary: Summary) -> None:
    """Import the folder's new verdicts. The source's questions must be in the store by now."""
    if config.review.folder:
        imported = import_folder(store, config)
        summary.imported = imported.verdicts
        summary.warnings += imported.warnings


def deliver(store: Store, config: Config, summary: Summary, started_at: datetime) -> None:
    """Write tonight's sheet and the to-do list, and send the notice."""
    if config.review.folder:
        sent = send_sheet(store, config.review)
        summary.sheet, summary.sheet_pairs = str(sent.sheet) if sent.sheet else None, sent.pairs
        tonight = {sent.sheet.name: sent.pairs} if sent.sheet else {}
        summary.warnings += sent.warnings + renew_todo(store, config.review)
        folder = open_folder(config.review)
        summary.warnings += announce(store, config.review, folder, tonight, started_at)
