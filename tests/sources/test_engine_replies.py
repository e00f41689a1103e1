"""Each engine's own replies and links, and the rights that decide what is read."""

import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from dedup.config import SourceConfig
from dedup.errors import InputError
from dedup.io.database import Database
from dedup.sources import RepliesWithheldError, open_source
from dedup.sources.connection import read_only
from dedup.sources.recognise import recognise
from dedup.text.markup import to_text
from tests.sources import engines
from tests.sources.test_backups import installed
from tests.sources.test_dumps import post, xml
from tests.sources.test_presets import ENGINES

SITE = f"https://{engines.HOST}"
# Links to topic 15, whose opening post is 1015 and whose reply is 502, and then look-alikes.
LINKS = {
    "discourse": (
        f"{SITE}/t/a-slug/15 /t/15/2 /t/other-words/15/2?u=ann {SITE}/p/502",
        "https://other.example/t/a-slug/15 /c/repair/15 /p/99999999999 /p/7 /p/8 /p/9",
    ),
    "phpbb": (
        f"{SITE}/board/viewtopic.php?f=2&amp;t=15 ./viewtopic.php?p=502#p502 viewtopic.php?p=1015",
        f"{SITE}/old/viewtopic.php?t=15 viewforum.php?f=15",
    ),
    "flarum": (f"{SITE}/d/15-a-slug/2 /d/15", f"{SITE}/t/15 https://other.example/d/15"),
    "question2answer": (
        f"{SITE}/qa/15/a-slug?show=502#a502 /qa/index.php/15/a /qa/?qa=15/a ../15/a-slug",
        f"{SITE}/15/a-slug {SITE}/qa/user/15",
    ),
    "answer": (
        f"{SITE}/questions/{engines.answer_id(15)}/a-slug/502 /questions/D1R1/E1F1",
        f"https://other.example/questions/{engines.answer_id(15)}",
    ),
    "bbpress": (
        f"{SITE}/blog/forums/topic/caf\xe9-15/#post-502 /blog/topic/caf%C3%A9-15 /blog/?p=15 "
        f"{SITE}/blog/forums/reply/502/",
        f"{SITE}/blog/?p=52 {SITE}/blog/forums/topic/none/",
    ),
    "mybb": (
        f"{SITE}/showthread.php?tid=15&pid=502#pid502 showthread.php?pid=502 "
        f"{SITE}/thread-15-post-502.html {SITE}/archive/index.php?thread-15.html post-1015.html",
        f"{SITE}/forumdisplay.php?fid=15",
    ),
    "smf": (
        f"{SITE}/smf/index.php?topic=15.msg502#msg502 {SITE}/smf/index.php/topic,15.0.html "
        f"{SITE}/smf/index.php?PHPSESSID=a&topic=15.20 {SITE}/smf/index.php?msg=502",
        f"{SITE}/smf/index.php?board=15.0",
    ),
}


def source_of(site, url=None, **settings):
    with read_only(Database(site.url)) as forum:
        return open_source(SourceConfig(url=url or site.url, **recognise(forum), **settings))


def ids(site, **settings):
    return {int(question.id) for question in source_of(site, **settings).questions()}


@pytest.mark.parametrize("engine", ENGINES)
def test_public_replies_and_links_to_topics(new_database, engine):
    site = installed(new_database, engine)
    source = source_of(site, site_url=SITE if engine == "flarum" else "")
    found = {
        int(reply.id): (int(reply.question_id) % 1000, to_text(reply.body, reply.markup))
        for reply in source.replies()
    }
    assert found == engines.REPLIES
    has_accepted = engine in ("discourse", "flarum", "question2answer", "answer")
    assert [(r.created_at, r.author, r.accepted) for r in sorted(source.replies())] == [
        (engines.REPLIED_AT, "43", False),
        (engines.REPLIED_AT, "43", has_accepted),
    ]
    assert source_of(site, replies="").replies() is None
    assert source.category_names() >= {"Bikes", "Repair"}

    own, foreign = map(str.split, LINKS[engine])
    links = source.topic_links((question.id, question.url) for question in source.questions())
    topic = str(engines.answer_id(15) if engine == "answer" else 15)
    assert links.questions(own + foreign) == dict.fromkeys(own, topic)


@contextmanager
def reader_of(site, tables):
    """The URL of a new user who may read only these tables."""
    name, is_mysql = f"reader_{uuid.uuid4().hex[:8]}", site.engine.dialect.name == "mysql"
    user = f"{name}@'127.0.0.1'" if is_mysql else name
    site.sql(f"CREATE USER {user} {'IDENTIFIED BY' if is_mysql else 'PASSWORD'} 'xyzzy'")
    try:
        site.sql(*(f"GRANT SELECT ON {table} TO {user}" for table in tables))
        yield site.engine.url.set(username=name, password="xyzzy").render_as_string(False)
    finally:
        site.sql(*[f"DROP OWNED BY {user}"] * (not is_mysql), f"DROP USER {user}")


@pytest.mark.parametrize("kind", ["postgresql", "mysql"])
def test_a_user_who_may_not_read_the_replies_is_told_the_grant(new_database, kind):
    site = installed(new_database, "answer", kind)
    with reader_of(site, ["question", "tag", "tag_rel"]) as url:
        source = source_of(site, url)
        assert len(list(source.questions())) == 3
        with pytest.raises(RepliesWithheldError) as caught:
            source.replies()
        assert "xyzzy" not in str(caught.value)
        site.sql(str(caught.value).partition("run: ")[2])
        assert len(list(source.replies())) == 2
    assert not caught.value.are_absent
    site.sql("DROP TABLE answer")
    with pytest.raises(RepliesWithheldError, match="no table 'answer'") as caught:
        source_of(site).replies()
    assert caught.value.are_absent


def test_a_comment_on_an_answer_is_a_reply_to_its_question(new_database):
    site = installed(new_database, "question2answer")
    site.sql("UPDATE qa_posts SET parentid = 502 WHERE postid = 501")
    assert [reply.question_id for reply in source_of(site).replies()] == ["15", "15"]
    site.sql("INSERT INTO qa_options VALUES ('do_close_on_select', '1')")
    assert {question.id for question in source_of(site).questions() if question.closed} == {
        "7",
        "15",
    }


def test_a_stack_exchange_dump_has_its_answers():
    def answer(number, question, **more):
        return post(number, "", PostTypeId=2, ParentId=question, OwnerUserId=8, **more)

    posts = [
        answer(1, 4),  # merged into a later question
        post(2, "Deleted", DeletionDate="2020-01-01"),
        answer(3, 2),
        post(4, "Flat tire", AcceptedAnswerId=1),
        answer(5, 4),
        answer(6, 4, DeletionDate="2020-01-01"),
        answer(1000000010, 4),
    ]
    (folder := Path("bikes.stackexchange.com")).mkdir()
    (folder / "Posts.xml").write_text(xml("posts", posts), encoding="utf-8")
    source = open_source(SourceConfig(url=str(folder)))
    found = [(r.id, r.question_id, r.author, r.accepted) for r in source.replies()]
    assert found == [("1", "4", "8", True), ("5", "4", "8", False)]
    own = ["/questions/4/a-slug/5#5", f"http://{folder}/q/4/8", f"https://{folder}/a/5/8"]
    links = source.topic_links((question.id, question.url) for question in source.questions())
    assert links.questions([*own, "https://superuser.com/q/4"]) == dict.fromkeys(own, "4")


@pytest.mark.parametrize(
    ("engine", "table"),
    [("discourse", "shared_drafts"), ("flarum", "fl_discussion_tag"), ("flarum", "fl_tags")],
)
def test_a_missing_table_of_restrictions_stops_the_run(new_database, engine, table):
    site = installed(new_database, engine)
    site.sql(f"DROP TABLE {table}")
    with pytest.raises(InputError, match=f"has no table '{table}'"):
        ids(site)


def test_flarum_guests_see_only_the_tags_that_they_may(new_database):
    site = installed(new_database, "flarum")
    site.sql(
        "CREATE TABLE fl_group_permission AS SELECT 2 AS group_id, 'tag3.viewForum' AS permission",
        "DELETE FROM fl_discussion_tag WHERE discussion_id IN (7, 100) AND tag_id < 3",
    )
    assert ids(site) == {100}
    assert ids(site, members_only=True) == {1, 7, 15, 100, 101}
    site.sql(
        "UPDATE fl_group_permission SET permission = 'viewForum'",
        "UPDATE fl_tags SET position = 0 WHERE id = 3",  # the only primary tag is restricted
    )
    with pytest.raises(InputError, match="members_only"):
        ids(site)


def test_a_bbpress_topic_without_a_parent_goes_by_its_meta(new_database):
    site = installed(new_database, "bbpress")
    site.sql("UPDATE wp_postmeta SET meta_value = '52' WHERE post_id = 100")
    assert ids(site) == {1, 7, 15, 100}
    site.sql("DROP TABLE wp_postmeta")
    assert ids(site) == {1, 7, 15}
