"""Tell the moderators that a sheet waits, through Apprise. Only the digest holds text of posts."""

import logging
import re
from datetime import datetime
from logging.handlers import BufferingHandler
from pathlib import Path
from urllib.parse import unquote

import sqlalchemy as sa

from dedup.config import ReviewConfig
from dedup.errors import DedupError
from dedup.review import digest
from dedup.store import Store, metadata

URL_PART = re.compile(r"[^/:@?&=]{6,}")  # any may be a token


def announce(
    store: Store, config: ReviewConfig, folder: Path, tonight: dict[str, int], started_at: datetime
) -> list[str]:
    """Send a notice of tonight's sheet and its number of pairs, and return any warnings.

    A notice that fails is owed to that recipient for as long as its sheet is in the folder, or a
    question of its digest is unanswered.
    """

    def keep(db: sa.Connection) -> None:
        metadata.save(db, unannounced=owed_sheets, unannounced_questions=owed_questions)

    stored, recipients, warnings = store.load_metadata(), len(config.notify), []
    owed_sheets = [
        {name: pairs for name, pairs in sheets.items() if (folder / name).exists()} | tonight
        for sheets in [*(stored.unannounced or []), *[{}] * recipients][:recipients]
    ]
    with store.writing() as db:
        new = digest.new_questions(db, config, started_at)
        owed_questions = [
            [*new, *ids][: digest.MAX_QUESTIONS] if config.digest else []
            for ids in [*(stored.unannounced_questions or []), *[[]] * recipients][:recipients]
        ]
        keep(db)
    for number, url in enumerate(config.notify):
        with store.reading() as db:
            entries = digest.entries(db, owed_questions[number])
        if not (owed_sheets[number] or entries):
            continue
        try:
            send_notice(url, *_compose(owed_sheets[number], config.link or str(folder), entries))
        except DedupError as error:
            warnings.append(
                f"No notice went to address {number + 1} of review.notify: {error}. "
                "The next run tries again."
            )
        else:
            owed_sheets[number], owed_questions[number] = {}, []
            with store.writing() as db:
                keep(db)
    return warnings


def _compose(sheets: dict[str, int], place: str, entries: list[str]) -> tuple[str, str]:
    """The notice's title and body."""
    titles, paragraphs = [], []
    if total := sum(sheets.values()):
        titles.append(f"{total:,} possible duplicate{'s' * (total > 1)} to review")
        paragraphs.append(f"{titles[-1]}: {', '.join(sheets)}, in {place}")
    if count := len(entries):
        titles.append(f"{count} new question{'s' * (count > 1)} that an older topic may answer")
        paragraphs += [f"{titles[-1]}:", *entries]
    if count >= digest.MAX_QUESTIONS:
        paragraphs.append("These are the newest. `dedup suggest` with --unanswered lists them all.")
    return ", and ".join(titles), "\n\n".join(paragraphs)


def send_notice(url: str, title: str, body: str) -> None:
    """Send the notice, or raise a DedupError that leaves out the URL and so its password."""
    try:
        import apprise
    except ImportError:
        raise DedupError(
            "it needs Apprise. In dedup's folder, run: pip install '.[notify]'"
        ) from None

    sender = apprise.Apprise()
    if not sender.add(url):
        raise DedupError("Apprise does not understand that URL. Check it against Apprise's manual")
    if len(body) > (service := sender[0]).body_maxlen and "overflow=" not in url:
        service.overflow_mode = apprise.OverflowMode.SPLIT  # a chat would refuse it every night
    # Apprise gives the cause of a failure only to its log.
    causes, logger = BufferingHandler(100), logging.getLogger("apprise")
    causes.setLevel(logging.WARNING)
    logger.addHandler(causes)
    try:
        is_sent = sender.notify(body, title, body_format=apprise.NotifyFormat.TEXT)
    finally:
        logger.removeHandler(causes)
    if not is_sent:
        cause = causes.buffer[0].getMessage() if causes.buffer else "the service refused it"
        for part in URL_PART.findall(url):
            cause = cause.replace(part, "***").replace(unquote(part), "***")
        raise DedupError(cause.rstrip("."))
