"""Rows with named columns, from a file or a database, to Reply records."""

from collections.abc import Callable
from contextlib import closing
from operator import itemgetter
from typing import cast

from dedup.config import SourceConfig
from dedup.io.streams import POST_LIMIT, too_long
from dedup.records import Markup, Reply
from dedup.sources.base import Replies
from dedup.sources.dates import DateReader
from dedup.sources.row_filter import RowHashFilter
from dedup.sources.rows import PlacedRows, as_author, date_of, id_of, is_true, text_of


def to_replies(
    rows: Callable[[], PlacedRows], config: SourceConfig, row_filter: RowHashFilter | None = None
) -> Replies:
    """The replies in those rows that the filter does not know."""
    read_date = DateReader(config.day_first, lambda: (row.get("created_at") for _, row in rows()))
    with closing(rows()) as every_row:  # a bad row lets go of the database too
        for place, row in row_filter.filter(every_row, itemgetter(1)) if row_filter else every_row:
            reply_id, question_id = id_of(row, "id", place), id_of(row, "question_id", place)
            if len(body := text_of(row, "body", place)) > POST_LIMIT:
                raise too_long(place)
            yield Reply(
                reply_id,
                question_id,
                body,
                cast(Markup, row.get("markup") or config.markup),
                date_of(row, read_date, place),
                as_author(row.get("author")),
                is_true(row.get("accepted")),
            )
