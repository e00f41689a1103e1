"""Tell the moderators that a sheet waits, through Apprise. A notice holds no text of a post."""

import logging
import re
from logging.handlers import BufferingHandler
from pathlib import Path
from urllib.parse import unquote

from dedup.config import ReviewConfig
from dedup.errors import DedupError
from dedup.store import Store, metadata

URL_PART = re.compile(r"[^/:@?&=]{6,}")  # any may be a token


def announce(
    store: Store, config: ReviewConfig, folder: Path, tonight: dict[str, int]
) -> list[str]:
    """Send a notice of tonight's sheet and its number of pairs, and return any warnings.

    A notice that fails is owed to that recipient for as long as its sheet is in the folder.
    """

    def keep() -> None:
        with store.writing() as db:
            metadata.save(db, unannounced=owed)

    warnings = []
    earlier = [*(store.load_metadata().unannounced or []), *[{}] * len(config.notify)]
    owed = [
        {name: pairs for name, pairs in sheets.items() if (folder / name).exists()} | tonight
        for sheets in earlier[: len(config.notify)]
    ]
    keep()
    for number, (url, sheets) in enumerate(zip(config.notify, owed, strict=True), 1):
        if not sheets:
            continue
        total = sum(sheets.values())
        title = f"{total:,} possible duplicate{'s' * (total > 1)} to review"
        body = f"{title}: {', '.join(sheets)}, in {config.link or folder}"
        try:
            send_notice(url, title, body)
        except DedupError as error:
            warnings.append(
                f"No notice went to address {number} of review.notify: {error}. "
                "The next run tries again."
            )
        else:
            sheets.clear()
            keep()
    return warnings


def send_notice(url: str, title: str, body: str) -> None:
    """Raises DedupError, without the URL: it usually holds a password."""
    try:
        import apprise
    except ImportError:
        raise DedupError(
            "it needs Apprise. In dedup's folder, run: pip install '.[notify]'"
        ) from None

    sender = apprise.Apprise()
    if not sender.add(url):
        raise DedupError("Apprise does not understand that URL. Check it against Apprise's manual")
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
