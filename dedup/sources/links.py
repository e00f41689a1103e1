"""Which of a forum's own topics a link leads to."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

# Finds the topics of some posts, or those with some slugs, given the kind and the values.
LookUp = Callable[[str, Set[str]], Mapping[str, str]]

_PARAMETER = r"\?(?:[^&;]*[&;])*?"  # up to any one parameter of the query
_NUMBER = r"[0-9]{1,18}(?!\w)"
# Each engine's forms of link, as patterns that are searched for in the path and query, in order.
# A group named `topic` holds the topic's id. A `post` or a `slug` must be looked up.
FORMS = {
    "discourse": (
        rf"/t/(?P<topic>{_NUMBER})(?:/\d+|/last)?/?(?:\?|$)",
        rf"/t/[^/?]+/(?P<topic>{_NUMBER})",
        r"/t/(?P<slug>[^/?]+)/?(?:\?|$)",
        rf"/p/(?P<post>{_NUMBER})",
    ),
    "phpbb": (
        rf"/viewtopic\.php{_PARAMETER}t=(?P<topic>{_NUMBER})",
        rf"/viewtopic\.php{_PARAMETER}p=(?P<post>{_NUMBER})",
    ),
    "flarum": (rf"/d/(?P<topic>{_NUMBER})",),
    "mybb": (
        rf"/(?:show|print)thread\.php{_PARAMETER}tid=(?P<topic>{_NUMBER})",
        rf"/showthread\.php{_PARAMETER}pid=(?P<post>{_NUMBER})",
        rf"(?:/archive/index\.php)?[/?]thread-(?P<topic>{_NUMBER})[\w-]*\.html",
        rf"/post-(?P<post>{_NUMBER})\.html",
    ),
    "smf": (
        rf"/(?:index\.php)?{_PARAMETER}topic=(?P<topic>{_NUMBER})",
        rf"/index\.php/topic,(?P<topic>{_NUMBER})",
        rf"/(?:index\.php)?{_PARAMETER}msg=(?P<post>{_NUMBER})",
    ),
    "stackexchange": (
        rf"/q(?:uestions)?/(?P<topic>{_NUMBER})",
        rf"/a/(?P<post>{_NUMBER})",
    ),
    "answer": (r"/questions/(?P<topic>1001\d{13})\b", r"/questions/(?P<slug>D1[0-9A-Za-z]{1,8})\b"),
    "bbpress": (
        rf"/(?:index\.php)?{_PARAMETER}p=(?P<post>{_NUMBER})",
        rf"/(?:index\.php)?{_PARAMETER}topic=(?P<slug>[^&]+)",
        r"(?:/index\.php)?/topic/(?P<slug>[^/?]+)",
        r"(?:/index\.php)?/[^/?]+/topic/(?P<slug>[^/?]+)",  # below a root such as /forums
        rf"(?:/index\.php)?/reply/(?P<post>{_NUMBER})",
        rf"(?:/index\.php)?/[^/?]+/reply/(?P<post>{_NUMBER})",
    ),
    "question2answer": (
        rf"/(?:index\.php)?{_PARAMETER}qa=(?P<topic>{_NUMBER})",
        rf"/(?:index\.php/|\?)?(?P<topic>{_NUMBER})(?![^/?&])",
    ),
}
PATTERNS = {engine: [re.compile(form) for form in forms] for engine, forms in FORMS.items()}
# The engines whose addresses are like no other site's, so that a file's `url` tells the engine.
RECOGNISABLE = ("discourse", "phpbb", "flarum", "mybb", "smf", "stackexchange")
LONGEST_LINK = 2000  # characters
UP_OR_HERE = re.compile(r"^(?:\.\.?/)*")


class _Address(NamedTuple):
    host: str  # empty in a relative link
    path: str
    query: str


class _Site(NamedTuple):
    engine: str
    host: str
    folder: str  # in which the forum is installed


class _Target(NamedTuple):
    site: _Site
    kind: str  # topic, post or slug
    value: str


class TopicLinks:
    """Recognises links to a forum's topics, by its engine's forms or its questions' own addresses.

    `question_urls` holds each question's id and address. They show on which host the forum is,
    as `site_urls` do, so that a link to another forum of the same engine is not taken for one.
    """

    def __init__(
        self,
        question_urls: Iterable[tuple[str, str]],
        engine: str | None = None,
        site_urls: Iterable[str] = (),
        look_up: LookUp | None = None,
    ) -> None:
        self._engines = (engine,) if engine else RECOGNISABLE
        self._look_up = look_up
        self._sites: set[_Site] = set()
        self._hosts: set[str] = set()
        # The questions whose ids are not the numbers in their addresses.
        self._renumbered: dict[_Target, str] = {}
        # The questions whose addresses have no known form. None stands for several questions.
        self._by_address: dict[_Address, str | None] = {}
        for site in filter(None, map(_parse, site_urls)):
            self._sites.add(_Site(engine or "", site.host, site.path.rstrip("/")))
            self._hosts.add(site.host)
        for question_id, url in question_urls:
            if url and (address := _parse(url)):
                self._learn(question_id, address)

    def _learn(self, question_id: str, address: _Address) -> None:
        self._hosts.add(address.host)
        if target := next(self._targets(address), None):
            self._sites.add(target.site)
            if target.value != question_id:
                self._renumbered[target] = question_id
            return
        # What follows the id is a slug, which links may leave out or spell as it once was.
        folder, found, _ = f"{address.path}/".rpartition(f"/{question_id}/")
        path = (folder + found if found else address.path).rstrip("/")
        key = _Address(address.host, path, "" if found else address.query)
        self._by_address[key] = None if key in self._by_address else question_id

    def questions(self, links: Iterable[str]) -> dict[str, str]:
        """The question's id, for each of the links that leads to one of this forum's topics."""
        found: dict[str, str] = {}
        unknown: dict[str, dict[str, str]] = {"post": {}, "slug": {}}
        for link in links:
            is_bare = link.partition("/")[0].lower().removeprefix("www.") in self._hosts - {""}
            if not (address := _parse(f"//{link}" if is_bare else link)):
                continue
            is_rooted = is_bare or bool(address.host) or link.lstrip().startswith("/")
            if not (target := self._own_target(address, is_rooted)):
                if question_id := self._question_at(address):
                    found[link] = question_id
            elif target in self._renumbered:
                found[link] = self._renumbered[target]
            elif target.kind != "topic":
                unknown[target.kind][link] = target.value
            elif not self._renumbered:
                found[link] = target.value
        for kind, values in unknown.items():
            if values and self._look_up:
                topics = self._look_up(kind, set(values.values()))
                found |= {link: topics[value] for link, value in values.items() if value in topics}
        return found

    def _targets(self, address: _Address) -> Iterator[_Target]:
        """What the address would name, by each form that it has."""
        text = f"{address.path}?{address.query}".removesuffix("?")
        for engine in self._engines:
            for pattern in PATTERNS[engine]:
                if (match := pattern.search(text)) and match.lastgroup:
                    site = _Site(engine, address.host, text[: match.start()])
                    yield _Target(site, match.lastgroup, match[match.lastgroup])

    def _own_target(self, address: _Address, is_rooted: bool) -> _Target | None:
        for target in self._targets(address):
            engine, host, folder = target.site
            for site in sorted(self._sites):
                # A link such as viewtopic.php?t=7 starts at the forum's own folder.
                is_in_folder = folder == site.folder or not (is_rooted or folder)
                if engine == site.engine and host in ("", site.host) and is_in_folder:
                    return target._replace(site=site)
        return None

    def _question_at(self, address: _Address) -> str | None:
        """A link may add a page, a slug or parameters to the address of its question."""
        queries = [address.query, *address.query.split("&"), ""]
        segments = address.path.rstrip("/").split("/")
        paths = ["/".join(segments[:end]) for end in range(len(segments), 1, -1)] or [""]
        hosts = [address.host] if address.host else sorted(self._hosts)
        keys = (_Address(h, path, query) for h in hosts for path in paths[:3] for query in queries)
        return next(filter(None, map(self._by_address.get, keys)), None)


def _parse(link: str) -> _Address | None:
    """The parts that tell two pages apart, or None if the link leads to no web page."""
    try:
        parts = urlsplit(link.strip()[:LONGEST_LINK].replace("&amp;", "&"))
        host = (parts.hostname or "").removeprefix("www.")
    except ValueError:
        return None
    path = "/" + UP_OR_HERE.sub("", parts.path).removeprefix("/")
    address = _Address(host, unquote(path), unquote(parts.query))
    is_web_page = parts.scheme in ("", "http", "https") and "".join(address).isprintable()
    return address if is_web_page else None
