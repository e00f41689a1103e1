"""Which questions the operator's [policy] lets into the store."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import lru_cache

from dedup.config import Policy
from dedup.errors import InputError
from dedup.records import Question

SEPARATOR = re.compile("[,;|]")
NAME_THE_COLUMN = "Name their column in source.columns.category"


class PolicyFilter:
    """Applies the policy, and notes the categories that it meets, to catch a mistyped name."""

    def __init__(self, policy: Policy, excluded_before: Iterable[str]) -> None:
        """`excluded_before` is the last run's `excluded_categories`."""
        self._excluded_before = set(excluded_before)
        self._policy = policy
        self._included = set(map(_key, policy.include_categories))
        self._excluded = set(map(_key, policy.exclude_categories))
        self._ignored = [re.compile(title.pattern, re.IGNORECASE) for title in policy.ignore_titles]
        self._categories: set[str] = set()
        self._questions = 0
        self.left_out: set[str] = set()  # the ids of the questions that were not admitted

    def admits(self, question: Question) -> bool:
        if not (is_admitted := self._is_wanted(question)):
            self.left_out.add(question.id)
        return is_admitted

    def _is_wanted(self, question: Question) -> bool:
        categories = set(map(_key, question.categories))
        # "Staff, Billing" may be one name or two. Excluding either keeps the question out.
        parts = categories.union(*map(_parts, categories)) if self._excluded else categories
        self._categories |= parts
        self._questions += 1
        if (self._included and not self._included & categories) or self._excluded & parts:
            return False
        return not any(title.search(question.title) for title in self._ignored)

    @property
    def excluded_categories(self) -> list[str]:
        """The excluded names that the source has had, tonight or before: those are no typos."""
        return sorted(self._excluded_before | (self._excluded & self._categories))

    def recognise_names(self, listed: Callable[[], Iterable[str] | None]) -> None:
        """Ask the forum's own list about excluded names that no question has. They may be empty."""
        if not self._excluded <= self._categories:
            self._categories |= self._excluded.intersection(map(_key, listed() or ()))

    def check(self, *, saw_all: bool, has_categories: bool) -> list[str]:
        """Refuse a filter that would let the wrong posts in, and warn of one that does nothing.

        Rows that were admitted before and are unchanged may have been skipped. Excluded rows never
        are, so only the excluded names can be checked then.
        """
        if saw_all and not self._questions:
            return []
        policy = self._policy
        if saw_all and not (self._categories or has_categories):
            return self._check_without_categories()
        for name in policy.exclude_categories:
            if _key(name) not in self.excluded_categories:
                raise InputError(
                    f"{self._unmatched('exclude_categories', name)} Nothing was stored, as a "
                    "mistyped name would let its posts in. Correct the name, or remove it."
                )
        named = {"exclude_categories": policy.exclude_categories}
        named["include_categories"] = policy.include_categories if saw_all else []
        return [
            self._unmatched(setting, name)
            for setting, names in named.items()
            for name in names
            if _key(name) not in self._categories
        ]

    def _check_without_categories(self) -> list[str]:
        for setting in ("exclude_categories", "include_categories"):
            if getattr(self._policy, setting):
                raise InputError(
                    f"policy.{setting} is set, but the source has no category column, or only an "
                    f"empty one, so nothing was stored. {NAME_THE_COLUMN}."
                )
        if self._policy.within_category:
            return [f"policy.within_category finds no categories. {NAME_THE_COLUMN}."]
        return []

    def _unmatched(self, setting: str, name: str) -> str:
        close = get_close_matches(_key(name), self._categories, n=1)
        hint = f" Did you mean {close[0][:80]!r}?" if close else ""
        return f"policy.{setting} names {name!r}, which no public question has.{hint}"


def _parts(cell: str) -> list[str]:
    return [part.strip() for part in SEPARATOR.split(cell)]


@lru_cache(maxsize=4096)
def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
