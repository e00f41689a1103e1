"""Files as people have them give the clean file's questions, or a message that names the cause."""

import bz2
import gzip
import json
import lzma
import os
from datetime import datetime
from pathlib import Path

import pandas as pd
import py7zr
import pytest
from xopen import xopen

from dedup.config import SourceConfig
from dedup.errors import InputError
from dedup.io import streams
from dedup.io.files import writing
from dedup.records import Link
from dedup.review.sheet import read_sheet
from dedup.sources import json_objects, open_source, stackexchange
from dedup.text.markup import clean
from tests.sources.test_dumps import EXPECTED, ROWS, file_of, link, post, read, xml
from tests.support import facts, write_csv

LINES = "".join(f"{json.dumps(row)}\n" for row in ROWS)


def read_with_warnings(path, **config):
    source = open_source(SourceConfig(url=str(path), **config))
    return list(source.questions()), source.warnings


def with_cell(column, cell):
    (question,) = read(write_csv("q.csv", [{"id": 1, "title": "a", column: cell}]))
    return question


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_pipe_is_read_whole(pack):
    read_end, write_end = os.pipe()
    rows = "".join(f"{number},Question {number}\n" for number in range(1000))
    with os.fdopen(read_end, "rb"):
        with os.fdopen(write_end, "wb") as pipe:
            pipe.write(pack(f"id,title\n{rows}".encode()))
        assert [question.id for question in read(f"/dev/fd/{read_end}")] == [
            str(number) for number in range(1000)
        ]


@pytest.mark.parametrize("name", ["posts", "posts.jsonl.gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_the_content_says_what_a_file_is(pack, name):
    assert read(file_of(pack(LINES.encode()), name)) == EXPECTED


def test_zstd_with_a_long_window():
    with xopen("q.zst", "wb", threads=0) as stream:
        stream.write(LINES.encode())
    frame = bytearray(Path("q.zst").read_bytes())
    assert not frame[4] & 0x20  # so the next byte is the window's size
    frame[5] = (28 - 10) << 3  # past the 2**27 that decompressors allow by default
    assert read(file_of(bytes(frame), "q.zst")) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(encoding):
    rows = f"id,title,body\n1,a,{'x' * 2 * streams.BLOCK}\n2,Caf\xe9,\n"
    assert read(file_of(rows.encode(encoding)))[1].title == "Caf\xe9"


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        (b"1,Caf\xc3\xa9\n2,Caf\xe9\n", 3),
        (b"1,Caf\xe9\n2,\xe4\xb8\xad\n", 2),
        (b"1,a\n2,Caf\xc3\xa9 or caf\xe9\n", 3),
        (b"1,Caf\xe9\n2,\x81\n", 3),
    ],
)
def test_bytes_of_another_encoding_are_refused_by_their_line(rows, line):
    with pytest.raises(InputError, match=f"q.csv, line {line} (is not|cannot be)"):
        read(file_of(b"id,title\n" + rows))


def test_windows_1252_with_two_bytes_that_happen_to_be_utf_8():
    title = "\u201eGru\xdf\u201c"
    assert read(file_of(f"id,title\n1,{title}".encode("cp1252")))[0].title == title


def test_a_note_in_another_encoding_costs_no_verdict():
    sheet = file_of(b"pair,verdict,title,note\np2_1,yes,Caf\xc3\xa9,d\xe9j\xe0 vu\n")
    assert [entry.link for entry in read_sheet(Path(sheet)).entries] == [Link.between("1", "2")]


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ('id,title,body\n1,NULL,"NULL"', ("", "NULL")),
        ('id,title,body\n1,"a\n""NULL""",NULL', ('a\n"NULL"', "")),
        ("id\ttitle\tbody\n1\tNULL pointer\t\\N", ("NULL pointer", "")),
        ('"id","title","body"\n1,"NA",NA', ("NA", "")),
        ("id,title,body\n1,NA,None", ("NA", "None")),
        ('id,title,body\n1,"A 9\\" pan","C:\\\\new \\"x\\""', ('A 9" pan', 'C:\\new "x"')),
        ('id,title,body\n1,"A 9"" pan","C:\\"', ('A 9" pan', "C:\\")),
        ('id,title,body\n1,"C:\\","\\\\host \\""x\\"""', ("C:\\", '\\\\host \\"x\\"')),
    ],
)
def test_nulls_and_escapes_as_databases_write_them(text, cells):
    (question,) = read(file_of(text))
    assert (question.title, question.body) == cells


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2),
        json.dumps({"items": ROWS, "has_more": False}),
        json.dumps({"users": [{"id": 1}], "topic_list": {"topics": ROWS}}, indent=1),
        "".join(json.dumps([row], indent=1) for row in ROWS),
        "\n".join(json.dumps({"items": [row]}) for row in ROWS),
    ],
    ids=["array", "indented", "items", "nested", "pages", "wrapped pages"],
)
def test_json_arrays(text):
    assert read(file_of(text, "q.json")) == read(file_of(text.encode("utf-16"), "q")) == EXPECTED


@pytest.mark.parametrize("form", ["json", "parquet"])
def test_the_advice_for_an_object_works(form):
    row = {"id": 1, "title": "Kettle", "content": {"format": "md", "source": {"raw": "It leaks"}}}
    options = {"orient": "records"} if form == "json" else {}
    getattr(pd.DataFrame([row]), f"to_{form}")("q", **options)
    with pytest.raises(InputError, match=r'source\.columns\.body = "content\.source\.raw"'):
        read("q")
    assert read("q", columns={"body": "content.source.raw"})[0].body == "It leaks"


def test_values_in_well_known_wrappers():
    row = {"_id": {"$oid": "65a1"}, "title": {"rendered": "Kettle"}, "body": ["It", "leaks"]}
    row |= {"createdAt": {"$date": {"$numberLong": "1614871800000"}}}
    (question,) = read(file_of(json.dumps(row | {"category": {"nodes": [{"slug": "tea"}]}})))
    assert question[:6] == ("65a1", "Kettle", "It\nleaks", "auto", EXPECTED[0].created_at, ("tea",))


@pytest.mark.parametrize("field", ["id", "title", "body", "url", "category", "created_at"])
@pytest.mark.parametrize("value", [[{"a": 1}], {"a": [1]}, {"a": "b"}])
def test_no_object_is_stored_as_python_prints_it(field, value):
    with pytest.raises(InputError, match=r"line 1: .*(not text|not a date)"):
        read(file_of(json.dumps({"id": 1, "title": "a", field: value})))


def test_jiras_rich_text():
    def node(kind, *content):
        return {"type": kind, "content": list(content)}

    words = [{"type": "text", "text": text} for text in ("It le", "aks", "a[i] *b*")]
    mention = {"type": "mention", "attrs": {"text": "@ann"}}
    paragraph = node("paragraph", *words[:2], {"type": "hardBreak"}, mention)
    body = node("doc", paragraph, node("codeBlock", words[2]))
    path = file_of(json.dumps({"key": "K-1", "fields": {"summary": "a", "description": body}}))
    for name in ("fields.description", "fields.description.content"):
        (question,) = read(path, columns={"id": "key", "title": "fields.summary", "body": name})
        assert clean(question).body == "It leaks\n@ann\na[i] *b*"


@pytest.mark.parametrize("name", ["Created At (UTC)", "Date (CET)", "post_date_gmt", "Asked on"])
def test_other_names_for_the_date(name):
    assert with_cell(name, "2024-05-07").created_at == datetime(2024, 5, 7)


@pytest.mark.parametrize(
    "text",
    [
        "id,title\n1,a\nid,title\n2,b\n",
        "id,title\n1,a\n\ufeffTitle,ID\nb,2\n",
        "id,title,votes\n1,a,1\n2,b,2\nTotal,,3\n",
        "id|title\n1|a\n2|b\n(2 rows)\n",
        "id,title\n--,-----\n1,a\n2,b\n\n(2 rows affected)\n",
        "```\n| id | title|\n|---|---|\n| 1 | a|\n| 2 | b|\n```\n",
    ],
)
def test_lines_that_are_no_questions(text):
    assert [question[:2] for question in read(file_of(text))] == [("1", "a"), ("2", "b")]


@pytest.mark.parametrize("separator", "\t|")
def test_quotes_in_unquoted_text_join_no_rows(separator):
    rows = [["id", "title", "body"], ["1", '"Open', "x"], ["2", "b", "y"], ["3", 'A 9"', "z"]]
    path = file_of("\n".join(map(separator.join, rows)))
    assert [list(question[:3]) for question in read(path)] == rows[1:]


def test_a_row_may_leave_out_its_last_cells():
    found, (warning,) = read_with_warnings(file_of("id,title,body\n1,a,x\n2,b\n"))
    assert [question.body for question in found] == ["x", ""]
    assert "shorter than its header" in warning


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,title,body\n1,a,First\nsecond\n", "line 3 has fewer cells"),
        ("id,title,body\n1,a,First\nWell, second\n", "line 3 has fewer cells"),
        ("id,title,body\n1,a,x\nid,title\n2,b\n", "line 4 is under a header without 'body'"),
        ("id,title\n1.23457E+17,a\n", "rounded the id"),
        (json.dumps({"open": ROWS, "hidden": ROWS}), "several arrays.*open, hidden"),
        ("[{}, 1]", "item 2 is not a JSON object"),
    ],
)
def test_what_is_in_doubt_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read(file_of(text))


@pytest.mark.parametrize(
    ("cell", "date"),
    [
        ("Tue May 07 2024 10:00:00 GMT+0200 (Central European Summer Time)", (2024, 5, 7, 8)),
        ("2024-05-07 10:00 UTC-3", (2024, 5, 7, 13)),
        ("7 May 2024 10:00 GMT +02:00", (2024, 5, 7, 8)),
        ("7 May 2024 10:00 PDT", (2024, 5, 7, 17)),
        ("2024", (2024, 1, 1)),
        ("2024.0", (2024, 1, 1)),
        ("202405", (2024, 5, 1)),
        ("20240507100000", (2024, 5, 7, 10)),
    ],
)
def test_zones_and_bare_digits(cell, date):
    assert with_cell("created_at", cell).created_at == datetime(*date)


@pytest.mark.parametrize(
    "cell",
    [
        "9" * 400,
        "9" * 90 + " May",
        "0001-01-01T00:00+01:00",
        "07052024",
        "05.2024",
        "1e999",
        "7 May 2024 10:00 IST",
    ],
)
def test_what_is_no_date(cell):
    with pytest.raises(InputError, match=r"line 2.*is not a date"):
        with_cell("created_at", cell)


def test_an_empty_file_of_json_lines_is_a_failed_export():
    with pytest.raises(InputError, match="It is empty"):
        read(file_of("", "q.jsonl"))


def test_answered():
    for cell in ("NA", "None", "nan", "<NA>", "#N/A", "FALSCH", "0,0", "No.", "unsolved", " "):
        assert not with_cell("answered", cell).answered, cell
    for cell in ("1", "10", "true", "Yes", "2024-05-07"):
        assert with_cell("answered", cell).answered, cell


def test_author_and_closed():
    for cell in ("", "NULL", "[deleted]", "Anonymous", "guest", "-1", "0", "dependabot[bot]"):
        assert with_cell("Author", cell).author == "", cell
    assert [with_cell("Author", cell).author for cell in ("12.0", " ann ")] == ["12", "ann"]
    assert with_cell("Author", "Zoe\u0308").author == "Zo\xeb"
    cells = ("closed", "2024-05-07", "TRUE", "open", "Reopened", "0000-00-00 00:00:00", "")
    assert [with_cell("closed", cell).closed for cell in cells] == [True] * 3 + [False] * 4
    twice = file_of("id,title,author,author\n1,a,ann,bob\nid,title\n2,b\n")
    assert [question.author for question in read(twice)] == ["ann", ""]


def test_votes():
    for cell in ("-2", "\u22122", "(2)", "2-"):
        assert with_cell("votes", cell).votes == -2, cell
    found, (warning,) = read_with_warnings(file_of("id,title,votes\n1,a,NA\n2,b,many\n3,c,few"))
    assert [question.votes for question in found] == [0, 0, 0]
    assert "line 3: 'many' is no number" in warning


@pytest.mark.parametrize(
    "cell", ["<a b><c>", "|a b|c|", "['a b', 'c']", '["a b","c"]', '{"a b",c}']
)
def test_a_list_of_tags(cell):
    assert with_cell("category", cell).categories == ("a b", "c")


@pytest.mark.parametrize("cell", ["a, b", "a;b", "a|b"])
def test_a_cell_that_may_be_one_category_or_two_is_all_three(cell):
    assert with_cell("category", cell).categories == (cell, "a", "b")


def test_categories_in_repeated_columns_or_objects():
    repeated = file_of("id,title,Labels,Labels,Labels\n1,a,x,,y")
    objects = file_of('[{"id": 1, "title": "a", "labels": [{"name": "x"}, {"name": "y"}]}]', "q")
    for path in (repeated, objects):
        assert read(path, columns={"category": "labels"})[0].categories == ("x", "y")


@pytest.mark.parametrize("form", ["csv", "json", "parquet"])
def test_usual_names_for_the_body_and_the_date(form):
    table = pd.DataFrame(ROWS).rename(columns={"body": "Content", "created_at": "date"})
    getattr(table, f"to_{form}")("q", **({"orient": "records"} if form == "json" else {}))
    found, warnings = read_with_warnings("q")
    assert found == EXPECTED
    assert ["'Content'" in warnings[0], "'date'" in warnings[1]] == [True, True]
    found, warnings = read_with_warnings("q", columns={"body": "", "created_at": "date"})
    assert (found[0].body, warnings) == ("", [])


def test_of_two_likely_columns_neither_is_guessed():
    (question,), (warning,) = read_with_warnings(file_of("id,title,text,content\n1,a,b,c"))
    assert question.body == ""
    assert "'text' and 'content' are ignored" in warning


@pytest.mark.parametrize("chunk", [7, 2**20])
def test_references_that_xml_forbids(monkeypatch, chunk):
    monkeypatch.setattr(stackexchange, "CHUNK", chunk)
    title = "a&#x0E;&#0;&#27;&#xFFFE;&#55357;&#xD83D;b&#xA;&#233;&amp;#x0E;"
    path = file_of(f'<posts><row Id="1" PostTypeId="1" Title="{title}"/></posts>', "Posts.xml")
    assert read(path)[0].title == "ab\n\xe9&#x0E;"


def test_an_archive_for_each_table():
    tables = {"Posts": [post(1, "a"), post(2, "b")], "PostLinks": [link(2, 1), link(2, 3, kind=1)]}
    for name, rows in tables.items():
        with py7zr.SevenZipFile(f"site.com-{name}.7z", "w") as archive:
            archive.writestr(xml(name.lower(), rows), f"{name}.xml")
    Path("site.com-Posts").mkdir()
    file_of(xml("posts", tables["Posts"]), "site.com-Posts/Posts.xml")
    duplicates = {Link.between("1", "2")}
    for url in ("site.com-Posts.7z", "site.com-Posts", "site.com-Posts/Posts.xml", "."):
        source = open_source(SourceConfig(url=url))
        assert (len(list(source.questions())), source.duplicates()) == (2, duplicates)
    assert {entry.link for entry in read_sheet(Path("site.com-PostLinks.7z")).entries} == duplicates


def test_a_text_that_parquet_repeats_counts_as_expansion(monkeypatch):
    monkeypatch.setattr(streams, "EXPANSION_ALLOWANCE", 1000)
    pd.DataFrame({"id": range(1000), "title": "x" * 10_000}).to_parquet("q.parquet")
    with pytest.raises(InputError, match="200 times its size"):
        read("q.parquet")


def test_a_json_array_past_the_limit(monkeypatch):
    monkeypatch.setattr(json_objects, "DOCUMENT_LIMIT", 100)
    with pytest.raises(InputError, match="one object a line"):
        read(file_of(json.dumps(ROWS, indent=1)))


def test_a_run_names_the_posts_that_it_could_not_read_well():
    table = "a|" * 200 + "\n" + "-|" * 200 + "\n" + "x\n" * 200
    rows = [
        {"id": 1, "title": "Prices", "body": table, "url": "https://a.example/\u202e1\r\n\x9b"},
        {"id": 2, "title": "Caf\xc3\xa9", "body": "", "url": ""},
        {"id": 3, "title": "[deleted by user]", "body": "[removed]", "url": ""},
        {"id": 4, "title": "[deleted by user]", "body": "[removed]", "url": ""},
    ]
    summary = facts("run", write_csv("q.csv", rows))
    unparsed, garbled = (warning for warning in summary["warnings"] if ": question " in warning)
    assert ("plain text" in unparsed, unparsed[-11:]) == (True, "question 1.")
    assert ("garbled" in garbled, garbled[-11:]) == (True, "question 2.")
    assert (summary["questions"], summary["clusters"]) == (4, 0)
    stored = pd.read_sql("SELECT url FROM dedup_questions WHERE url > ''", "sqlite:///dedup.db")
    assert list(stored["url"]) == ["https://a.example/1"]


def test_a_post_that_quotes_garbled_text_among_sound_ones_gets_no_warning():
    titles = ["Why Caf\xc3\xa9?", "Caf\xe9 rides", "It\u2019s flat"]
    rows = [{"id": number, "title": title} for number, title in enumerate(titles)]
    assert not [w for w in facts("run", write_csv("q.csv", rows))["warnings"] if "garbled" in w]


def test_a_killed_writer_leaves_no_copy_for_long():
    left = [Path(f".{name}.0123456789ab.partial") for name in ("out.csv", "old.csv", "live.csv")]
    for path in left:
        path.write_text("private")
    os.utime(left[1], (0, 0))
    with writing(Path("out.csv")) as stream:
        stream.write("private")
        stream.flush()
        assert list(Path().iterdir()) == [left[2]]


def test_two_writers_of_one_file_do_not_mix():
    path = Path("out.csv")
    with writing(path) as first:
        first.write("first")
        with writing(path) as second:
            second.write("second, and longer")
        assert path.read_text() == "second, and longer"
    assert path.read_text() == "first"
    assert list(Path().iterdir()) == [path]
