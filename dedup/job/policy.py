"""Which questions the operator's [policy] lets into the store."""

import re
import unicodedata
from difflib import get_close_matches
from functools import lru_cache

from dedup.config import Policy
from dedup.errors import InputError
from dedup.records import Question

SEPARATOR = re.compile("[,;|]")
NAME_THE_COLUMN = "Name their column in source.columns.category"


class PolicyFilter:
    """Notes the categories that it meets, so that a filter which does nothing is found out."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._included = set(map(_key, policy.include_categories))
        self._excluded = set(map(_key, policy.exclude_categories))
        self._ignored = [re.compile(title.pattern, re.IGNORECASE) for title in policy.ignore_titles]
        self._categories: set[str] = set()
        self._questions = 0

    def admits(self, question: Question) -> bool:
        categories = set(map(_key, question.categories))
        # "Staff, Billing" may be one name or two. Excluding either keeps the question out.
        parts = categories.union(*map(_parts, categories)) if self._excluded else categories
        self._categories |= parts
        self._questions += 1
        if (self._included and not self._included & categories) or self._excluded & parts:
            return False
        return not any(title.search(question.title) for title in self._ignored)

    def check(self, *, saw_all: bool, has_categories: bool) -> list[str]:
        """Refuse a filter that has nothing to go by, and warn of names that match nothing.

        Rows that were admitted before and are unchanged may have been skipped. Excluded ones never
        are, so only their names can be checked then.
        """
        lacks_categories = saw_all and self._questions and not (self._categories or has_categories)
        named = {"exclude_categories": self._policy.exclude_categories}
        if saw_all:
            named["include_categories"] = self._policy.include_categories
        warnings = []
        for setting, names in named.items():
            if names and lacks_categories:
                raise InputError(
                    f"policy.{setting} is set, but the source has no category column, or only an "
                    f"empty one, so nothing was stored. {NAME_THE_COLUMN}."
                )
            warnings += [
                f"policy.{setting} names {name!r}, which no public question has.{self._hint(name)}"
                for name in names
                if _key(name) not in self._categories
            ]
        if self._policy.within_category and lacks_categories:
            warnings.append(f"policy.within_category finds no categories. {NAME_THE_COLUMN}.")
        return warnings

    def _hint(self, name: str) -> str:
        close = get_close_matches(_key(name), self._categories, n=1)
        return f" Did you mean {close[0][:80]!r}?" if close else ""


def _parts(cell: str) -> list[str]:
    return [part.strip() for part in SEPARATOR.split(cell)]


@lru_cache(maxsize=4096)
def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
