"""Reaching a database, and saying what went wrong without showing its password."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from dedup.config import is_mistyped_url, malformed_url
from dedup.errors import DedupError, InputError

AnyRow = sa.Row[*tuple[Any, ...]]
AnySelect = sa.Select[*tuple[Any, ...]]

DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
}
CONNECT_SECONDS = 15
SQLITE_WAIT_SECONDS = 60
SECRET_OPTION = re.compile("pass|pwd|secret|token|odbc_connect", re.IGNORECASE)
SECRET_SETTING = re.compile(r"(?:pass\w*|pwd|secret|token)\s*=", re.IGNORECASE)
UNICODE_OPTIONS = {"postgresql": {"client_encoding": "utf8"}, "mysql": {"charset": "utf8mb4"}}
REMEDIES = {
    "disk is full|no space left|table .* is full|disk full|disk i/o": (
        "Check that its disk has room, then run again: finished work is kept."
    ),
    "authentication failed|access denied|no password": "Check the user, password and rights.",
    "permission denied|command denied|read.?only": (
        "Grant that right. A source that is read-only needs a separate --store."
    ),
    "is locked|lock wait|lock timeout|deadlock": (
        "Another program, such as a migration or a backup, keeps it locked. Run again later."
    ),
    "no equivalent in encoding": "Its encoding cannot hold this text. Use a UTF-8 database.",
    "not a database|malformed": "Check the path, or restore the file from a backup.",
    "terminat|closed|lost|gone away|killed": (
        "The connection dropped. Run again: finished work is kept."
    ),
    "connect|resolve|unable to open": "Check the URL, and that the database is up.",
}


class Database:
    """A database's address. As a string, it has no password."""

    def __init__(self, address: str) -> None:
        is_url = "://" in address
        try:
            url = sa.make_url(address) if is_url else sa.URL.create("sqlite", database=address)
        except (sa.exc.ArgumentError, ValueError):
            raise malformed_url() from None
        if is_mistyped_url(address) or (is_url and _spills_password(address, url)):
            raise malformed_url()
        self.url = url.set(drivername=DRIVERS.get(url.drivername, url.drivername))
        self.kind = self.url.get_backend_name().replace("mariadb", "mysql")
        hidden = [
            option
            for option, value in url.query.items()
            if SECRET_OPTION.search(option) or SECRET_SETTING.search(str(value))
        ]
        self._secrets = [str(s) for s in (url.password, *map(url.query.get, hidden)) if s]
        self._shown = url.difference_update_query(hidden).render_as_string() if is_url else address

    def __str__(self) -> str:
        return self._shown

    @property
    def file(self) -> Path | None:
        """The path of a SQLite database, or None for a server."""
        if self.kind != "sqlite":
            return None
        if self.url.database in (None, "", ":memory:"):
            raise InputError("A SQLite URL must name a file, as in sqlite:///forum.db.")
        return Path(str(self.url.database).removeprefix("file:")).resolve()

    @property
    def place(self) -> str:
        """The database's location, which is the same for every user and driver that reach it."""
        usual_port = self.url.port in (None, 3306, 5432)
        port = "" if usual_port else f":{self.url.port}"
        return str(self.file or f"{self.kind}://{self.url.host or ''}{port}/{self.url.database}")

    def connect(self, *, force_unicode: bool = False) -> sa.Connection:
        """Connect in UTF-8.

        An encoding in the URL overrides that, unless `force_unicode` is set.
        """
        unicode = UNICODE_OPTIONS.get(self.kind, {})
        options: dict[str, Any] = dict(unicode)
        if self.kind == "sqlite":
            options["timeout"] = SQLITE_WAIT_SECONDS
        elif self.kind in ("postgresql", "mysql"):
            options["connect_timeout"] = CONNECT_SECONDS
        options = {name: value for name, value in options.items() if name not in self.url.query}
        options |= unicode if force_unicode else {}
        try:
            engine = sa.create_engine(
                self.url, poolclass=sa.NullPool, hide_parameters=True, connect_args=options
            )
            return engine.connect()
        except ImportError as error:
            ours = self.url.drivername in DRIVERS.values()
            fix = f"In dedup's folder, run: pip install '.[{self.kind}]'" if ours else "Install it."
            raise InputError(f"{self} needs the driver {error.name}. {fix}") from None
        except sa.exc.NoSuchModuleError:
            raise InputError(
                f"SQLAlchemy knows no database of the kind {self.url.drivername}. "
                "Start the URL with sqlite, postgresql or mysql, or give the path of a dump."
            ) from None
        except (sa.exc.ArgumentError, TypeError, ValueError) as error:
            raise InputError(f"Bad option in the URL {self}: {self._scrub(error)}") from None

    @contextmanager
    def explaining(self, role: str) -> Iterator[None]:
        """Turn a driver's exception into a message with a remedy."""
        try:
            yield
        except sa.exc.DBAPIError as error:
            cause = self._scrub(error.orig)
            found = (fix for sign, fix in REMEDIES.items() if re.search(sign, cause, re.IGNORECASE))
            remedy = next(found, "")
            raise DedupError(f"Cannot use the {role} {self}: {cause}. {remedy}".strip()) from None

    def _scrub(self, error: BaseException | None) -> str:
        cause = str(error)
        for secret in self._secrets:
            cause = cause.replace(secret, "***")
        return cause.strip().partition("\n")[0][:300].rstrip(".")


def _spills_password(address: str, url: sa.URL) -> bool:
    """Tell whether a typo has put part of a password where messages would show it."""
    if SECRET_SETTING.search(f"{url.username} {url.host} {url.database}"):
        return True
    if url.get_backend_name() == "sqlite":
        return False
    if url.password and re.search(r"[?&](?:user|password)=", url.password):
        return True  # an @ in an option has made a password of all before it
    rest = address.partition("://")[2]
    if url.username is not None:
        rest = re.sub(r"^[^:/]*:[^@]*@" if url.password else r"^[^/]*@", "", rest)
    in_an_option = re.match(r"[^@?]*/[^@?]*\?\w+=", rest)
    return ":" in (url.username or "") or ("@" in rest and not in_an_option)
