"""Failures that a user can act on. The command prints their message and exits with their code."""

import re

# A URL or a connection string, typed where a file's name or nothing was expected.
PASSWORD = re.compile(
    r"""
    (:)(?!//|password@)\S+(?=@)
    | (://[^\s:/@\[]*:)(?!\d)[^\s@]+(?!\S)  # with the host left out
    | (\b(?:password|passwd|pwd)\ ?=\ ?)\S+
    """,
    re.IGNORECASE | re.VERBOSE,
)


def without_passwords(message: str) -> str:
    return PASSWORD.sub(r"\1\2\3***", message)


class DedupError(Exception):
    """The job could not be done."""

    exit_code = 1


class InputError(DedupError):
    """The command line, the config or an input is wrong."""

    exit_code = 2


class StoreBusyError(DedupError):
    """Another run holds the store."""

    exit_code = 75
