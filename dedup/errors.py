"""Failures that a user can act on. The command prints their message and exits with their code."""


class DedupError(Exception):
    """The job could not be done."""

    exit_code = 1


class InputError(DedupError):
    """The command line, the config or an input is wrong."""

    exit_code = 2


class StoreBusyError(DedupError):
    """Another run holds the store."""

    exit_code = 75
