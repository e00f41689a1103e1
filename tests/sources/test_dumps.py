import gzip
import json
from datetime import datetime
from pathlib import Path
from xml.sax.saxutils import quoteattr

import pandas as pd
import py7zr
import pytest

from dedup.config import SourceConfig
from dedup.errors import InputError
from dedup.io import streams
from dedup.records import Question
from dedup.sources import open_source
from tests.support import Site, dedup, facts, refusal, write_csv

ROWS = [
    {
        "id": 7,
        "title": 'Café "crème", naïve; €5?',
        "body": "a\nb",
        "created_at": "2021-03-04 15:30",
    },
    {"id": 8, "title": "NA", "body": "", "created_at": "2021-03-25 00:00"},
]
EXPECTED = [
    Question(
        str(row["id"]), row["title"], row["body"], "auto", datetime.fromisoformat(row["created_at"])
    )
    for row in ROWS
]


def read(path, **config):
    return list(open_source(SourceConfig(url=str(path), **config)).questions())


def file_of(content, name="q.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("delimiter", ",;\t|")
def test_separators_and_encodings(encoding, delimiter):
    path = write_csv("q.csv", ROWS, encoding, delimiter=delimiter)
    assert read(path) == EXPECTED
    assert read(file_of(gzip.compress(Path(path).read_bytes()), "q.csv.gz")) == EXPECTED


def test_a_title_above_other_spellings_of_the_header_and_empty_rows():
    body = Path(write_csv("q.csv", ROWS)).read_text().partition("\n")[2]
    assert read(file_of(f"Our export\n\n ID,Title ,BODY,Created At\n,,,\n{body}\n\n")) == EXPECTED


@pytest.mark.parametrize("votes", ["1200", "1,200", "1.200", "1 200", "1200,0"])
def test_numbers_as_spreadsheets_write_them(votes):
    (question,) = read(file_of(f"id;title;votes\n12.0;a;{votes}"))
    assert (question.id, question.votes) == ("12", 1200)


def test_tabs_without_quoting():
    titles = [q.title for q in read(file_of('id\ttitle\n1\t"Who" or whom\n2\t"Open\n', "q.tsv"))]
    assert titles == ['"Who" or whom', '"Open']


def test_json_lines_and_parquet():
    assert read(file_of("\n\n".join(map(json.dumps, ROWS)), "q.jsonl")) == EXPECTED
    table = pd.DataFrame(ROWS).astype({"id": float, "created_at": "datetime64[ns]"})
    table.to_parquet("q.parquet")
    assert read("q.parquet") == EXPECTED


def test_a_named_encoding():
    assert (
        read(file_of("id,title\n1,Привет".encode("cp1251")), encoding="cp1251")[0].title == "Привет"
    )


@pytest.mark.parametrize(
    "spellings",
    [
        ("2021-03-04T16:30:00+01:00", "2021-03-25T00:00:00Z"),
        ("04/03/2021 15:30", "25/03/2021"),
        ("3/4/21 3:30 PM", "3/25/21"),
        ("04.03.2021 15:30", "25.03.2021"),
        ("2021/03/04 15:30", "20210325"),
        ("Thu, 04 Mar 2021 15:30:00 GMT", "March 25, 2021"),
        ("1614871800", "1616630400000"),
        ("44259.6458333", "44280"),
    ],
)
def test_date_spellings(spellings):
    rows = [row | {"created_at": date} for row, date in zip(ROWS, spellings, strict=True)]
    assert read(write_csv("q.csv", rows)) == EXPECTED


def test_a_date_that_could_go_either_way_needs_the_config():
    path = file_of("id,title,created_at\n1,a,03/04/2021")
    with pytest.raises(InputError, match=r"line 2.*source\.day_first"):
        read(path)
    assert read(path, day_first=True)[0].created_at == datetime(2021, 4, 3)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("q.csv", "", "It is empty"),
        ("q.csv", "id,subject\n1,a", "no header with the columns id and title"),
        ("q.csv", "id,title,title\n1,a,b", "two columns named title"),
        ("q.csv", 'id,title\n1,"a\nb"\n2,"open\n3,c', "line 4: a quote"),
        ("q.csv", "id,title\n1,a,b", "line 2 has more cells"),
        ("q.csv", "id,title\n,a", "line 2 has no id"),
        ("q.csv", "id,title\n1,a\n1,b", "have the id 1"),
        ("q.csv", "id,title,created_at\n1,a,soon", "line 2: 'soon' is not a date"),
        ("q.csv", "id,title,created_at\n1,a,13/01/2021\n2,b,01/13/2021", "line 3"),
        ("q.xlsx", b"PK\x03\x04", "Save it as CSV"),
        ("q.csv.gz", gzip.compress(b"id,title\n1,a")[:-9], "cut short"),
        ("q.jsonl", '{"id": 1, "title": "a"}\n{"id"', "line 2 is not a JSON object"),
        ("q.jsonl", "[" * 100_000, "broken JSON"),
        ("q.jsonl", '{"id": 1, "subject": "a"}', "no column 'title'"),
        ("q.parquet", "id,title", "as Parquet"),
        ("q.7z", "id,title", "not 7z"),
        ("Posts.xml", '<posts><row Id="1"', "broken XML"),
        ("Posts.xml", "<users/>", "holds <users>"),
        ("Posts.xml", "<posts>" + "<a>" * 99, "nests deeper"),
        ("Posts.xml", '<!DOCTYPE posts [<!ENTITY a "b">]><posts/>', "DOCTYPE"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_and_makes_no_store(name, content, cause):
    assert cause in refusal("run", file_of(content, name))
    assert not Path("dedup.db").exists()


@pytest.mark.parametrize(
    ("name", "start"), [("q.csv", "id,title\n1,"), ("Posts.xml", '<posts><row Title="')]
)
def test_a_post_past_the_limit(name, start):
    assert "limit of 32 MB" in refusal(
        "run", file_of(start + "x" * (streams.POST_LIMIT + 2**21), name)
    )


def xml(root, rows):
    cells = (" ".join(f"{k}={quoteattr(str(v))}" for k, v in row.items()) for row in rows)
    return f"\ufeff<{root}>\n" + "".join(f"<row {row} />\n" for row in cells) + f"</{root}>"


def post(number, title, **more):
    return {"Id": number, "PostTypeId": 1, "Title": title, "Body": "<p>a &lt;b&gt;</p>", **more}


def link(duplicate, original, kind=3):
    return {"PostId": duplicate, "RelatedPostId": original, "LinkTypeId": kind}


def write_dump(*links):
    folder = Path("bikes.stackexchange.com")
    folder.mkdir(exist_ok=True)
    posts = [
        post(1, "Flat tire", Tags="<tires><repair>", CreationDate="2020-01-01T10:00:00.123"),
        post(2, "An answer", PostTypeId=2),
        post(
            3,
            "Wild camping",
            Tags="|touring|",
            Score=4,
            OwnerUserId=8,
            CreationDate="2020-01-02T10:00:00",
        ),
        post(
            4,
            "Saddle height",
            AcceptedAnswerId=2,
            OwnerUserId=-1,
            ClosedDate="2020-02-02",
            CreationDate="2020-01-03T10:00:00",
        ),
        post(1000000001, "Planted"),
    ]
    (folder / "Posts.xml").write_text(xml("posts", posts), encoding="utf-8")
    (folder / "PostLinks.xml").write_text(xml("postlinks", links), encoding="utf-8")
    with py7zr.SevenZipFile(f"{folder}.7z", "w") as archive:
        archive.writeall(folder, "dump")
    return folder


@pytest.mark.parametrize("form", ["", ".7z", "/Posts.xml"])
def test_a_stack_exchange_dump(form):
    path = f"{write_dump(link(3, 1), link(4, 1, kind=1), link(4, 99))}{form}"
    found = read(path)
    assert [(q.id, q.categories, q.votes, q.answered) for q in found] == [
        ("1", ("tires", "repair"), 0, False),
        ("3", ("touring",), 4, False),
        ("4", (), 0, True),
    ]
    assert [(q.author, q.closed) for q in found] == [("", False), ("8", False), ("", True)]
    dedup("run", path)
    assert facts("status")["confirmed"] == 1
    canonical, duplicate = Site("dedup.db").export("--clusters")
    assert (canonical["url"], canonical["excerpt"]) == (
        "https://bikes.stackexchange.com/q/3",
        "a <b>",
    )
    assert duplicate["question_id"] == "1"


def test_recorded_duplicates_follow_the_source_but_yield_to_moderators():
    store = Site("dedup.db")
    dedup("run", write_dump(link(3, 1)))
    dedup("run", write_dump(link(4, 1)))
    assert store.groups() == [{1, 4}]
    for word in ("no", "undo"):
        store.judge({(4, 1): word})
        dedup("run", write_dump(link(4, 1)))
        assert store.groups() == []


def test_a_damaged_archive():
    archive = Path(f"{write_dump()}.7z")
    data = archive.read_bytes()
    archive.write_bytes(data[:60] + bytes(20) + data[80:])
    assert "damaged" in refusal("run", archive)


def test_an_archive_that_expands_too_far(monkeypatch):
    monkeypatch.setattr(streams, "EXPANSION_ALLOWANCE", 1000)
    with py7zr.SevenZipFile("q.7z", "w") as archive:
        archive.writestr(" " * 2**20, "Posts.xml")
    packed = file_of(gzip.compress(b"id,title\n" + (b" " * 999 + b"\n") * 1000), "q.csv.gz")
    for path in ("q.7z", packed):
        assert "200 times its size" in refusal("run", path)
