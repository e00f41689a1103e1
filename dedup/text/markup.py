"""Markup to plain text. Every kind goes by way of HTML, so that one set of rules applies."""

import html
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from selectolax.lexbor import LexborHTMLParser

from dedup.records import Markup, Question, Text
from dedup.text.logs import is_routine

MARKUP_READ = 50_000  # characters of a body that are parsed
TITLE_KEPT, BODY_KEPT = 500, 4000
INDENTATION, MAX_INDENT = re.compile(r"^(?:\t|[ \xa0]{2})[\t \xa0]*", re.MULTILINE), 32

BLOCKS = (
    "p|div|br|hr|li|ul|ol|dl|dt|dd|h1|h2|h3|h4|h5|h6|pre|blockquote|aside|table|tr|td|th|details|"
    "summary|section|article|html|head|body|script|style"
)
INLINES = "a|b|i|u|s|em|strong|code|span|img|sub|sup|kbd|del|strike|font|small|tt|thead|tbody"
BLOCK_TAG = re.compile(rf"</?(?:{BLOCKS})(?=[\s/>])", re.IGNORECASE)
HIDDEN_TAGS = ["script", "style", "aside"]  # an <aside> is a quoted reply or the preview of a link
FORMATTING_TAGS = {*BLOCKS.split("|"), *INLINES.split("|")} - {*HIDDEN_TAGS}
NEEDS_NO_END = re.compile(
    "p|br|hr|li|dt|dd|tr|td|th|img|input|option|meta|link|source|track|embed|param|area|col|wbr"
)
# A tag, or else any bracket that does not begin a whole comment or a doctype.
HTML_TAG = re.compile(
    r'<(/?)([a-z][\w:-]*+)(?=[\s/>])(?:="[^"]*+"|[^<>=]++|=){0,100}+>'
    r"|<!--(?:(?!<!--).)*?-->|<!doctype[^<>]*+>|<",
    re.IGNORECASE | re.DOTALL,
)
CUT_TAG = re.compile(r'<[a-z]++ [\w-]++="[^<>\n]*+\Z')
# HTML's parser opens each unclosed formatting element again in every later block, and copies an
# option into every <selectedcontent>.
CLONED_TAG = re.compile(
    r"(</?)(?:a|b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u|selectedcontent)(?=[\s/>])",
    re.IGNORECASE,
)
MAX_CLONES = 20_000
IMAGE_CAPTION = ".meta > .filename, .meta > .informations"  # Discourse's
CAPTION_LINE = re.compile(r"\S{0,100} ?\d{1,5}\u00d7\d{1,5} [\d.]{1,6} [KM]B")

TABLE_RULE = re.compile(r"[ \t>]*+[-:|][-:| \t]*+")
BLANK_LINE = re.compile(r"[ \t]*+")
MAX_TABLE_CELLS = 10_000  # the parser fills short rows, so a few bytes can make many cells
MARKDOWN_SIGN = re.compile(r"[*_`#<>\[&\\~]|^[^\S\n]*+(?:[-+=]|\d++[.)] )", re.MULTILINE)
JIRA_TAG = re.compile(
    r"(?<!\{)\{(?:code|noformat|quote|color|panel)(?::[^{}\n]*+)?\}|^h[1-6]\. ", re.MULTILINE
)
JIRA_MONOSPACE = re.compile(r"\{\{[^{}\n]++\}\}")
CODE = re.compile(
    r"^[ \t]*+(?P<fence>```|~~~).*?(?P=fence)"
    r"|`[^`\n]++`"
    r"|(?<!\{)\{(?P<macro>code|noformat)(?::[^{}\n]*+)?\}(?P<jira>.*?)(?:\{(?P=macro)\}|\Z)",
    re.MULTILINE | re.DOTALL,
)
LINK_ADDRESS = re.compile(r"[/:#.]")

BBCODES = (
    "b|i|u|s|url|img|quote|code|php|list|size|color|font|center|left|right|email|attachment|"
    r"spoiler|youtube|video|flash|align|\*"
)
# phpBB ends every tag, even one that a board added, with the post's random id.
BBCODE_END = re.compile(rf"\[/(?:{BBCODES}|\w++(?=:\w{{5,10}}\]))(?::[\w:]+)?\]", re.IGNORECASE)
BBCODE_VALUE = r"(?:[=: ][^\[\]]*+)?"
BBCODE_TAG = re.compile(rf"\[(/?)(\w++|\*){BBCODE_VALUE}\]")
BBCODE_CODE = re.compile(
    rf"\[(code|php|icode|nobbc|noparse){BBCODE_VALUE}\]((?:(?!\[\1\]).)*?)(\[/\1(:\w++)*\]|\Z)",
    re.IGNORECASE | re.DOTALL,
)
BBCODE_MEDIA = re.compile(
    rf"\[(img|youtube|video|flash){BBCODE_VALUE}\]\s*+[^\s\[]*+\s*+\[/\1{BBCODE_VALUE}\]"
    rf"|\[attachment[=:][^\[\]]*+\](?:[^\[]*+\[/attachment{BBCODE_VALUE}\])?",
    re.IGNORECASE,
)
BBCODE_BULLET = re.compile(r"\[/?\*(?::[\w:]++)?\]|\[hr\]|(?<!\w)\[o\]")
BBCODE_BLOCKS = {"code", "php", "list", "li", "tr", "td", "th"}
BARE_AMPERSAND = re.compile(r"&(?!#?\w{1,10};)")
S9E_TYPED_MARKUP = re.compile(r"<([sei])>[^<]*</\1>")
S9E_TAG = re.compile(r"<(/?)([\w:]++)[^<>]*+>")
S9E_ROOT = re.compile(r"<[rt](?:>|\s+xmlns[:=])")

BANNER = r"(?:possible duplicates?|this question already has (?:an answer|answers) here)\s*:"
BANNER_START = re.compile(rf"\s*{BANNER}", re.IGNORECASE)
BANNER_LINE = re.compile(rf"\A{BANNER}\s*.*\n?", re.IGNORECASE)
# "It said:" and "The compiler said:" introduce an error message, not another member's words.
ATTRIBUTION = re.compile(
    r"^(?:.{0,120}\b(?<!\b[Ii]t )(?<!\bI )(?:wrote|writes)|(?![Ii]t? )\S++ said):"
    r"[ \t]*\n\s*?(?:>.*\n?)+",
    re.MULTILINE,
)
ENTITY = re.compile(r"&#?\w{1,10};")
# What Reddit and Discourse leave in place of a title or a body.
PLACEHOLDER = re.compile(
    r"\[ ?(?:deleted|removed)(?: by (?:user|reddit|moderators?)\b[^\]]*)? ?\]"
    r"|\((?:post|topic) (?:deleted|withdrawn) by author[^)]*\)",
    re.IGNORECASE,
)
UNPRINTABLE = re.compile(
    "\x1b\\[[0-9;]*m|["  # a terminal's colours
    "\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f"  # controls, but for white space
    "\u061c\u200e\u200f\u202a-\u202e\u2066-\u206f"  # direction
    "\ud800-\udfff\ufeff\u200b]"
)
# Normalising sorts each run of combining marks, in quadratic time.
NON_ASCII_RUN = re.compile(r"[\x00-\x7f]?[^\x00-\x7f]{1,500}")


class MarkupError(ValueError):
    """Markup that its parser cannot read, or not in reasonable time."""


class Cleaning(NamedTuple):
    text: Text
    is_parsed: bool  # if not, the body was read as plain text
    indented_body: str  # the text's body for people to read: its code keeps its indentation


def clean(question: Question) -> Text:
    return clean_and_report(question).text


def clean_and_report(question: Question) -> Cleaning:
    title = question.title[:MARKUP_READ]
    if "&" in title:  # a title is no HTML, but several engines keep it escaped
        title = ENTITY.sub(lambda entity: html.unescape(entity[0]), title)
    title = _unless_placeholder(one_line(title))[:TITLE_KEPT]
    if not question.body:
        return Cleaning(Text(title, ""), True, "")
    try:
        shown, is_parsed = _without_markup(question.body, question.markup), True
    except MarkupError:
        shown, is_parsed = _without_markup(question.body, "plain"), False
    body = _shortened(_unless_placeholder(_tidied(shown)))
    return Cleaning(Text(title, body), is_parsed, _indented(body, shown))


def _indented(body: str, shown: str) -> str:
    """Give each line of the tidied body the indentation that it has in the text as shown."""
    if not INDENTATION.search(shown):
        return body
    originals, lines = iter(shown.splitlines()), []
    for line in body.split("\n"):
        words = line.split(" ")
        found = INDENTATION.match(next((own for own in originals if own.split() == words), ""))
        lines.append(" " * min(len(found[0].expandtabs(4)), MAX_INDENT) + line if found else line)
    return "\n".join(lines)


def _unless_placeholder(text: str) -> str:
    return "" if PLACEHOLDER.fullmatch(text) else text


def _shortened(body: str) -> str:
    """Cut a long body. Routine log lines go first, so that they cannot crowd out the question."""
    if len(body) <= BODY_KEPT:
        return body
    lines, excess = body.split("\n"), len(body) - BODY_KEPT
    for place in reversed(range(len(lines))):
        if excess > 0 and is_routine(lines[place]):
            excess -= len(lines[place]) + 1
            lines[place] = ""
    return "\n".join(filter(None, lines))[:BODY_KEPT]


def to_text(body: str, markup: Markup = "auto") -> str:
    """Turn a body into plain text, a line for each block, without quoted replies and banners."""
    return _tidied(_without_markup(body, markup))


def _without_markup(body: str, markup: Markup) -> str:
    body = UNPRINTABLE.sub("", body[:MARKUP_READ]).replace("\r\n", "\n")
    if not body.strip():
        return ""
    kind = _recognise(body) if markup == "auto" else markup
    is_source_indented = kind == "html" and "<pre" not in body  # which a browser does not show
    if kind in ("plain", "markdown") and ">" in body:
        body = _remove_outside_code(ATTRIBUTION, body)
    if kind != "plain":
        try:
            body = _from_html(TO_HTML[kind](CUT_TAG.sub("", body)))
        except Exception as error:  # no fault of a parser on one post is worth the run
            raise MarkupError from error
    return printable(INDENTATION.sub("", body) if is_source_indented else body)


def _tidied(text: str) -> str:
    lines = (" ".join(line.split()) for line in text.splitlines())
    kept = (line for line in lines if line and not _is_caption(line))
    return BANNER_LINE.sub("", "\n".join(kept))


def printable(text: str) -> str:
    """Compose accents, and remove control and direction characters other than white space."""
    text = UNPRINTABLE.sub("", text)
    if text.isascii():
        return text
    return NON_ASCII_RUN.sub(lambda run: unicodedata.normalize("NFC", run[0]), text)


def one_line(text: str) -> str:
    if text.isascii() and text.isprintable() and "  " not in text:
        return text.strip()
    return " ".join(printable(text).split())


def _is_caption(line: str) -> bool:
    return line.endswith("B") and bool(CAPTION_LINE.fullmatch(line))


def _recognise(body: str) -> Markup:
    if S9E_ROOT.match(body):
        return "s9e"
    # Markdown may begin with a tag such as <details>, but HTML holds its code in tags.
    if BLOCK_TAG.match(body.lstrip()) and not ("\n```" in body and "</p" not in body):
        return "html"
    if BBCODE_END.search(body) and BBCODE_END.search(CODE.sub("", body)):
        return "bbcode"
    return "markdown" if MARKDOWN_SIGN.search(body) or JIRA_TAG.search(body) else "plain"


def _remove_outside_code(pattern: re.Pattern[str], source: str) -> str:
    if not pattern.search(source):
        return source
    in_code = bytearray(len(source))
    for code in CODE.finditer(source):
        in_code[code.start() : code.end()] = b"\1" * len(code[0])
    return pattern.sub(lambda found: found[0] if in_code[found.start()] else "", source)


def _paired(tags: Iterable[re.Match[str]]) -> set[int]:
    """Find where the tags start that have a partner. A match's groups are its slash and name."""
    starts: set[int] = set()
    opened: dict[str, list[int]] = {}
    for tag in tags:
        same_name = opened.setdefault((tag[2] or "").lower(), [])
        if not tag[1]:
            same_name.append(tag.start())
        elif same_name:
            starts.update((same_name.pop(), tag.start()))
    return starts


def _escape_stray_tags(source: str, is_typed: bool = False) -> str:
    """Turn into text the tags that a post only mentions, so that they hide nothing after them.

    HTML that an engine wrote may use any element, and may leave a harmless one open. In what a
    member typed, and inside code, only formatting that is properly closed counts as markup.
    """
    paired = _paired(HTML_TAG.finditer(source))
    code_depth = 0

    def escaped(tag: re.Match[str]) -> str:
        nonlocal code_depth
        if not tag[2]:
            return "&lt;" if tag[0] == "<" else tag[0]
        name, is_paired = tag[2].lower(), tag.start() in paired
        if is_paired and name in ("code", "pre"):
            code_depth += -1 if tag[1] else 1
        # A tag with such attributes is an engine's, whose end was lost when the post was cut short.
        is_cut = ('="' if name in FORMATTING_TAGS else ' class="') in tag[0]
        is_whole = is_paired or is_cut or tag[0].endswith("/>") or NEEDS_NO_END.fullmatch(name)
        if is_typed or code_depth:
            is_markup = name in FORMATTING_TAGS and is_whole
        else:
            is_markup = name in FORMATTING_TAGS or is_whole
        return tag[0] if is_markup else tag[0].replace("<", "&lt;")

    return HTML_TAG.sub(escaped, source)


def _from_html(source: str) -> str:
    tags = source.count("<")
    if tags**2 > MAX_CLONES and len(CLONED_TAG.findall(source)) * tags > MAX_CLONES:
        source = CLONED_TAG.sub(r"\1span", source)  # the same text, without the copies
    page = LexborHTMLParser(BLOCK_TAG.sub(r"\n\g<0>", source))
    page.strip_tags(HIDDEN_TAGS, recursive=False)
    if "lightbox" in source:
        for caption in page.css(IMAGE_CAPTION):
            caption.decompose(recursive=False)
    for quote in page.css("blockquote")[:3]:
        if BANNER_START.match(quote.text()):
            quote.decompose(recursive=False)
            break
    return page.body.text() if page.body else ""


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:  # noqa: N802
        """Take `[ERROR]: timeout` and `handlers[i](event)` for text, not for links."""
        return bool(LINK_ADDRESS.search(url))


def _jira_monospace(state: StateInline, silent: bool) -> bool:
    """Read `{{...}}` as written. It is code in Jira, and a template's placeholder elsewhere."""
    code = JIRA_MONOSPACE.match(state.src, state.pos, state.posMax)
    if code:
        if not silent:
            state.pending += code[0]
        state.pos = code.end()
    return bool(code)


@cache
def _markdown() -> MarkdownIt:
    parser = _Markdown("commonmark").enable(["strikethrough", "table"])
    parser.inline.ruler.push("jira_monospace", _jira_monospace)
    # Addresses are not compared, and a reference can repeat a long one thousands of times.
    parser.add_render_rule("link_open", lambda *_: "<a>")
    parser.add_render_rule("image", lambda *_: "<img>")
    return parser


def _markdown_to_html(source: str) -> str:
    def fenced(code: re.Match[str]) -> str:
        return f"\n{'`' * 20}\n{code['jira']}\n{'`' * 20}\n" if code["macro"] else code[0]

    if JIRA_TAG.search(source):
        source = CODE.sub(fenced, _remove_outside_code(JIRA_TAG, source))
    if "|" in source and _table_cells(source) > MAX_TABLE_CELLS:
        raise MarkupError
    return _escape_stray_tags(_markdown().render(source), is_typed=True)


def _table_cells(source: str) -> int:
    """Return an upper bound on the cells of a text's Markdown tables.

    A table is as wide as its rule, and ends by the next blank line.
    """
    cells = width = 0
    for line in source.replace("\r", "\n").split("\n"):
        if BLANK_LINE.fullmatch(line):
            width = 0
        elif TABLE_RULE.fullmatch(line):
            width = max(width, line.count("|") + 1)
        cells += width
    return cells


def _quote_tag(open_quotes: list[str], closing: bool, is_reply: bool) -> str:
    """Return the HTML tag for a quote.

    Only one that names an author or a post is marked as a reply, since the others are often error
    messages.
    """
    if closing:
        return f"</{open_quotes.pop()}>" if open_quotes else ""
    open_quotes.append("aside" if is_reply else "blockquote")
    return f"<{open_quotes[-1]}>"


def _escape_bbcode_code(code: re.Match[str]) -> str:
    if not code[3]:  # it is never closed
        return code[0]
    text = code[2].replace("[", "&#91;")
    if not code[4]:  # phpBB has escaped the code already, and SMF ends its lines with <br />
        text = re.sub("<br ?/>", "\n", text).replace("<", "&lt;")
    return f"[{code[1]}]{text}{code[3]}"


def _bbcode_to_html(source: str) -> str:
    source = BBCODE_CODE.sub(_escape_bbcode_code, BARE_AMPERSAND.sub("&amp;", source))
    source = _escape_stray_tags(source, is_typed=True)  # phpBB keeps links and smilies as HTML
    source = BBCODE_BULLET.sub("\n", BBCODE_MEDIA.sub("", source))
    paired = _paired(BBCODE_TAG.finditer(source))
    quotes: list[str] = []

    def element(tag: re.Match[str]) -> str:
        name = tag[2].lower()
        if tag.start() not in paired:
            return tag[0]
        if name == "quote":
            return _quote_tag(quotes, bool(tag[1]), is_reply="=" in tag[0])
        if name in ("details", "spoiler"):  # the value is a heading
            return "\n" + tag[0][:-1].partition("=")[2].partition(":")[0].strip('"') + "\n"
        return "\n" if name in BBCODE_BLOCKS else ""

    return BBCODE_TAG.sub(element, source)


def _s9e_to_html(source: str) -> str:
    quotes: list[str] = []

    def element(tag: re.Match[str]) -> str:
        closing, name = tag[1], tag[2]
        if name == "QUOTE":
            ahead = source[tag.end() : tag.end() + 40]
            names_source = "author=" in tag[0] or "post_id=" in tag[0] or "<POSTMENTION" in ahead
            return _quote_tag(quotes, bool(closing), names_source or ahead.startswith("<s>[quote="))
        if name in ("IMG", "ATTACHMENT", "E"):
            return "" if tag[0].endswith("/>") else f"<{closing}aside>"
        if name in ("s", "e", "i"):
            return tag[0]
        return "\n" if name in ("p", "br", "LI", "CODE") else ""

    return S9E_TYPED_MARKUP.sub("", S9E_TAG.sub(element, source))


TO_HTML: dict[Markup, Callable[[str], str]] = {
    "html": _escape_stray_tags,
    "markdown": _markdown_to_html,
    "bbcode": _bbcode_to_html,
    "s9e": _s9e_to_html,
}
