"""Tell a post's own words from the logs, stack traces and code pasted into it."""

import re
from typing import NamedTuple

TIME = r"\d\d?:\d\d:\d\d(?:[.,:]\d+)?"
LEVEL = r"(?:TRACE|DEBUG|INFO|NOTICE|WARN(?:ING)?|ERROR|SEVERE|CRITICAL|FATAL)\b"
DATE = r"(?:[A-Z][a-z]{2},? ){0,2}[\d/.-]{1,10}(?: [A-Z][a-z]{2} \d{4})?,?"
# What a logger puts before its message.
LOG_PREFIX = re.compile(
    rf"[\[(]?(?:{DATE}[ T:])?{TIME}\S{{0,7}}"
    rf"|[\[(]?{LEVEL}\]?|\[(?i:{LEVEL})[^\]]{{0,30}}\]"
    r"|\[ ?\d+\.\d{3,}\]"  # Linux
    r"|[VDIWEF]/[\w.-]+ ?(?:\( ?\d+\))?:"  # Android
    r"|\d{1,3}(?:\.\d{1,3}){3} - "  # a web server
)
STACK_FRAME = re.compile(
    r"at (?:\(wrapper |[\w$<>`/]+[.:][\w$.<>`/:\[\]+]+ ?(?:\(|<0x|$)|\S+ \(\S+:\d+)"
    r"|\.\.\. \d+ more$|from \S+:\d+:in |File \".*\", line \d|Traceback \(most recent"
    r"|#\d+ +(?:0x|\S+\(|pc )|\d+ +\S+ +0x[\da-f]{6}|0x[\da-f]{4,} "
)
ERROR_START = re.compile(
    r"(?:Caused by: |Uncaught |Unhandled )?[\w.$]{0,120}(?:Error|Exception)(?::|$)"
    r"|(?:\S{1,200} )?(?i:fatal error|error|fatal|panic)(?: [A-Z]*\d+)?: |Exception in thread "
)
FAILURE = re.compile(
    r"error|exception|fatal|severe|critical|fail|panic|denied|refused|cannot|could not|unable"
    r"|not found|no such|timed out|segmentation",
    re.IGNORECASE,
)
# How a program says that it failed, and how a person or a form speaks of that.
FAILED = re.compile(
    r"\b(?:failed|denied|refused|cannot|could not|unable to|not found|no such|timed out"
    r"|has expired|is not defined|does not exist|out of memory|segmentation fault)\b",
    re.IGNORECASE,
)
PERSONAL = re.compile(r"\b(?:I|[Yy]our?|[Ww]e|[Mm]y|[Pp]lease|[Ii]f)\b|[?:]$")
CODE_SIGNS = bytes(code for code in range(128) if chr(code) not in "{}()[]<>=;_$\\|")
MAX_CODE_SIGNS = 0.08  # of the characters in a line of prose
DIGITS = re.compile(r"0x[\da-f]+|\d+")
MAX_LINE, MAX_FRAMES, MAX_ERRORS = 300, 3, 4


class Sections(NamedTuple):
    """A body's lines, sorted by kind. Routine log lines and deep stack frames are left out."""

    prose: list[str]
    errors: list[str]
    code: list[str]


def split_sections(body: str) -> Sections:
    prose, code, frames = [], [], 0
    errors: dict[str, str] = {}
    for line in filter(None, body.split("\n")):
        start = line[:MAX_LINE]
        if STACK_FRAME.match(start):
            frames += 1
            if frames <= MAX_FRAMES:
                code.append(line)
        elif LOG_PREFIX.match(start):
            if FAILURE.search(start):
                message = _without_prefixes(start)
                errors.setdefault(error_key(message), message)
        elif ERROR_START.match(start):
            errors.setdefault(error_key(start), line)
        elif _is_code(start):
            code.append(line)
        else:
            prose.append(line)
    return Sections(prose, list(errors.values())[:MAX_ERRORS], code)


def error_key(line: str) -> str:
    """An error line without the numbers, which differ from one machine to the next."""
    return DIGITS.sub("", line[:MAX_LINE].lower())


def is_routine(line: str) -> bool:
    """Whether it is a stack frame, or a log line that reports no failure."""
    start = line[:MAX_LINE]
    return bool(STACK_FRAME.match(start) or (LOG_PREFIX.match(start) and not FAILURE.search(start)))


def is_error_message(line: str) -> bool:
    """Whether a program printed it to report a failure. A heading such as "Error:" is none."""
    start = line[:MAX_LINE]
    if LOG_PREFIX.match(start):
        return bool(FAILURE.search(start))
    if ERROR_START.match(start):
        return start.rstrip(":") not in ("Error", "Exception")
    return bool(FAILED.search(start) and not PERSONAL.search(start))


def _without_prefixes(line: str) -> str:
    while prefix := LOG_PREFIX.match(line):
        line = line[prefix.end() :].lstrip(" :-|")
    return line


def _is_code(line: str) -> bool:
    signs = line.encode("ascii", "ignore").translate(None, CODE_SIGNS)
    return len(signs) > MAX_CODE_SIGNS * len(line) + 1 or line[-1] in "{}"
