"""Decode the cells of a dump's rows: first to bytes, and then to their column's type."""

import re
from collections.abc import Callable

from dedup.io.streams import decode
from dedup.sources.sqldump.grammar import Column, Dialect

ESCAPES = {b"b": b"\b", b"n": b"\n", b"r": b"\r", b"t": b"\t"}
MYSQL_ESCAPES = ESCAPES | {b"0": b"\0", b"Z": b"\x1a", b"%": b"\\%", b"_": b"\\_"}
POSTGRESQL_ESCAPES = ESCAPES | {b"f": b"\f", b"v": b"\v"}
COPY_ESCAPE = re.compile(rb"\\([0-7]{1,3}|.)")
E_STRING_ESCAPE = re.compile(rb"\\([0-7]{1,3}|x[0-9A-Fa-f]{1,2}|.)|''", re.DOTALL)
MYSQL_ESCAPE = {quote: re.compile(rb"\\(.)|" + quote * 2, re.DOTALL) for quote in (b"'", b'"')}
BOOLEANS = dict.fromkeys([b"t", b"true", b"1", b"\x01"], True)
BOOLEANS |= dict.fromkeys([b"f", b"false", b"0", b"\x00"], False)

_ESCAPED_STRING = rb"'(?:[^'\\]++|\\.|'')*+'"
_PLAIN_STRING = rb"'(?:[^']++|'')*+'"
_LITERAL = rb"""\s*+(?:
    E(?P<e_string>%s)
  | (?P<prefix>_\w++\s*+|[XBN]?) (?P<string>%%s|%%s) (?:::[\w .]+)?
  | (?:_binary\s+)? 0x(?P<hex>(?:[0-9A-F]{2})*)
  | CHA?R\((?P<character>\d{1,3})\)
  | (?P<null>NULL) | (?P<default>DEFAULT) | (?P<bare>[-+.\dE]++|TRUE|FALSE)
) \s*+ (?:\|\||,|\Z)""" % _ESCAPED_STRING  # fmt: skip
# A literal and the sign that joins it to the next, by whether a backslash escapes in a string.
LITERAL = {
    has_escapes: re.compile(
        _LITERAL % (string, string.replace(b"'", b'"')), re.VERBOSE | re.IGNORECASE | re.DOTALL
    )
    for has_escapes, string in ((True, _ESCAPED_STRING), (False, _PLAIN_STRING))
}


class NotDumpedError(Exception):
    """The dump leaves a wanted column to the database. The arguments name it, if that is known."""


def copy_value(cell: bytes) -> bytes | None:
    """Decode a cell of PostgreSQL's COPY."""
    if b"\\" not in cell:
        return cell
    return None if cell == b"\\N" else COPY_ESCAPE.sub(_postgresql_escape, cell)


def literal_value(cell: bytes, has_escapes: bool) -> bytes | None:
    """Decode a cell of an INSERT, or raise ValueError.

    It is one literal, or several that are joined by || or CONCAT, as some tools write line breaks.
    """
    if cell.isdigit():
        return cell
    cell = cell.strip()
    if cell.startswith(b"CONCAT("):
        cell = cell.removeprefix(b"CONCAT(").removesuffix(b")")
    pieces: list[bytes] = []
    at = 0
    while not pieces or at < len(cell):
        if not (found := LITERAL[has_escapes].match(cell, at)):
            raise ValueError("an expression")
        if found["null"]:
            return None
        pieces.append(_one_literal(found, has_escapes))
        at = found.end()
    return b"".join(pieces)


def _one_literal(found: re.Match[bytes], has_escapes: bool) -> bytes:
    if string := found["string"]:
        quote, text = string[:1], string[1:-1]
        if found["prefix"] in (b"x", b"X"):
            return bytes.fromhex(text.decode())
        if has_escapes:
            return MYSQL_ESCAPE[quote].sub(_mysql_escape, text)
        return text.replace(quote * 2, quote)
    if found["e_string"]:
        return E_STRING_ESCAPE.sub(_postgresql_escape, found["e_string"][1:-1])
    if found["hex"] is not None:
        return bytes.fromhex(found["hex"].decode())
    if found["default"]:
        raise NotDumpedError
    return bytes([int(found["character"])]) if found["character"] else found["bare"]


def _postgresql_escape(found: re.Match[bytes]) -> bytes:
    code = found[1] or b"'"
    if code.isdigit():
        return bytes([int(code, 8)])
    return bytes([int(code[1:], 16)]) if len(code) > 1 else POSTGRESQL_ESCAPES.get(code, code)


def _mysql_escape(found: re.Match[bytes]) -> bytes:
    return MYSQL_ESCAPES.get(found[1], found[1]) if found[1] else found[0][:1]


def _boolean(value: bytes) -> bool | str:
    truth = BOOLEANS.get(value.lower())
    return decode(value) if truth is None else truth


def converter(column: Column, codec: str | None, dialect: Dialect) -> Callable[[bytes], object]:
    """Turns a decoded cell into a value. Whole numbers stay text, which keeps every digit."""
    if column.affinity == "BOOLEAN":
        return _boolean
    if column.affinity == "NUMERIC":
        return lambda value: re.sub(r"\.0*$", "", decode(value))
    if column.affinity == "BLOB":
        is_hex = dialect.server == "postgres" or column.type.startswith("bytea")
        return (lambda value: bytes.fromhex(value[2:].decode())) if is_hex else bytes
    return (lambda value: value.decode(codec, "replace")) if codec else decode
