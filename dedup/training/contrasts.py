"""Posts made by rule from real ones: look-alikes that are no duplicates, and edits that are.

Moderators seldom meet a title that differs from another in one decisive word, and never label the
posts of a series, so a forum's links alone would teach that what looks alike is alike.
"""

import re
import tomllib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files
from random import Random
from string import ascii_uppercase

import numpy as np

from dedup.models.lexical import CAPITALIZED, Lexicon, WordClass
from dedup.records import Text
from dedup.text.logs import split_sections
from dedup.text.tfidf import CorpusStats, terms

Antonyms = list[
    list[list[str]]
]  # each group is two lists of words, which are each other's opposites

WORDS = tomllib.loads((files("dedup.training") / "words.toml").read_text())
CLASSES = {WordClass[name.upper()]: words.split() for name, words in WORDS["classes"].items()}
MIN_ROOT_LENGTH, MIN_TASK_WORDS = 4, 3
MAX_SERIES, MAX_REPOSTS, FLOOD_SIZE = 6, 3, 40

FUNCTION_WORDS = "|".join(word for kind in list(WordClass)[1:7] for word in CLASSES[kind])
AUXILIARY = "is|are|was|were|do|does|did|can|could|should|would|will|has|have"
DETERMINER = "(?:(?:a|an|the|my|your) )?"
NOUN = rf"(?:[A-Z]\w+ [A-Z]\w+|(?!(?i:{FUNCTION_WORDS}|{AUXILIARY}|how|what|why|way|I)\b)\w\w+)"
DIRECTED = re.compile(
    rf"(?<= )({NOUN})( (?:(?:(?:is )?(?:\w+er|(?:more|less) \w+) )?than|to|into|from|over"
    rf"|before|after|instead of|inside|with|on|in|as|by|for) {DETERMINER})({NOUN})\b"
)
ROUTE = re.compile(rf"(?<= )({NOUN})((?: \w+)? (?:to|into|than|from) {DETERMINER})({NOUN})\b")
COORDINATED = re.compile(rf"\b({NOUN})( (?:and|or|vs\.?|versus) {DETERMINER})({NOUN})\b")
LAST_PHRASE = re.compile(r"(.{15,}) ((?:in|on|for|with|when|after|using) [\w ]{3,25})(\??)")
CONTENT_WORD = re.compile(
    rf"\b(?!(?i:{FUNCTION_WORDS}|{AUXILIARY}|how|what|why|which|where|when|who)\b)[A-Za-z]{{3,}}\b"
)
NUMBER = re.compile(r"\d+")
NEGATIONS = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in [
        (r"\b(?:can['\u2019]t|cannot)\b", "can"),
        (r"(?<!ca)(?<!wo)n['\u2019]t\b| not\b| never\b", ""),
        (r"\bwithout\b", "with"),
        (r"\bwith\b", "without"),
        (r"\b(is|are|was|do|does|did|should|would)\b(?!n)", r"\1n't"),
        (rf"\b((?:{AUXILIARY}) (?:\w+ ){{1,2}})", r"\1not "),
        (r"\b(to) (?=[a-z])", r"not \1 "),
    ]
]
OPENINGS = "Help: {}", "Question about {}", "{} (updated)", "{} - any ideas?", "Issue: {}"
PLEAS = "please", "again", "urgent", "anyone", "help", "thanks", "newbie here", "still stuck"
ASKING = re.compile(r"how (?:to|(?:do|can|should|could|does) (?:I|you|we|one)) ", re.IGNORECASE)
ASKINGS = "How to", "How do I", "How can one", "Best way to", "Is it possible to", "Need to"
GREETINGS = "Hello,", "Please,", "Simple question:", "Beginner:", "So"
SOON = "now", "today", "asap", "fast", "right away"
CLOSINGS = "Any help is welcome.", "Sorry to ask again.", "Please help", "Nobody has replied yet."


def antonym_groups(vocabulary: Iterable[str], prior: CorpusStats) -> Antonyms:
    lines = WORDS["antonyms"]["groups"].strip().splitlines()
    groups = [[side.split() for side in line.split("|")] for line in lines]
    roots = {
        terms(word)[0]: word
        for word in sorted(vocabulary, key=lambda word: (-len(word), word))
        if _is_root(word)
    }
    for root in sorted(roots.values()):
        words = [prefix + root for prefix in WORDS["antonyms"]["prefixes"].split()]
        counts = prior.document_frequency(np.array([terms(word)[0] for word in words]))
        if used := [word for word, count in zip(words, counts, strict=True) if count]:
            groups.append([[root], used])
    return groups


def _is_root(word: str) -> bool:
    return word.isascii() and word.isalpha() and len(word) >= MIN_ROOT_LENGTH


def build_lexicon(antonyms: Antonyms) -> Lexicon:
    classes = {terms(word)[0]: kind for kind, words in CLASSES.items() for word in words}
    signed = {
        (terms(word)[0], sign * number)
        for number, group in enumerate(antonyms, 1)
        for sign, words in zip((1, -1), group, strict=True)
        for word in words
    }
    return Lexicon(np.array(sorted(classes.items())), np.array(sorted(signed)))


class Rewriter:
    """Each rule returns no posts where it does not apply. Names come from the forum's titles."""

    def __init__(self, texts: Sequence[Text], antonyms: Antonyms, rng: Random) -> None:
        self._rng = rng
        self._names = sorted({name for text in texts for name in self._names_in(text.title)})
        self._words = [word for text in texts for word in CONTENT_WORD.findall(text.title)]
        self._counts = Counter(map(str.lower, self._words))
        self._errors = sorted({line for text in texts for line in split_sections(text.body).errors})
        self._opposites: dict[str, list[str]] = defaultdict(list)
        for one, other in antonyms:
            for words, opposites in ((one, other), (other, one)):
                for word in words:
                    self._opposites[word] += opposites

    @property
    def different(self) -> list[Callable[[Text], list[Text]]]:
        series = [self.rename, self.renumber, self.retarget, self.refile, self.flood]
        return [self.reverse, self.negate, self.oppose, *series]

    @property
    def same(self) -> list[Callable[[Text], list[Text]]]:
        return [self.reorder, self.retype, self.repost]

    def reverse(self, text: Text) -> list[Text]:
        found = DIRECTED.search(text.title) if " than " in text.title else ROUTE.search(text.title)
        found = found or DIRECTED.search(text.title)
        return [Text(_exchange(found))] if found and not text.body and found[1] != found[3] else []

    def negate(self, text: Text) -> list[Text]:
        rules = [rule for rule in NEGATIONS if rule[0].search(text.title)]
        if text.body or not rules:
            return []
        pattern, replacement = rules[0] if rules[0] in NEGATIONS[:3] else self._rng.choice(rules)
        return [Text(pattern.sub(replacement, text.title, 1))]

    def oppose(self, text: Text) -> list[Text]:
        words = [
            word for word in re.findall(r"\w{3,}", text.title) if word.lower() in self._opposites
        ]
        if text.body or not words:
            return []
        word = self._rng.choice(words)
        return [_replace(text, word, self._rng.choice(self._opposites[word.lower()]))]

    def rename(self, text: Text) -> list[Text]:
        """The same post about something else: one look-alike, or a series."""
        if not (names := self._names_in(text.title)):
            return []
        name = self._rng.choice(names)
        others = self._rng.sample(self._names, min(self._series_length(), len(self._names)))
        return [_replace(text, name, other) for other in others if other.lower() != name.lower()]

    def renumber(self, text: Text) -> list[Text]:
        if not (numbers := NUMBER.findall(text.title)):
            return []
        number, step = self._rng.choice(numbers)[:9], self._rng.randint(1, 7)
        others = (int(number) + step * (1 + n) for n in range(self._series_length()))
        return [Text(*(part.replace(number, str(other)) for part in text)) for other in others]

    def retarget(self, text: Text) -> list[Text]:
        """One task for other components, whose names need not have capitals."""
        words = CONTENT_WORD.findall(text.title)
        if len(words) < MIN_TASK_WORDS:
            return []
        word = min(self._rng.sample(words, 2), key=lambda word: self._counts[word.lower()])
        case = str.lower if word.islower() else str.capitalize
        others = map(str.lower, self._rng.choices(self._words, k=self._series_length()))
        return [
            _replace(text, word, case(other))
            for other in dict.fromkeys(others)
            if other not in text.title.lower()
        ]

    def refile(self, text: Text) -> list[Text]:
        """Reports that a program files in one form, each with another error."""
        if len(self._errors) <= MAX_SERIES or not text.body:
            return []
        prose, errors, _ = split_sections(text.body)
        if not errors:
            return []
        form = prose[: self._rng.choice([0, 1, 2, 4])]
        others = self._rng.sample(self._errors, self._rng.randint(2, 4))
        lines = (line if split_sections(line).errors else f"Error: {line}" for line in others)
        return [Text(text.title, "\n".join([*form, line])) for line in lines if line not in errors]

    def flood(self, text: Text) -> list[Text]:
        """Spam: one post many times over, each time with another name and another code."""
        if not self._names:
            return []
        words, rng = text.title.rstrip("?.").split(), self._rng
        place, letters = rng.randint(1, len(words) + 1), rng.choice([0, 0, 1, 2])
        names = rng.choices(self._names, k=rng.choice([FLOOD_SIZE // 5, FLOOD_SIZE]))
        body = rng.choice(["", text.body[: rng.choice([100, 300])]])
        made = []
        for _ in range(FLOOD_SIZE):
            code = "".join(rng.choices(ascii_uppercase, k=letters)) + str(rng.randrange(10**5))
            made.append(
                Text(" ".join([*words[:place], rng.choice(names), *words[place:], code]), body)
            )
        return made

    def reorder(self, text: Text) -> list[Text]:
        if found := COORDINATED.search(text.title):
            return [Text(_exchange(found), text.body)]
        if found := LAST_PHRASE.fullmatch(text.title):
            return [Text(found.expand(r"\2, \1\3"), text.body)]
        return []

    def retype(self, text: Text) -> list[Text]:
        """A slip of the pen, a word fewer, or a few more around the title."""
        words, choice = text.title.split(), self._rng.random()
        plain = [place for place, word in enumerate(words) if word.isalpha() and word.islower()]
        if choice < 1 / 3 or not plain:
            return [Text(self._rng.choice(OPENINGS).format(text.title), text.body)]
        if choice < 2 / 3:
            return [
                Text(re.sub(r"\b(?:a|an|the|my|is) ", "", text.title, count=1) + "??", text.body)
            ]
        place = max(plain, key=lambda place: len(words[place]))
        cut = self._rng.randrange(len(words[place]))
        words[place] = words[place][:cut] + words[place][cut + 1 :]
        return [Text(" ".join(words), text.body)]

    def repost(self, text: Text) -> list[Text]:
        """One copy or several, with small edits. However many there are, they are no series."""
        pleading = f"{text.title.rstrip('?.')}, {self._rng.choice(PLEAS)}"
        # One title for all: two copies with a different word each would look like a series.
        copies, edited = [], self._rng.choice([pleading, self.retype(text)[0].title])
        for _ in range(self._rng.randint(1, MAX_REPOSTS)):
            title, lines = text.title, text.body.splitlines()
            if not lines or self._rng.random() < 1 / 2:
                title = edited
            if len(lines) > 2 and self._rng.random() < 1 / 2:
                del lines[self._rng.randrange(len(lines))]
            elif lines and title == text.title:
                lines.append(self._rng.choice(CLOSINGS))
            copies.append(Text(title, "\n".join(lines)))
        return copies

    def reword(self, text: Text) -> list[Text]:
        """One question many times over, with other filler words. These are all duplicates."""
        rng, made = self._rng, []
        for _ in range(FLOOD_SIZE):
            title = text.title.rstrip("?.")
            if found := ASKING.match(title):
                title = f"{rng.choice(ASKINGS)} {title[found.end() :]}"
            title = re.sub(r"\b(?:a|the|my)\b", lambda _: rng.choice(["a", "the", "my"]), title)
            parts = rng.choice(["", *GREETINGS]), title, rng.choice(["", *PLEAS, *SOON])
            made.append(Text(" ".join(filter(None, parts)) + rng.choice(["", "?", "!"]), text.body))
        return made

    def _series_length(self) -> int:
        return self._rng.choice([1, self._rng.randint(1, MAX_SERIES)])

    @staticmethod
    def _names_in(title: str) -> list[str]:
        names = CAPITALIZED.findall(title)
        return names if len(names) <= title.count(" ") / 2 else []


def _exchange(found: re.Match[str]) -> str:
    return found.string[: found.start()] + found.expand(r"\3\2\1") + found.string[found.end() :]


def _replace(text: Text, word: str, other: str) -> Text:
    return Text(*(re.sub(rf"\b{re.escape(word)}\b", other, part) for part in text))
