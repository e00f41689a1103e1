"""Separate what a reply's author wrote from what they quoted or signed, and find its links."""

import html
import re
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser

from dedup.records import Markup
from dedup.text.markup import MARKUP_READ, MarkupError, to_text

MAX_LINKS, MAX_LINK_LENGTH = 20, 2000

# In BBCode, in HTML, and in the XML that phpBB and Flarum store.
QUOTE_TAG = re.compile(
    r"\[(/?)(?:quote|sig|signature)(?:[=: ][^\[\]]*+)?\]|<(/?)(?:block)?quote(?:\s[^<>]*+)?>",
    re.IGNORECASE,
)
QUOTED_LINE = re.compile(r"^ {0,3}>.*", re.MULTILINE)
QUOTE_CLASS = re.compile(r"class=[\"']?[^<>\"']{0,100}(?:quote|signature)")
# Discourse's <aside class="quote"> is not among these: its heading links to the topic that it
# previews, and only the <blockquote> inside it is someone else's words.
QUOTE_ELEMENTS = "table:has(td.quote), div.quote, .quotecontent, .quotetitle, .signature"
# The lines that mail programs and phpBB put above a signature.
SIGNATURE_START = re.compile(r"(?:^|<br ?/?>|<p>)(?:-- |_{17})(?:\r?$|<br ?/?>|</p>)", re.MULTILINE)
LINK = re.compile(
    r"\b(?:href|url)=(?:[\"']|&quot;)?([^\s\"'<>\]]++)"
    r"|(?:\]\(<?|\[url(?::\w++)?\]|^\[[^\]\n]++\]: )([^\s\"<>\[)]++)"
    r"|\b((?:https?://|www\.)[^\s\"'<>\[\]]++)",
    re.IGNORECASE | re.MULTILINE,
)
LINK_SIGN = re.compile(r"href=|url[=:\]]|\]\(|\]: |://|www\.", re.IGNORECASE)


class ReplyText(NamedTuple):
    text: str
    links: list[str]  # their targets as written, which may be relative


def read_reply(body: str, markup: Markup = "auto") -> ReplyText:
    """The reply's own words as plain text, and the links among them.

    A reply that only quotes, as one that cites the manual does, keeps the quotation as its text.
    """
    own = _own_words(body[:MARKUP_READ], markup)
    return ReplyText(_plain(own, markup) or _plain(body, markup), _links(own))


def _plain(body: str, markup: Markup) -> str:
    try:
        return to_text(body, markup)
    except MarkupError:
        return to_text(body, "plain")


def _own_words(body: str, markup: Markup) -> str:
    if signature := SIGNATURE_START.search(body):
        body = body[: signature.start()]
    if QUOTE_CLASS.search(body):
        page = LexborHTMLParser(body)
        for element in reversed(page.css(QUOTE_ELEMENTS)):
            element.decompose(recursive=False)
            body = ""
        body = body or (page.body and page.body.inner_html) or ""
    if markup in ("auto", "plain", "markdown"):
        body = QUOTED_LINE.sub("", body)
    kept, depth, start = [], 0, 0
    for tag in QUOTE_TAG.finditer(body):
        if not depth:
            kept.append(body[start : tag.start()])
        depth = max(depth - 1, 0) if tag[1] or tag[2] else depth + 1
        start = tag.end()
    return "\n".join(kept if depth else [*kept, body[start:]])


def _links(body: str) -> list[str]:
    if not LINK_SIGN.search(body):
        return []
    found = (link[link.lastindex or 0][:MAX_LINK_LENGTH] for link in LINK.finditer(body))
    return list(dict.fromkeys(map(_as_target, found)))[:MAX_LINKS]


def _as_target(link: str) -> str:
    """Without the punctuation of the sentence around it. Old phpBB escapes even dots and colons."""
    link = re.sub(r"&(?:amp|quot|#\d{1,3});", lambda entity: html.unescape(entity[0]), link)
    return link.partition('"')[0].rstrip(".,;:!?)*_")
