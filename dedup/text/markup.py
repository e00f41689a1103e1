"""Markup to plain text. Every kind goes by way of HTML, so that one set of rules applies."""

import html
import re
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Any

from markdown_it import MarkdownIt
from selectolax.lexbor import LexborHTMLParser

from dedup.records import Markup, Question, Text

MARKUP_READ = 50_000  # characters of a body that are parsed
TITLE_KEPT, BODY_KEPT = 500, 4000

BLOCKS = (
    "p|div|br|hr|li|ul|ol|dl|dt|dd|h[1-6]|pre|blockquote|aside|table|tr|td|th|details|summary|"
    "section|article|html|head|body|script|style"
)
INLINES = "a|b|i|u|s|em|strong|code|span|img|sub|sup|kbd|del|strike|font|small|tt|thead|tbody"
BLOCK_TAG = re.compile(rf"</?(?:{BLOCKS})(?=[\s/>])", re.IGNORECASE)
HTML_TAG = re.compile(rf"\s*(?:<!|</?(?:{BLOCKS}|{INLINES})(?=[\s/>]))", re.IGNORECASE)
MARKDOWN_SIGN = re.compile(r"[*_`#<>\[&\\~]|^\s*[-+=]|^\s*\d+[.)] ", re.MULTILINE)
JIRA_TAG = re.compile(r"\{(?:code|noformat|quote|color|panel)(?::[^{}\n]*)?\}|^h[1-6]\. ", re.M)

BBCODES = (
    "b|i|u|s|url|img|quote|code|list|size|color|font|center|left|right|email|attachment|spoiler|"
    r"youtube|video|flash|align|\*"
)
BBCODE_END = re.compile(rf"\[/(?:{BBCODES})(?::[\w:]+)?\]", re.IGNORECASE)
BBCODE_TAG = re.compile(rf"\[(/?)({BBCODES})(?:[=: ][^\[\]]*)?\]", re.IGNORECASE)
BBCODES_DROPPED = {"quote", "img", "attachment", "youtube", "video", "flash"}
S9E_TYPED_MARKUP = re.compile(r"<([sei])>[^<]*</\1>")
S9E_TAG = re.compile(r"<(/?)([\w:]+)[^<>]*>(<s>\[quote)?", re.IGNORECASE)

BANNER = r"(?:possible duplicates?|this question already has (?:an answer|answers) here)\s*:"
BANNER_START = re.compile(rf"\s*{BANNER}", re.IGNORECASE)
BANNER_LINE = re.compile(rf"\A{BANNER}\s*.*\n?", re.IGNORECASE)
ATTRIBUTION = re.compile(r"^.{0,120}\b(?:wrote|said|writes):[ \t]*\n\s*?(?:>.*\n?)+", re.MULTILINE)
ENTITY = re.compile(r"&#?\w{1,10};")
UNPRINTABLE = re.compile("\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\ud800-\udfff\ufeff\u200b]")


def clean(question: Question) -> Text:
    # A title is no HTML, but several engines keep it escaped.
    title = ENTITY.sub(lambda entity: html.unescape(entity[0]), question.title[:MARKUP_READ])
    title = " ".join(printable(title).split())
    return Text(title[:TITLE_KEPT], to_text(question.body, question.markup)[:BODY_KEPT])


def to_text(body: str, markup: Markup = "auto") -> str:
    """One line for each of the body's lines and blocks, without quoted replies and banners."""
    body = UNPRINTABLE.sub("", body[:MARKUP_READ]).replace("\r\n", "\n")
    if not body.strip():
        return ""
    kind = _recognise(body) if markup == "auto" else markup
    if kind in ("plain", "markdown"):
        body = ATTRIBUTION.sub("", body)
    if kind != "plain":
        body = _from_html(TO_HTML[kind](body))
    lines = (" ".join(line.split()) for line in printable(body).splitlines())
    return BANNER_LINE.sub("", "\n".join(filter(None, lines)))


def printable(text: str) -> str:
    return unicodedata.normalize("NFC", UNPRINTABLE.sub("", text))


def _recognise(body: str) -> Markup:
    if body.startswith(("<r>", "<t>")):
        return "s9e"
    if BLOCK_TAG.match(body.lstrip()):
        return "html"
    if BBCODE_END.search(body):
        return "bbcode"
    return "markdown" if MARKDOWN_SIGN.search(body) or JIRA_TAG.search(body) else "plain"


def _from_html(source: str) -> str:
    page = LexborHTMLParser(BLOCK_TAG.sub(r"\n\g<0>", source))
    # An <aside> is a quoted reply or the preview of a link.
    page.strip_tags(["script", "style", "aside"], recursive=False)
    for quote in page.css("blockquote")[:3]:
        if BANNER_START.match(quote.text()):
            quote.decompose(recursive=False)
            break
    return page.body.text() if page.body else ""


@cache
def _markdown() -> MarkdownIt:
    def known_tags_only(_renderer: Any, tokens: Any, index: int, *_: Any) -> str:
        source: str = tokens[index].content  # `List<String>` is text
        return source if HTML_TAG.match(source) else html.escape(source)

    parser = MarkdownIt("commonmark").enable(["strikethrough", "table"])
    parser.add_render_rule("html_inline", known_tags_only)
    parser.add_render_rule("html_block", known_tags_only)
    return parser


def _markdown_to_html(source: str) -> str:
    return str(_markdown().render(JIRA_TAG.sub("", source)))


def _bbcode_to_html(source: str) -> str:
    def element(tag: re.Match[str]) -> str:
        closing, name = tag[1], tag[2].lower()
        if name in BBCODES_DROPPED:
            return f"<{closing}aside>"
        return "\n" if name in ("*", "code", "list") else ""

    # phpBB keeps links as HTML among its BBCode. Any other bracket is the user's own.
    source = re.sub("<", lambda at: "<" if HTML_TAG.match(source, at.start()) else "&lt;", source)
    return BBCODE_TAG.sub(element, source)


def _s9e_to_html(source: str) -> str:
    quotes: list[str] = []

    def element(tag: re.Match[str]) -> str:
        closing, name = tag[1], tag[2]
        if name == "QUOTE" and closing:
            return f"</{quotes.pop()}>" if quotes else ""
        if name == "QUOTE":
            # A Markdown quote is as often an error message as a reply, unless it names a post.
            ahead = source[tag.end() : tag.end() + 40]
            is_reply = tag[3] or "author=" in tag[0] or "<POSTMENTION" in ahead
            quotes.append("aside" if is_reply else "blockquote")
            return f"<{quotes[-1]}>{tag[3] or ''}"
        if name in ("IMG", "ATTACHMENT", "E"):
            return "" if tag[0].endswith("/>") else f"<{closing}aside>"
        if name in ("s", "e", "i"):
            return tag[0]
        return ("\n" if name in ("p", "br", "LI", "CODE") else "") + (tag[3] or "")

    return S9E_TYPED_MARKUP.sub("", S9E_TAG.sub(element, source))


TO_HTML: dict[Markup, Callable[[str], str]] = {
    "html": str,
    "markdown": _markdown_to_html,
    "bbcode": _bbcode_to_html,
    "s9e": _s9e_to_html,
}
