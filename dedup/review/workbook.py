"""Excel workbooks, written for moderators and read back from them."""

import re
import tempfile
import warnings
import weakref
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree
from zipfile import ZipFile

from dedup.errors import InputError
from dedup.io.streams import OPEN_FILES

MAX_ROWS = 100_000  # that are written; such a workbook can still be read back
EXCEL_ROWS, MAX_LINKS = 2**20, 65_530  # Excel's own limits, as are the next two
MAX_LINK_LENGTH, MAX_CELL_LENGTH = 2079, 32_767
MAX_UNPACKED = 512 * 2**20  # bytes
MAX_COLUMNS = 200  # that are read
EXACT_BELOW = 10**15  # a spreadsheet keeps 15 digits of a number
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
CHARACTER_CODE = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)")  # a workbook reads _x0020_ as a space
# Excel's "Strict Open XML" differs from its usual format in little but these names.
STRICT_NAMES = {
    b"purl.oclc.org/ooxml/spreadsheetml/": b"schemas.openxmlformats.org/spreadsheetml/2006/",
    b"purl.oclc.org/ooxml/officeDocument/": b"schemas.openxmlformats.org/officeDocument/2006/",
}
# In characters, by the end of a column's name.
WIDTHS = {
    "title": 36,
    "excerpt": 56,
    "answer": 56,
    "reply": 56,
    "label": 36,
    "_at": 17,
    "url": 30,
    "category": 18,
    "pair": 16,
    "export": 18,
}
WRAPPED = ("title", "excerpt", "answer", "reply", "label")
LINKED = ("_id", "url")  # not the titles, as LibreOffice does not wrap a link
LINE_HEIGHT, MAX_LINES = 15, 8  # points


def write_workbook(stream: IO[bytes], header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """An id links to its post, and the verdict column offers yes, no and related."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    book = Workbook(write_only=True)
    sheet = book.create_sheet("dedup")
    for style in _styles():
        book.add_named_style(style)
    letters = {name: get_column_letter(number) for number, name in enumerate(header, 1)}
    for name, letter in letters.items():
        sheet.column_dimensions[letter].width = _width(name)
    sheet.freeze_panes = "C2" if "verdict" in header else "A2"

    def cell(value: Any, style: str, link: str = "") -> Any:
        is_text = isinstance(value, str)
        made = WriteOnlyCell(sheet, _escaped(value) if is_text else value)
        made.style = style
        if is_text:
            made.data_type = "s"  # or else text that starts with = is written as a formula
            if value.startswith(("=", "+", "-", "@")):
                made.quotePrefix = True  # and editing the cell would make it one
        if link:
            made.hyperlink = link
        return made

    _spool_without_a_name(sheet)
    sheet.append([cell(name, "header") for name in header])
    written = links = 0
    for written, row in enumerate(rows, 1):
        values, cells = dict(zip(header, row, strict=True)), []
        for name, value in values.items():
            url = values.get(re.sub("_id$", "_url", name)) if name.endswith(LINKED) else ""
            link = url if url and _is_link(url) and value and links < MAX_LINKS else ""
            links += bool(link)
            cells.append(cell(None if value == "" else value, _style(name, value, link), link))
        sheet.row_dimensions[written + 1].height = _height(values)
        sheet.append(cells)
    sheet.auto_filter.ref = f"A1:{letters[header[-1]]}{written + 1}"
    if "verdict" in header and written:
        sheet.data_validations.append(_verdict_list(letters["verdict"], written))
    book.save(stream)


def _spool_without_a_name(sheet: Any) -> None:
    """openpyxl gathers the rows in a named temporary file, which a kill would leave behind."""
    from openpyxl.worksheet._writer import WorksheetWriter

    if OPEN_FILES.is_dir():
        spool = tempfile.TemporaryFile()  # noqa: SIM115
        sheet._writer = WorksheetWriter(sheet, str(OPEN_FILES / str(spool.fileno())))
        sheet._writer.cleanup = weakref.finalize(sheet, spool.close)
        sheet._writer.write_top()


def _escaped(text: str) -> str:
    return CHARACTER_CODE.sub("_x005F_", NOT_IN_XML.sub("", text))[:MAX_CELL_LENGTH]


def _width(name: str) -> int:
    width = next((width for end, width in WIDTHS.items() if name.endswith(end)), 0)
    return max(width, len(name) + 4)  # with the filter button


def _height(row: dict[str, Any]) -> int:
    """Estimate the height of a row's wrapped text, as LibreOffice does not fit it by itself."""
    lines = (len(row[name] or "") // _width(name) + 1 for name in row if name.endswith(WRAPPED))
    return LINE_HEIGHT * min(max(lines, default=1), MAX_LINES) + 4


def _is_link(url: str) -> bool:
    is_web = url.lower().startswith(("http://", "https://"))
    return is_web and len(url) <= MAX_LINK_LENGTH and url.isprintable()


def _style(name: str, value: object, link: str) -> str:
    if link:
        return "link"
    if name.endswith(WRAPPED):
        return "prose"
    if isinstance(value, datetime):
        return "date"
    return {float: "score", int: "number"}.get(type(value), "text")


def _styles() -> list[Any]:
    from openpyxl.styles import Alignment, Font, NamedStyle, PatternFill

    def style(name: str, number_format: str = "General", wrap: bool = False, **font: Any) -> Any:
        return NamedStyle(
            name,
            font=Font(name="Calibri", size=11, **font),
            alignment=Alignment(horizontal="left", vertical="top", wrap_text=wrap),
            number_format=number_format,
        )

    header = style("header", bold=True)
    header.fill = PatternFill("solid", fgColor="E4E8EE")
    return [
        header,
        style("text", "@"),
        style("prose", wrap=True),
        style("number"),
        style("score", "0.0000"),
        style("date", "yyyy-mm-dd hh:mm"),
        style("link", "@", color="0B57D0", underline="single"),
    ]


def _verdict_list(letter: str, rows: int) -> Any:
    from openpyxl.worksheet.datavalidation import DataValidation

    # It shows no error, so that y and n can be typed.
    choices = DataValidation(type="list", formula1='"yes,no,related"', allow_blank=True)
    choices.add(f"{letter}2:{letter}{rows + 1}")
    return choices


def is_workbook(path: Path) -> bool:
    """Tell by its first bytes whether a file is an .xlsx, an .ods or an .xls."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as stream:
            return stream.read(4) in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def read_workbook(path: Path) -> dict[str, list[tuple[int, list[str]]]]:
    """Return each tab's rows that are not blank, as text and with their numbers."""
    from openpyxl import load_workbook

    try:
        with (
            ZipFile(path) as saved,
            tempfile.TemporaryFile() as stream,
            warnings.catch_warnings(action="ignore"),
        ):
            if sum(part.file_size for part in saved.infolist()) > MAX_UNPACKED:
                raise InputError(
                    f"{path} unpacks to over {MAX_UNPACKED // 2**20} MB. Save it as CSV instead."
                )
            _copy_plainly(saved, stream)
            book = load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            return {tab.title: _rows(tab) for tab in book.worksheets}
    except (InputError, MemoryError):
        raise
    except Exception:  # openpyxl lets through whatever its zip and XML parsers raise
        raise InputError(
            f"{path} is damaged, has a password, or is not an .xlsx workbook. "
            "Save it again as .xlsx or CSV."
        ) from None


def _copy_plainly(saved: ZipFile, stream: IO[bytes]) -> None:
    """openpyxl finds no tab in a strict workbook, and refuses styles that Excel accepts."""
    with ZipFile(stream, "w") as copy:
        for name in saved.namelist():
            part = saved.read(name)
            for strict, usual in STRICT_NAMES.items():
                part = part.replace(strict, usual)
            if name == "xl/styles.xml":  # only the number formats matter, as they mark the dates
                styles = ElementTree.fromstring(part)
                styles[:] = [kind for kind in styles if kind.tag.endswith(("numFmts", "cellXfs"))]
                part = ElementTree.tostring(styles)
            copy.writestr(name, part)


def _rows(tab: Any) -> list[tuple[int, list[str]]]:
    tab.reset_dimensions()  # some programs record them wrongly
    rows = enumerate(tab.iter_rows(max_row=EXCEL_ROWS, values_only=True), 1)
    texts = ((number, list(map(_text, row[:MAX_COLUMNS]))) for number, row in rows if row)
    return [(number, cells) for number, cells in texts if any(map(str.strip, cells))]


def _text(value: object) -> str:
    if isinstance(value, int | float) and abs(value) >= EXACT_BELOW:
        return f"{value:E}"  # as a CSV would show it, so that it is not taken for an exact id
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).replace("_x005F_", "_")
