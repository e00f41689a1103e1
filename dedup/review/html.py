"""What the HTML pages share. Each is one file that needs no network, and shows posts as text."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache
from hashlib import sha256
from importlib.resources import files
from math import floor

import jinja2
import regex
from markupsafe import Markup, escape

from dedup.records import now

# Chinese and Japanese put no space between words, so each of their characters counts as one.
WORD = regex.compile(r"(?V1)([\p{Han}\p{Hira}\p{Kana}]|[\w--[\p{Han}\p{Hira}\p{Kana}]]+)")
RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
# Hebrew and Arabic are written with these or without them.
OPTIONAL_VOWELS = dict.fromkeys([*range(0x591, 0x5C8), *range(0x64B, 0x660), 0x670])


def render(template: str, **values: object) -> str:
    """Fill in one of the pages in templates/. Every value is escaped."""
    return _templates().get_template(template).render(made_at=now(), **values)


def table_page(
    title: str, columns: Sequence[str], rows: Iterable[Iterable[object]], intro: str = ""
) -> str:
    """Return a page that shows the rows of a CSV export as a table.

    A column `X_title` links to `X_url` and names `X_id`, which then get no column of their own.
    A column `reply` gets a button that copies it.
    """
    sides = [name.removesuffix("title") for name in columns if name.endswith("title")]
    merged = {side + part for side in sides for part in ("id", "url")}
    return render(
        "table.html",
        title=title,
        intro=intro,
        columns=[name for name in columns if name not in merged],
        rows=[dict(zip(columns, row, strict=True)) for row in rows],
    )


def direction(text: str) -> str:
    """Return `rtl` or `ltr`. Browsers go by the first letter, which may be a product's name."""
    if not RIGHT_TO_LEFT.search(text):
        return "ltr"
    words = WORD.findall(text)
    return "rtl" if 3 * sum(bool(RIGHT_TO_LEFT.match(w)) for w in words) >= len(words) else "ltr"


def marked(text: str, other: str) -> Markup:
    """Return the text as HTML, with a <mark> around each run of words that `other` lacks."""

    def plain(word: str) -> str:
        return word.casefold().translate(OPTIONAL_VOWELS)

    known, pieces = set(map(plain, WORD.findall(other))), WORD.split(text)
    html, is_open = [], False
    for gap, word in zip(pieces[::2], [*pieces[1::2], ""], strict=True):
        is_missing = bool(word) and plain(word) not in known
        html += ["</mark>" * (is_open > is_missing), escape(gap), "<mark>" * (is_missing > is_open)]
        html.append(escape(word))
        is_open = is_missing
    return Markup("".join(html))


def _cell(value: object) -> str:
    if isinstance(value, bool) or value is None:
        return "yes" if value else ""
    if isinstance(value, float):  # rounded down, since only identical texts score 1
        return f"{floor(round(1000 * value, 6)) / 1000:.3f}"
    if isinstance(value, datetime):
        return value.date().isoformat()
    return f"{value:,}" if isinstance(value, int) else str(value)


def _asset(name: str) -> Markup:
    return Markup((files("dedup.review") / "templates" / name).read_text("utf-8"))


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("dedup.review"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"default": datetime.isoformat, "ensure_ascii": False}
    templates.globals["asset"] = _asset
    templates.tests["web_address"] = lambda url: (
        str(url).lower().startswith(("http://", "https://"))
    )
    templates.filters.update(
        cell=_cell,
        counted=lambda number, noun: f"{number:,} {noun}{'s' * (number != 1)}",
        direction=direction,
        marked=marked,
        sha256=lambda text: b64encode(sha256(text.encode()).digest()).decode(),
    )
    return templates
