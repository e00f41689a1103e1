"""The columns that say who may see a row, and what their values mean.

A database table with such a column is not read until `source.where` says which rows are public.
A file has no WHERE, so its values are read: a row that they plainly hide is left out, and a value
whose meaning is in doubt stops the run.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from dedup.errors import InputError
from dedup.io.files import NO_VALUE, as_id, column_key
from dedup.sources.rows import NO, as_text, name_of

ANY_VALUE = "*"

WORD_BREAK = re.compile(r"[\W_\d]+|(?<=[a-z])(?=[A-Z])")
HIDING_WORD = re.compile(
    r"""
    .*(status|delet|hidden|privat|privacy|visib|approv|publish|moderat|restrict|confidential).*
    | (is)?(
        state|del|remov.*|trash.*|discarded|archived|hide|show|shown|public|(un)?listed|draft
        | pending|queued|spam|flagged|banned|blocked|active|enabled|disabled
        | secret|internal|access|permissions?|password|audience
    )
    """,
    re.VERBOSE | re.IGNORECASE,
)

# Patterns for a column's key, and for its values in lower case.
POST = "(?:topic|thread|post|question|issue|ticket|reply|comment|message|forum|category|group)?"
HIDDEN = (
    "private|hidden|confidential|deleted|removed|trash(?:ed)?|discarded|restricted|secret|spam"
    "|draft|unlisted|internal|unapproved|unpublished|invisible|whisper"
)
HIDDEN_VALUE = rf"(?:(?:auto|soft).)?(?:{HIDDEN})(?:.?(?:message|only))?|(?:staff|members?).?only"
PUBLIC_VALUE = "public|visible|everyone|everybody|anyone|all|open|publish(?:ed)?|approved"
YES = r"1|y(?:es)?|t(?:rue)?|x|on|ja|oui|s[i\u00ed]|sim|wahr|vrai|verdadero|vero|verdadeiro|waar"
DATE = r".*\d{4}.*|\d+[./-]\d+[./-]\d+.*"
NOTHING = "(?!)"


class Rule(NamedTuple):
    """A value that is neither `public` nor `hidden` is in doubt."""

    key: str
    public: str
    hidden: str


WORKFLOW = Rule(
    rf"{POST}(?:moderation|approval|publish(?:ing)?|publication)?(?:status|state)|archetype|posttype",
    rf"{NO_VALUE}|(?!(?:{HIDDEN_VALUE}|{YES}|{NO}|-?\d+|pending|.*moderat.*)$).*",
    HIDDEN_VALUE,
)
RULES = (
    Rule(
        rf"{POST}(?:(?:deleted|removed|hidden)by.*|password|security(?:level)?)",
        f"{NO}|{PUBLIC_VALUE}",
        ".*",
    ),
    Rule(
        rf"(?:is|was|soft|read|date)?{POST}(?:is)?(?:{HIDDEN}|deletion|del|hide){POST}"
        "(?:at|on|date|time|flag|only)?(?:utc)?",
        f"{NO}|{PUBLIC_VALUE}",
        f"{YES}|{DATE}|{HIDDEN_VALUE}",
    ),
    Rule(
        rf"(?:is)?{POST}(?:is)?(?:public|(?:publicly)?visible|approved|published|listed)",
        f"{YES}|{DATE}|{PUBLIC_VALUE}",
        f"{NO}|{HIDDEN_VALUE}",
    ),
    Rule(
        rf"{POST}(?:visibility|privacy|confidentiality|access|audience|visibleto)(?:level|status)?",
        f"{NO_VALUE}|{PUBLIC_VALUE}",
        HIDDEN_VALUE,
    ),
    WORKFLOW,
    # These may be about something else than the post, as `author_deleted` is.
    Rule("(?:is)?(?:active|enabled)", f"{NO_VALUE}|(?!(?:{NO})$).*", NOTHING),
    Rule(".*(?:private|hidden|confidential|deleted|restricted).*", f"(?!(?:{YES})$).*", NOTHING),
)


def visibility_columns(columns: Iterable[str]) -> list[str]:
    """Find the columns whose names suggest that they hide rows, such as `status` or `isDeleted`."""
    return [
        name
        for name in columns
        if rule_for(column_key(name)) or any(map(HIDING_WORD.fullmatch, WORD_BREAK.split(name)))
    ]


@lru_cache(1024)
def rule_for(key: str) -> Rule | None:
    return next((rule for rule in RULES if re.fullmatch(rule.key, key)), None)


class PublicRows:
    """Judges the rows of one pass through a file, and counts those that it leaves out."""

    def __init__(
        self, public: Mapping[str, Sequence[str]], setting: str, ignored: Iterable[str]
    ) -> None:
        """`public` has the operator's word on some columns. The `ignored` keys are not judged."""
        self._setting = setting
        self._listed = {
            column_key(name): set(map(_meaning, values))
            for name, values in public.items()
            if ANY_VALUE not in values
        }
        self._rules: dict[str, Rule] = {}
        self._met = {*ignored, *map(column_key, public)}
        self._left_out = Counter[str]()
        self._has_admitted = False

    def admits(self, record: Mapping[str, object], names: Mapping[str, str], place: str) -> bool:
        """Say whether a row is public. Its cells and their columns' names come by column key."""
        if not self._met.issuperset(record):  # a JSON object may bring a key that none had before
            self._rules |= {
                key: rule for key in record if key not in self._met and (rule := rule_for(key))
            }
            self._met.update(record)
        for key, values in self._listed.items():
            if _meaning(_text(record.get(key))) not in values:
                self._left_out[key] += 1
                return False
        doubtful = None
        for key, rule in self._rules.items():
            is_public = _is_public(rule, _text(record.get(key)))
            if is_public is False:
                self._left_out[key] += 1
                return False
            doubtful = doubtful or (key if is_public is None else None)
        if doubtful:
            name, value = names.get(doubtful, doubtful), _text(record.get(doubtful))
            raise InputError(
                f"{place}: {name} is {value[:40]!r}, which may mean that the row is not public. "
                + self._advice(name)
            )
        self._has_admitted = True
        return True

    def warnings(self, names: Mapping[str, str], place: str) -> list[str]:
        """Call this after the last row. Leaving out every row is taken for a mistake."""
        if self._left_out and not self._has_admitted:
            key = self._left_out.most_common()[0][0]
            name = names.get(key, key)
            raise InputError(
                f"{place} has no public row, by its column {name!r}. {self._advice(name)}"
            )
        return [
            f"{place}: {count:,} row{' is' if count == 1 else 's are'} left out as not public, by "
            f"the column {name!r}. {self._advice(name)}"
            for key, count in self._left_out.items()
            if key not in self._listed and (name := names.get(key, key))
        ]

    def _advice(self, name: str) -> str:
        return (
            f'List its public values under [{self._setting}], as "{name}" = ["a", "b"]. '
            f'With "{name}" = "{ANY_VALUE}", every row is read.'
        )


def _text(value: object) -> str:
    if isinstance(value, dict):  # Jira's status and security level
        value = name_of(value) or bool(value)
    return as_id(as_text(value)[:100])


@lru_cache(4096)
def _is_public(rule: Rule, value: str) -> bool | None:
    if re.fullmatch(rule.public, value, re.IGNORECASE | re.DOTALL):
        return True
    return False if re.fullmatch(rule.hidden, value, re.IGNORECASE | re.DOTALL) else None


@lru_cache(4096)
def _meaning(value: str) -> str:
    """`false` in the config stands for `No`, `0` and an empty cell alike."""
    word = value.strip().casefold()
    return "yes" if re.fullmatch(YES, word) else "no" if re.fullmatch(NO, word) else word
