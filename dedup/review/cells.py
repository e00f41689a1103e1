"""Cells that a spreadsheet will neither run nor alter."""

import re
from urllib.parse import quote, unquote

FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n\0]")
INTEGER = re.compile(r"-\d+")
PAIR_KEY = re.compile(r"[pP]([A-Za-z0-9%.~-]+)_([A-Za-z0-9%.~-]+)")


def as_text(value: str, separator: str = ",") -> str:
    """Defuse a formula at the start, and any that a wrong guess at the separator would expose."""
    other = ";" if separator == "," else ","
    value = re.sub(f'{other}(?="?[=+@-])', f"{other} ", value)
    return f"'{value}" if FORMULA.match(value) and not INTEGER.fullmatch(value) else value


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell, 1) else cell


def pair_key(question_id: str, original_id: str) -> str:
    """Both ids after a letter, so that it is taken for no number or date."""
    escaped = (quote(end, safe="").replace("_", "%5F") for end in (question_id, original_id))
    return "p" + "_".join(escaped)


def ids_in_key(key: str) -> tuple[str, str] | None:
    parts = PAIR_KEY.fullmatch(key)
    return (unquote(parts[1]), unquote(parts[2])) if parts else None
