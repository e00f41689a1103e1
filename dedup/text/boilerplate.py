"""Words that many posts share and that say nothing of what they ask."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from zlib import crc32

from dedup.records import Text
from dedup.text.logs import is_error_message

# A phrase is boilerplate once this many posts, and this share of them, repeat it.
MIN_POSTS, MIN_SHARE = 5, 0.002
MIN_RESTATING_SHARE = 0.25  # of the titles above a repeated text, for the posts to be reposts
STEM_LENGTH = 4  # letters; shorter words say little of a subject

STATUS = (
    "(?:re|un)?solved|answered|fixed|closed|duplicate|on hold|migrated|done|urgent|help|question|"
    "bug|bug report|feature|feature request|request"
)
FORM = "bug|issue|problem|feature|enhancement|proposal|idea|question|support|report|request"
EMOJI = r"[\u2600-\u27bf\U0001f300-\U0001faff]"
TITLE_LABEL = re.compile(
    rf"[\[(]\s*(?:{STATUS})\s*!*[\])]:?|^\W{{0,4}}(?:{STATUS}|re|fwd?)\s*(?::|!+| - )"
    r"|\s-\s(?:re)?solved!*$"
    # A form's name. In "[iOS bug] It crashes", with no such sign of a form, "iOS" is a fact.
    rf"|^\W{{0,4}}\[(?=[^\]]*\b(?:{FORM})\b)(?=[^\]]*(?:\]:|{EMOJI}|(?:report|request)\]))"
    r"[^\]\d]{1,40}\]:?",
    re.IGNORECASE,
)
ONLY_STATUS = re.compile(rf"[\W_]*(?:(?:{STATUS})[\W_]*)?", re.IGNORECASE)
LABEL_MARK = re.compile(r"[\[(:!-]")  # a quick test, since most titles have no label
AUDIENCE = "all|everyone|everybody|guys|folks|there|team|friends|community|experts|forum"
COURTESY = re.compile(
    rf"^(?:hi|hello|hey|greetings|dear|good (?:morning|afternoon|evening|day))"
    rf"(?: (?:{AUDIENCE})\b[,.!: ]*|[,.!:]+ *|$)"
    r"|\b(?:many )?thank(?:s| you)(?: (?:so|very) much| a lot)?"
    r"(?: in advance)?(?: for (?:any|your|the) (?:help|time|advice))?[.! ]*$"
    r"|\bany (?:help|advice) (?:is|would be|will be) (?:\w+ )?appreciated[.!]*"
    r"|^(?:(?:best|kind) )?(?:regards|cheers)[,.!]*$",
    re.IGNORECASE | re.MULTILINE,
)
PHRASE_ENDS = ".!?:"
WORD, LETTER = re.compile(r"\w+"), re.compile(r"[^\W_]")
STEM = re.compile(rf"\b[^\W\d_]{{{STEM_LENGTH}}}")
ONLY_WORDS = bytes(code if WORD.match(chr(code)) else ord(" ") for code in range(256))


def bare_title(title: str) -> str:
    """Return the title without labels such as [SOLVED]."""
    if not LABEL_MARK.search(title):
        return title
    return " ".join(TITLE_LABEL.sub(" ", title).split()) or title


def has_words(text: Text) -> bool:
    """Whether the post says anything. A title that is only a label, such as [BUG], does not."""
    if LETTER.search(text.body):
        return True
    title = TITLE_LABEL.sub(" ", text.title) if LABEL_MARK.search(text.title) else text.title
    return not ONLY_STATUS.fullmatch(title)


def common_phrases(texts: Sequence[Text]) -> frozenset[int]:
    """Return digests of the lines and sentences that templates and signatures repeat.

    Two kinds of repeated text are what their posts are about, and are kept: an error message, and
    the body of a question that was posted again and again.
    """
    posts = dict.fromkeys(text for text in texts if text.body)
    phrases = {body: {_key(p): p for p in _phrases(body)} for body in {text.body for text in posts}}
    counts = Counter(key for text in posts for key in phrases[text.body])
    enough = max(MIN_POSTS, MIN_SHARE * len(phrases))

    titles: dict[int, dict[frozenset[str], bool]] = defaultdict(dict)  # do they restate the text?
    errors: set[int] = set()
    for title, body in posts:
        repeated = {key: phrase for key, phrase in phrases[body].items() if counts[key] >= enough}
        if repeated:
            subject = _stems(bare_title(title))
            shared = len(subject & _stems(" ".join(repeated.values())))
            for key in repeated:
                titles[key][subject] = shared >= max(2, len(subject) / 2)
            for line in filter(is_error_message, body.split("\n")):
                errors.update(map(_key, _phrases(line)))
    # A series has one title, but for its numbers, and is no repost.
    return frozenset(
        key
        for key, restates in titles.items()
        if sum(restates.values()) < max(2, MIN_RESTATING_SHARE * len(restates))
    ).difference(errors)


def _stems(text: str) -> frozenset[str]:
    return frozenset(STEM.findall(text.casefold()))


def without_boilerplate(text: Text, common: Set[int]) -> Text:
    """Remove the boilerplate from a post, and put each phrase of its body on a line."""
    title = bare_title(text.title)
    if not text.body:
        return Text(title, "")
    body = "\n".join(phrase for phrase in _phrases(text.body) if _key(phrase) not in common)
    return Text(title, body if body or title else text.body)


def without_template_lines(body: str, common: Set[int]) -> str:
    """The body for people to read: its lines as they are, less those that are all boilerplate."""
    lines = body.split("\n")
    return "\n".join(line for line in lines if set(map(_key, _phrases(line))) - common) or body


def _phrases(body: str) -> list[str]:
    if not body:
        return []
    body = "\n".join(map(_without_courtesy, body.split("\n")))
    for end in PHRASE_ENDS:
        body = body.replace(f"{end} ", f"{end}\n")
    return list(filter(None, body.split("\n")))


def _without_courtesy(line: str) -> str:
    lower = line.lower()  # to search every line for the pattern would be slow
    may_have_some = "thank" in lower or "appreciated" in lower or COURTESY.match(line)
    return COURTESY.sub("", line) if may_have_some else line


def _key(phrase: str) -> int:
    if phrase.isascii():  # the same, several times as fast
        return crc32(b" ".join(phrase.lower().encode().translate(ONLY_WORDS).split()))
    return crc32(" ".join(WORD.findall(phrase.casefold())).encode())
