"""A series of dated dumps, such as forum-2025-03-01.sql.gz and its successors, as one source."""

import glob
import re
from fnmatch import fnmatchcase
from pathlib import Path

from dedup.config import is_database
from dedup.sources.base import located

YEAR = r"(?:19|20)\d\d"
# A day or a month, with any time that follows it: 2025-03-01, 20250301_0330, 2025-03.
YEAR_FIRST = re.compile(rf"(?<!\d){YEAR}[-_./]?[01]\d(?:[-_./T: h]?\d\d)*(?!\d)")
YEAR_LAST = rf"(?<!\d)(?:[0-3]\d[-_.]?){{2}}{YEAR}(?:[-_.T: h]?\d\d)*(?!\d)"
UNIX_TIME = r"(?<!\d)[12]\d{9}(?!\d)"
DATE = re.compile(f"{YEAR_FIRST.pattern}|{YEAR_LAST}|{UNIX_TIME}")


def undated(name: str) -> str:
    """The name as a pattern that fits any date: forum-????-??-??.csv."""
    return DATE.sub(lambda date: re.sub(r"\d", "?", date[0]), name)


def series_of(path: Path) -> str | None:
    """The pattern for a dated file and its successors, or None if its name holds no date.

    A date in a folder's name counts only if it is the whole name, as in 2025-03-01/forum.sql.
    """
    folders = (undated(name) if DATE.fullmatch(name) else name for name in path.parent.parts)
    pattern = Path(*folders, undated(path.name))
    return None if pattern == path else str(pattern)


def newest(address: str) -> str:
    """The newest file that fits a pattern with * or ?. Any other address is returned as it is."""
    if not _is_pattern(address):
        return address
    pattern = _wildcards_only(Path(address).expanduser())
    return max(glob.glob(pattern), key=_age, default=address)  # noqa: PTH207


def are_one_series(identity: str, other: str, address: str) -> bool:
    """Whether two sources' identities differ only in a date, or both fit the address's pattern."""
    if undated(identity) == undated(other):
        return True
    if not _is_pattern(address):
        return False
    pattern = f"*{_wildcards_only(located(Path(address).expanduser()))}*"
    return fnmatchcase(identity, pattern) and fnmatchcase(other, pattern)


def _is_pattern(address: str) -> bool:
    return bool(re.search("[*?]", address)) and not is_database(address)


def _wildcards_only(path: Path) -> str:
    """Brackets are common in names, so they stand for themselves."""
    return str(path).replace("[", "[[]")


def _age(name: str) -> tuple[list[str], float, str]:
    """Copying a file makes it look new, so a date in its name counts first."""
    dates = [re.sub(r"\D", "", date) for date in YEAR_FIRST.findall(name)]
    return dates, Path(name).lstat().st_mtime, name
