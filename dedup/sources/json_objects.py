"""The objects in a JSON file, and the text that their values hold."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from dedup.errors import InputError
from dedup.io.files import column_key
from dedup.io.streams import POST_LIMIT, TextFile

DOCUMENT_LIMIT = 256 * 2**20  # bytes of a file that must be parsed whole
WRAPPER_DEPTH = 4  # objects around the array
JSON_START = re.compile(r'\ufeff?\s*(?:\{\s*"|(?:\[\s*){1,2}[{\]])')
BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")
DECODER = json.JSONDecoder(strict=False)
# What stands for the object around it: MongoDB's types, WordPress's HTML and GraphQL's lists.
INNER_KEYS = ("$oid", "$uuid", "$date", "$numberLong", "$numberInt", "rendered", "nodes")
INLINE_NODES = ("text", "mention", "emoji", "status", "inlineCard")

Object = dict[str, Any]


def is_json(file: TextFile) -> bool:
    with file.open_text() as text:
        return bool(JSON_START.match(text.read(1000)))


def read_objects(file: TextFile, id_key: str, title_key: str) -> Iterator[tuple[str, Object]]:
    """Yield each question's object, with its place in the file for error messages."""
    for place, value in _lines(file) if _has_whole_lines(file) else _document(file):
        if isinstance(value, dict) and id_key not in map(column_key, value):
            value = _questions_in(value, title_key, place)
        if isinstance(value, list):
            if value and all(isinstance(page, list) for page in value):  # from `gh api --slurp`
                value = list(chain.from_iterable(value))
            for number, item in enumerate(value, 1):
                yield _checked(f"{place}, item {number}", item)
        else:
            yield _checked(place, value)


def _checked(place: str, value: object) -> tuple[str, Object]:
    if not isinstance(value, dict):
        raise InputError(f"{place} is not a JSON object. Write one object for each question.")
    return place, value


def _has_whole_lines(file: TextFile) -> bool:
    with file.open_text() as text:
        lines = iter(lambda: text.readline(POST_LIMIT).removeprefix("\ufeff"), "")
        first = next(filter(str.strip, lines), "{}")
    try:
        DECODER.decode(first)
    except (ValueError, RecursionError):
        return False
    return True


def _lines(file: TextFile) -> Iterator[tuple[str, object]]:
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            try:
                value = DECODER.decode(line)
            except (ValueError, RecursionError):
                value = None
            yield f"{file.path}, line {number}", value


def _document(file: TextFile) -> Iterator[tuple[str, object]]:
    """Read a whole file of one JSON value, or of several as jq and paged downloads write them."""
    too_large = InputError(
        f"{file.path} is not JSON Lines, and is too large to read whole (the limit is "
        f"{DOCUMENT_LIMIT // 2**20} MB). Write one object a line, as `jq -c '.[]'` does."
    )
    if file.size > DOCUMENT_LIMIT:
        raise too_large
    with file.open_text() as stream:
        text = stream.read()
    line, start, end = 1, 0, 0
    while (gap := BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = DECODER.raw_decode(text, start)
        except MemoryError:
            raise too_large from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file.path} is broken JSON ({error}). Export it again.") from None
        yield f"{file.path}, line {line}", value


def _questions_in(wrapper: Object, title_key: str, place: str) -> object:
    """Return the array of questions in an object such as {"items": [...]}, or else the object."""
    if title_key in map(column_key, wrapper) and "items" not in wrapper:
        return wrapper  # a question without an id
    arrays = dict(_arrays(wrapper, WRAPPER_DEPTH))
    titled = [
        name for name, items in arrays.items() if items and title_key in map(column_key, items[0])
    ]
    if len(titled) > 1:
        raise InputError(
            f"{place} has several arrays that may hold the questions: {', '.join(titled[:9])}. "
            "Keep one."
        )
    return arrays[titled[0]] if titled else max(arrays.values(), key=len, default=wrapper)


def _arrays(wrapper: Object, depth: int, path: str = "") -> Iterator[tuple[str, list[Any]]]:
    for name, value in wrapper.items():
        if isinstance(value, list) and (not value or isinstance(value[0], dict)):
            yield path + name[:40], value
        elif isinstance(value, dict) and depth:
            yield from _arrays(value, depth - 1, f"{path}{name[:40]}.")


def nested(value: Any, path: str) -> Any:
    """Follow a path such as `fields.summary`, to None if there is no such value."""
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value


def unwrapped(value: Any) -> Any:
    """Take a value out of a well-known wrapper, such as {"$oid": "65a1"}."""
    while isinstance(value, dict) and (key := next(filter(value.__contains__, INNER_KEYS), None)):
        value = value[key]
    return value


def path_to_text(value: object, depth: int = WRAPPER_DEPTH) -> str | None:
    """Find the path to an object's longest plain value, which is likely the one that was meant."""
    if not isinstance(value, dict):
        return None
    paths = [
        f"{name}.{inner}" if (inner := depth and path_to_text(item, depth - 1)) else str(name)
        for name, item in value.items()
    ]
    sizes = {
        path: len(str(found))
        for path in paths
        if isinstance(found := nested(value, path), str | int | float)
    }
    return max(sizes, key=sizes.__getitem__, default=None)


def rich_text(value: object) -> str | None:
    """Read a tree of nodes, as Jira Cloud and ProseMirror keep a post. None if it is no such."""
    nodes: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(node, dict) and {"type", "content"} <= node.keys() for node in nodes):
        return None
    if not all(isinstance(node["content"], list) for node in nodes):
        return None
    pieces, waiting = [], nodes[::-1]
    while waiting:
        node = waiting.pop()
        if not isinstance(node, dict):
            pieces.append(node)
            continue
        pieces += [nested(node, path) for path in ("text", "attrs.text", "attrs.title")]
        if node.get("type") == "inlineCard":
            pieces.append(nested(node, "attrs.url"))
        if node.get("type") not in INLINE_NODES:
            content = node.get("content")
            waiting += ["\n", *(reversed(content) if isinstance(content, list) else ()), "\n"]
    return "".join(piece for piece in pieces if isinstance(piece, str))
