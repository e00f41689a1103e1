"""A Stack Exchange data dump: a .7z, the folder that it unpacks to, or its Posts.xml."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO
from xml.parsers import expat

from dedup.config import SourceConfig
from dedup.errors import InputError
from dedup.files import POST_LIMIT, too_long
from dedup.records import Link
from dedup.sources.base import Questions, Source, located
from dedup.sources.rows import PlacedRows, to_questions
from dedup.sources.sieve import Sieve

QUESTION_TYPE, DUPLICATE_TYPE = "1", "3"
INVENTED_QUESTION = "1000000001"  # recent dumps plant it
NESTING_LIMIT = 32  # a dump has two levels
CHUNK = 2**20
TAG = re.compile(r"[^<>|]+")  # <a><b> in older dumps, |a|b| in newer ones
SITE = re.compile(r"[a-z0-9.-]+\.(?:com|net)\b")


class StackExchangeDump(Source):
    def __init__(self, path: Path, config: SourceConfig) -> None:
        self._config = config
        is_xml = path.is_file() and path.suffix.lower() == ".xml"
        self._home = located(path.parent if is_xml else path)
        self.identity = str(self._home)
        if self._home.is_dir():
            names = [file.name for file in self._home.iterdir()]
        else:
            from dedup.sources.archive import member_names

            names = member_names(path)
        members = {Path(name).name.lower(): name for name in names}
        self._links = members.get("postlinks.xml")
        self._posts = path.name if is_xml else members.get("posts.xml", "")
        if not self._posts:
            raise InputError(f"{path} holds no Posts.xml. Name a Stack Exchange dump or a file.")

    def questions(self, sieve: Sieve | None = None) -> Questions:
        return to_questions(self._question_rows, self._config, sieve)

    def duplicates(self) -> set[Link] | None:
        if not self._links:
            return None
        return {
            Link.between(row.get("PostId", ""), row.get("RelatedPostId", ""))
            for _, row in self._rows(self._links, root="postlinks")
            if row.get("LinkTypeId") == DUPLICATE_TYPE
        }

    def _question_rows(self) -> PlacedRows:
        named = SITE.match(self._home.name)
        site = f"https://{named[0]}" if named and not self._config.site_url else ""
        for place, row in self._rows(self._posts, root="posts"):
            visible = row.get("Id") != INVENTED_QUESTION and "DeletionDate" not in row
            if row.get("PostTypeId") == QUESTION_TYPE and visible:
                fields = {
                    "id": row.get("Id"),
                    "title": row.get("Title"),
                    "body": row.get("Body"),
                    "markup": "html",
                    "created_at": row.get("CreationDate"),
                    "category": TAG.findall(row.get("Tags", "")),
                    "url": f"{site}/q/{row.get('Id')}",
                    "votes": row.get("Score"),
                    "answered": row.get("AcceptedAnswerId") or row.get("AnswerCount"),
                }
                yield place, fields

    def _open(self, name: str) -> AbstractContextManager[BinaryIO]:
        if self._home.is_dir():
            return (self._home / name).open("rb")
        from dedup.sources.archive import open_member

        return open_member(self._home, name)

    def _rows(self, name: str, root: str) -> Iterator[tuple[str, dict[str, str]]]:
        with self._open(name) as stream:
            yield from _RowParser(str(self._home / name), root).parse(stream)


class _RowParser:
    """Streams the attributes of each <row>, and refuses XML that no dump would hold."""

    def __init__(self, name: str, root: str) -> None:
        self._name, self._root = name, root
        self._depth = 0
        self._found: list[tuple[str, dict[str, str]]] = []
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._enter
        self._parser.EndElementHandler = self._leave
        self._parser.StartDoctypeDeclHandler = self._refuse_doctype

    def parse(self, stream: BinaryIO) -> Iterator[tuple[str, dict[str, str]]]:
        since_last_row = 0
        while True:
            chunk = stream.read(CHUNK)
            try:
                self._parser.Parse(chunk, not chunk)
            except (expat.ExpatError, LookupError, ValueError) as error:
                raise InputError(f"{self._name} is broken XML ({error}). Fetch it again.") from None
            since_last_row = 0 if self._found else since_last_row + len(chunk)
            if since_last_row > POST_LIMIT:
                raise too_long(self._place)
            yield from self._found
            self._found.clear()
            if not chunk:
                return

    @property
    def _place(self) -> str:
        return f"{self._name}, line {self._parser.CurrentLineNumber}"

    def _enter(self, tag: str, attributes: dict[str, str]) -> None:
        if self._depth == 0 and tag.lower() != self._root:
            raise InputError(f"{self._name} holds <{tag}>, not a dump's <{self._root}>.")
        self._depth += 1
        if self._depth > NESTING_LIMIT:
            raise InputError(f"{self._place} nests deeper than the limit of {NESTING_LIMIT}.")
        if tag == "row":
            self._found.append((self._place, attributes))

    def _leave(self, _tag: str) -> None:
        self._depth -= 1

    def _refuse_doctype(self, *_: object) -> None:
        raise InputError(f"{self._place} has a DOCTYPE, which no dump has. Remove it.")
