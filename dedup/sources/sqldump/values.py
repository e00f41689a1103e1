"""Decode the cells of a dump's rows."""

import re
from collections.abc import Callable

from dedup.sources.rows import as_text
from dedup.sources.sqldump.grammar import MYSQL, ColumnType, Dialect

ESCAPES = {b"b": b"\b", b"n": b"\n", b"r": b"\r", b"t": b"\t"}
MYSQL_ESCAPES = ESCAPES | {b"0": b"\0", b"Z": b"\x1a", b"%": b"\\%", b"_": b"\\_"}
POSTGRESQL_ESCAPES = ESCAPES | {b"f": b"\f", b"v": b"\v"}
COPY_ESCAPE = re.compile(rb"\\([0-7]{1,3}|.)")
E_STRING_ESCAPE = re.compile(rb"\\([0-7]{1,3}|.)|''", re.DOTALL)
MYSQL_ESCAPE = re.compile(rb"\\(.)|''", re.DOTALL)
LITERAL = re.compile(
    rb"(?P<prefix>_\w++\s*+|[EXBN]?)'(?P<text>.*)'(?:::[\w .]+)?"
    rb"|(?:_binary\s+)?0x(?P<hex>(?:[0-9A-F]{2})*)|(?P<null>NULL|DEFAULT)|[-+.\dE]+|TRUE|FALSE",
    re.IGNORECASE | re.DOTALL,
)


def copy_value(cell: bytes) -> bytes | None:
    if b"\\" not in cell:
        return cell
    return None if cell == b"\\N" else COPY_ESCAPE.sub(_postgresql_escape, cell)


def _postgresql_escape(found: re.Match[bytes]) -> bytes:
    code = found[1] or b"'"
    return bytes([int(code, 8)]) if code.isdigit() else POSTGRESQL_ESCAPES.get(code, code)


def _mysql_escape(found: re.Match[bytes]) -> bytes:
    code = found[1] or b"'"
    return MYSQL_ESCAPES.get(code, code)


def literal_value(cell: bytes, has_escapes: bool) -> bytes | None:
    if cell.isdigit():
        return cell
    found = LITERAL.fullmatch(cell.strip())
    if not found:
        raise ValueError("an expression")
    text, prefix = found["text"], (found["prefix"] or b"").upper()
    if found["hex"] is not None or prefix == b"X":
        return bytes.fromhex((text or found["hex"] or b"").decode())
    if text is None:
        return None if found["null"] else found[0]
    if prefix == b"E":
        return E_STRING_ESCAPE.sub(_postgresql_escape, text)
    if has_escapes:
        return MYSQL_ESCAPE.sub(_mysql_escape, text)
    return text.replace(b"''", b"'")


def converter(kind: ColumnType, codec: str | None, dialect: Dialect) -> Callable[[bytes], object]:
    if kind == "BOOLEAN":
        return lambda value: value.lower() in (b"t", b"true", b"1", b"\x01")
    if kind == "BLOB":
        return bytes if dialect is MYSQL else lambda value: bytes.fromhex(value[2:].decode())
    return (lambda value: value.decode(codec, "replace")) if codec else as_text
