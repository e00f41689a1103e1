"""A Stack Exchange data dump: a .7z, the folder that it unpacks to, or its Posts.xml."""

import lzma
import os
import re
from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple
from xml.parsers import expat

import numpy as np

from dedup.config import SourceConfig
from dedup.errors import InputError
from dedup.io.streams import POST_LIMIT, InputFile, check_expansion, plain_name, too_long
from dedup.records import Link
from dedup.sources.base import Questions, Replies, Source, located
from dedup.sources.links import TopicLinks
from dedup.sources.replies import to_replies
from dedup.sources.row_filter import RowHashFilter
from dedup.sources.rows import PlacedRows, to_questions

if TYPE_CHECKING:
    import py7zr

QUESTION_TYPE, ANSWER_TYPE = "1", "2"
DUPLICATE_TYPE = "3"
INVENTED_POSTS = ("1000000001", "1000000010")  # recent dumps plant them
POST_ID = re.compile(r"[0-9]{1,18}")
NESTING_LIMIT = 32  # a dump has two levels
CHUNK = 2**20
SITE = re.compile(r"[a-z0-9.-]+\.(?:com|net)\b")
POSTS_PART = re.compile(r"-Posts(?=(?:\.7z)?$)")  # Stack Overflow has an archive for each table
# Published dumps refer to characters that XML forbids: controls, surrogates and U+FFFE.
FORBIDDEN_REFERENCE = re.compile(
    rb"&#(?:x0*(?:[0-8BCEF]|1[0-9A-F]|D[89A-F][0-9A-F]{2}|FFF[EF])"
    rb"|0*(?:[0-8]|1[124-9]|2[0-9]|3[01]"
    rb"|5529[6-9]|5(?:5[3-9]|6\d|7[0-2])\d\d|573[0-3]\d|5734[0-3]|6553[45]));",
    re.IGNORECASE,
)
LONGEST_REFERENCE = 16  # bytes


class _Member(NamedTuple):
    """A file in a folder or a 7z archive."""

    home: Path
    name: str

    def rows(self, root: str) -> Iterator[tuple[str, dict[str, str]]]:
        with self._open() as stream:
            yield from _RowParser(str(self.home / self.name), root).parse(stream)

    def _open(self) -> AbstractContextManager[BinaryIO]:
        if self.home.is_dir():
            return InputFile(self.home / self.name).open()
        return _open_member(self.home, self.name)


def _members(home: Path) -> dict[str, _Member]:
    names = [file.name for file in home.iterdir()] if home.is_dir() else _member_names(home)
    # Of Posts.xml and Posts.xml.gz, the first is taken.
    return {plain_name(Path(name)).name: _Member(home, name) for name in sorted(names)[::-1]}


def read_duplicate_links(path: Path) -> set[Link]:
    """Read the duplicate links of a PostLinks.xml, or of an archive that holds one."""
    is_xml = plain_name(path).suffix == ".xml"
    links = _Member(path.parent, path.name) if is_xml else _members(path).get("postlinks.xml")
    if not links:
        raise InputError(f"{path} holds no PostLinks.xml. Name the archive that does, or a CSV.")
    return _duplicate_links(links)


def _duplicate_links(links: _Member) -> set[Link]:
    pairs = (
        (row.get("PostId"), row.get("RelatedPostId"))
        for _, row in links.rows(root="postlinks")
        if row.get("LinkTypeId") == DUPLICATE_TYPE
    )
    return {Link.between(one, other) for one, other in pairs if one and other and one != other}


def _is_shown(post: dict[str, str]) -> bool:
    return post.get("Id") not in INVENTED_POSTS and "DeletionDate" not in post


class _Outline:
    """How the posts belong together, in arrays, since Stack Overflow has 60 million of them."""

    def __init__(self) -> None:
        self.hidden: set[str] = set()  # the ids of the posts that are not shown
        self._accepted, self._answers, self._parents = array("q"), array("q"), array("q")

    def note(self, post: dict[str, str]) -> None:
        own, parent = post.get("Id", ""), post.get("ParentId", "")
        if not _is_shown(post):
            self.hidden.add(own)
        elif POST_ID.fullmatch(accepted := post.get("AcceptedAnswerId", "")):
            self._accepted.append(int(accepted))
        elif POST_ID.fullmatch(parent) and POST_ID.fullmatch(own):
            self._answers.append(int(own))
            self._parents.append(int(parent))

    @cached_property
    def _sorted_accepted(self) -> "array[int]":
        return array("q", np.sort(self._accepted).tobytes())

    def is_accepted(self, answer_id: str) -> bool:
        number = int(answer_id) if POST_ID.fullmatch(answer_id) else -1
        at = bisect_left(self._sorted_accepted, number)
        return number in self._sorted_accepted[at : at + 1]

    def questions_of(self, answer_ids: Set[str]) -> dict[str, str]:
        places = np.flatnonzero(np.isin(self._answers, list(map(int, answer_ids))))
        return {str(self._answers[at]): str(self._parents[at]) for at in places}


class StackExchangeDump(Source):
    def __init__(self, path: Path, config: SourceConfig) -> None:
        self._config = config
        self._outline: _Outline | None = None  # once Posts.xml has been read to its end
        if path.is_dir() and "posts.xml" not in _members(path):
            archives = list(path.glob("*-Posts.7z"))
            path = archives[0] if len(archives) == 1 else path
        is_xml = not path.is_dir() and plain_name(path).suffix == ".xml"
        self._home = located(path.parent if is_xml else path)
        self.identity = str(self._home)
        members = _members(self._home)
        posts = _Member(self._home, path.name) if is_xml else members.get("posts.xml")
        if not posts:
            raise InputError(
                f"{path} holds no Posts.xml. Name a file, or a Stack Exchange dump: "
                "of one that comes in several archives, the one that ends in -Posts.7z."
            )
        self._posts = posts
        self._links = members.get("postlinks.xml") or self._separate_links()

    def _separate_links(self) -> _Member | None:
        """Find the links of a dump in several archives: beside the posts, unpacked or not."""
        name, is_part = POSTS_PART.subn("-PostLinks", self._home.name)
        homes = [self._home.parent / name, self._home.parent / f"{name}.7z"] if is_part else []
        if len(packed := list(self._home.glob("*-PostLinks.7z"))) == 1:
            homes += packed
        home = next(filter(Path.exists, homes), None)
        return _members(home).get("postlinks.xml") if home else None

    def questions(self, row_filter: RowHashFilter | None = None) -> Questions:
        return to_questions(self._question_rows, self._config, row_filter)

    def _own_replies(self, row_filter: RowHashFilter | None, /) -> Replies:
        return to_replies(self._answer_rows, self._config, row_filter)

    def topic_links(self, question_urls: Iterable[tuple[str, str]]) -> TopicLinks:
        def look_up(_kind: str, answer_ids: Set[str]) -> dict[str, str]:
            return self._whole_outline().questions_of(answer_ids)

        return TopicLinks(question_urls, "stackexchange", look_up=look_up)

    def duplicates(self) -> set[Link] | None:
        return _duplicate_links(self._links) if self._links else None

    def _question_rows(self) -> PlacedRows:
        named = SITE.match(self._home.name)
        site = f"https://{named[0]}" if named and not self._config.site_url else ""
        outline = _Outline()
        for place, row in self._posts.rows(root="posts"):
            outline.note(row)
            if row.get("PostTypeId") == QUESTION_TYPE and _is_shown(row):
                fields = {
                    "id": row.get("Id"),
                    "title": row.get("Title"),
                    "body": row.get("Body"),
                    "markup": "html",
                    "created_at": row.get("CreationDate"),
                    "category": row.get("Tags"),
                    "url": f"{site}/q/{row.get('Id')}",
                    "votes": row.get("Score"),
                    "answered": row.get("AcceptedAnswerId") or row.get("AnswerCount"),
                    "author": row.get("OwnerUserId"),
                    "closed": "ClosedDate" in row,
                }
                yield place, fields
        self._outline = outline

    def _whole_outline(self) -> _Outline:
        if not self._outline:
            deque(self._question_rows(), maxlen=0)
        assert self._outline
        return self._outline

    def _answer_rows(self) -> PlacedRows:
        # After a merge, an answer can come before its question.
        outline = self._whole_outline()
        for place, row in self._posts.rows(root="posts"):
            is_answer = row.get("PostTypeId") == ANSWER_TYPE and _is_shown(row)
            if is_answer and (question := row.get("ParentId")) and question not in outline.hidden:
                fields = {
                    "id": row.get("Id"),
                    "question_id": question,
                    "body": row.get("Body"),
                    "markup": "html",
                    "created_at": row.get("CreationDate"),
                    "author": row.get("OwnerUserId"),
                    "accepted": outline.is_accepted(row.get("Id", "")),
                }
                yield place, fields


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
        since_last_row, held = 0, b""
        while True:
            chunk = stream.read(CHUNK)
            data, held = held + chunk, b""
            if chunk and (cut := data.rfind(b"&", -LONGEST_REFERENCE)) >= 0:
                data, held = data[:cut], data[cut:]  # the chunk may end inside a reference
            try:
                self._parser.Parse(FORBIDDEN_REFERENCE.sub(b"", data), not chunk)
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


@contextmanager
def _open_archive(path: Path) -> Iterator["py7zr.SevenZipFile"]:
    import py7zr

    try:
        # Given a stream rather than a path, py7zr starts no threads of its own.
        with path.open("rb") as stream, py7zr.SevenZipFile(stream) as archive:
            yield archive
    except py7zr.PasswordRequired:
        raise InputError(f"{path} is encrypted. Unpack it and name the folder.") from None
    except (py7zr.exceptions.ArchiveError, lzma.LZMAError, EOFError, OSError, ValueError):
        raise InputError(f"{path} is damaged, cut short or not 7z. Fetch it again.") from None


def _member_names(path: Path) -> list[str]:
    with _open_archive(path) as archive:
        unpacked = sum(member.uncompressed for member in archive.list())
        check_expansion(path, path.stat().st_size, unpacked)
        return archive.getnames()


@contextmanager
def _open_member(path: Path, name: str) -> Iterator[BinaryIO]:
    """Open a file of the dump. py7zr only pushes bytes, so a thread pushes them into a pipe."""
    from py7zr.io import NullIO, Py7zIO, WriterFactory

    class Pipe(NullIO, WriterFactory):
        def __init__(self, stream: BinaryIO) -> None:
            self._stream = stream

        def create(self, filename: str) -> Py7zIO:
            return self

        def write(self, s: bytes | bytearray) -> int:
            return self._stream.write(s)

    read_end, write_end = os.pipe()

    def unpack() -> None:
        with os.fdopen(write_end, "wb") as pipe, _open_archive(path) as archive:
            archive.extract(targets=[name], factory=Pipe(pipe))

    with ThreadPoolExecutor(1) as pool, os.fdopen(read_end, "rb") as stream:
        unpacking = pool.submit(unpack)
        try:
            yield stream
        finally:
            if not stream.read(1):  # at the end, a damaged archive is the cause of any other fault
                unpacking.result()
