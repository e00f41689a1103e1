"""Each engine on its own kind of database, from `dedup init` to the CSV."""

import stat
import uuid
from pathlib import Path

import pytest

from dedup.config import load_config
from dedup.records import Link
from dedup.sources import open_source
from dedup.text.markup import clean
from tests.sources import engines
from tests.support import EXAMPLE_CLUSTERS, Site, configure, dedup, facts, refusal

ENGINES = {
    "discourse": (
        "postgresql",
        "/t/a-slug/15",
        "UPDATE posts SET hidden = true WHERE topic_id = 1",
    ),
    "phpbb": (
        "mysql",
        "/viewtopic.php?t=15",
        "UPDATE phpbb_topics SET forum_id = 3 WHERE topic_id = 1",
    ),
    "flarum": ("mysql", "/d/15", "INSERT INTO fl_discussion_tag VALUES (1, 3)"),
    "question2answer": (
        "mysql",
        "/index.php?qa=15",
        "UPDATE qa_posts SET type = 'Q_HIDDEN' WHERE postid = 1",
    ),
    "answer": (
        "mysql",
        f"/questions/{engines.answer_id(15)}",
        f"UPDATE question SET status = 10 WHERE id = {engines.answer_id(1)}",
    ),
    "bbpress": ("mysql", "/?p=15", "UPDATE wp_posts SET post_parent = 55 WHERE ID = 1"),
    "mybb": ("mysql", "/showthread.php?tid=15", "UPDATE mybb_threads SET fid = 3 WHERE tid = 1"),
    "smf": (
        "mysql",
        "/index.php?topic=15.0",
        "UPDATE smf_topics SET id_board = 5 WHERE id_topic = 1",
    ),
}


@pytest.fixture
def install(new_database):
    def build(engine):
        site = Site(new_database(ENGINES[engine][0]))
        getattr(engines, engine)(site)
        dedup("init", site.url)
        return site

    return build


def stored_ids(site):
    return {int(number) % 1000 for (number,) in site.sql("SELECT id FROM dedup_questions")}


def source():
    return open_source(load_config().source)


def read():
    """By the last digits of their ids, as Apache Answer's are long."""
    return {int(question.id) % 1000: question for question in source().questions()}


@pytest.mark.parametrize("engine", ENGINES)
def test_only_public_questions_are_read(install, engine):
    site, (_, path, hide_the_first) = install(engine), ENGINES[engine]
    config = Path("dedup.toml").read_text()
    assert f'preset = "{engine}"' in config
    configure(config.replace("# site_url", "site_url") + "[policy]\ninclude_categories = ['bikes']")
    found = {number: (q.author, q.closed) for number, q in read().items()}
    assert found == {1: ("42", False), 7: ("", True), 15: ("42", False)}
    dedup("run")
    assert stored_ids(site) == {1, 7, 15}
    assert "SECRET" not in str(site.dump())
    assert sorted(site.sql("SELECT id FROM dedup_replies")) == [("501",), ("502",)]
    (row,) = site.export()
    assert row["question_url"] == f"https://forum.example.org{path}"
    assert row["question_created_at"] == "2025-03-02 14:26:00"
    assert (row["original_excerpt"], row["question_excerpt"]) == (
        engines.BODIES[1],
        engines.BODIES[15],
    )

    site.sql(hide_the_first)
    assert facts("run")["removed"] == 1
    assert site.sql("SELECT id FROM dedup_replies") == [("502",)]
    assert engines.BODIES[1] not in str(site.dump()) + str(site.export("--all"))


@pytest.mark.parametrize(
    ("engine", "open_site", "close_it"),
    [
        (
            "discourse",
            "CREATE TABLE site_settings AS SELECT 'login_required' AS name, 'f' AS value",
            "UPDATE site_settings SET value = 't'",
        ),
        (
            "flarum",
            "CREATE TABLE fl_group_permission AS SELECT 2 AS group_id, 'viewForum' AS permission",
            "UPDATE fl_group_permission SET group_id = 3",
        ),
        (
            "question2answer",
            "INSERT INTO qa_options VALUES ('permit_view_q_page', '150')",
            "UPDATE qa_options SET content = '120'",
        ),
    ],
)
def test_a_site_for_members_is_read_with_a_warning(install, engine, open_site, close_it):
    site = install(engine)
    site.sql(open_site)
    assert facts("run")["warnings"] == []
    site.sql(close_it)
    assert "members' text" in dedup("run", "--quiet").stderr
    assert stored_ids(site) == {1, 7, 15}
    configure(Path("dedup.toml").read_text() + "members_only = true")
    assert facts("run")["warnings"] == []


def test_a_restricted_flarum_tag_that_guests_may_view_is_public(install):
    site = install("flarum")
    site.sql(
        "CREATE TABLE fl_group_permission (group_id int, permission text)",
        "INSERT INTO fl_group_permission VALUES (2, 'viewForum'), (3, 'tag3.viewForum')",
    )
    dedup("run")
    assert stored_ids(site) == {1, 7, 15}
    site.sql("UPDATE fl_group_permission SET group_id = 2")
    dedup("run")
    assert stored_ids(site) == {1, 7, 15, 100, 101}


def test_a_solved_discourse_topic_is_canonical(install):
    site = install("discourse")
    dedup("run")
    assert site.sql("SELECT canonical_id FROM dedup_clusters") == [("15",)]


def test_each_layout_of_discourse_accepted_answers(install):
    site = install("discourse")

    def accepted():
        topics = {number for number, question in read().items() if question.answered}
        return topics, {reply.id for reply in source().replies() if reply.accepted}

    field = {"topic_id": 1, "name": "accepted_answer_post_id", "value": "501"}
    engines.create(site, "topic_custom_fields", "topic_id int, name text, value text", field)
    site.sql("INSERT INTO discourse_solved_solved_topics VALUES (2, 7, 99)")
    assert accepted() == ({7, 15}, {"502"})
    answers = [{"solved_topic_id": 2, "answer_post_id": post} for post in (98, 99)]
    columns = "solved_topic_id bigint, answer_post_id bigint"
    engines.create(site, "discourse_solved_topic_answers", columns, *answers)
    assert accepted() == ({7}, set())
    site.sql("DROP TABLE discourse_solved_topic_answers, discourse_solved_solved_topics")
    assert accepted() == ({1}, {"501"})


def test_a_discourse_merge_is_a_verdict_that_outlasts_its_topic(install):
    site = install("discourse")
    site.sql("INSERT INTO moved_posts (old_topic_id, new_topic_id) VALUES (7, 15)")
    for statement in ("SELECT 1", "UPDATE topics SET deleted_at = now() WHERE id = 7"):
        site.sql(statement)
        dedup("run", "--same-forum")
        assert site.sql("SELECT first_id, second_id FROM dedup_verdicts") == [("15", "7")]
    site.sql("DROP TABLE moved_posts")
    assert source().duplicates() is None


@pytest.mark.parametrize("address", [f"{engines.answer_id(1)}/a-slug", "D1D1", "D1D1/E1F1?a=b"])
def test_answer_closures_are_verdicts(install, address):
    site = install("answer")
    assert source().duplicates() == set()
    closure = engines.answer_closure(4, 7, f"https://example.org/help/questions/{address}")
    site.sql("INSERT INTO meta VALUES ({id}, '{key}', '{value}', {object_id})".format(**closure))
    assert source().duplicates() == {Link.between(*(str(engines.answer_id(n)) for n in (1, 7)))}


@pytest.mark.parametrize(
    ("engine", "close_it"),
    [
        ("answer", """INSERT INTO site_info VALUES (1, 'security', '{"login_required":true}')"""),
        ("answer", """INSERT INTO site_info VALUES (1, 'login', '{"login_required":true}')"""),
        ("mybb", "INSERT INTO mybb_settings VALUES ('forcelogin', '1')"),
        ("smf", "INSERT INTO smf_settings VALUES ('allow_guestAccess', '0')"),
    ],
)
def test_a_setting_that_closes_the_site(install, engine, close_it):
    site = install(engine)
    for warnings in (0, 1):
        forum = source()
        assert (len(list(forum.questions())), len(forum.warnings)) == (3, warnings)
        site.sql(close_it)


def test_smf_2_0_and_its_settings(install):
    site = install("smf")
    site.sql("DROP TABLE smf_board_permissions_view")
    assert read().keys() == {1, 7, 15}
    site.sql("UPDATE smf_settings SET value = '0'")
    assert read().keys() == {1, 7, 15, 105, 106}


def test_mybb_shows_html_as_typed(install):
    install("mybb").sql("UPDATE mybb_posts SET message = '[php]<i>a()</i>[/php]&copy=2 &lt;'")
    assert clean(read()[1]).body == "<i>a()</i>\n&copy=2 &lt;"


def test_wordpress_without_bbpress_is_no_forum(install):
    site = install("bbpress")
    engines.phpbb(site)
    Path("dedup.toml").unlink()
    assert "several forums" in refusal("init", site.url)
    site.sql("DELETE FROM wp_posts WHERE post_type <> 'post'")
    assert facts("init", site.url)["engine"] == "phpBB"


def test_a_missing_visibility_column_stops_the_run(install):
    install("discourse").sql("ALTER TABLE categories DROP COLUMN read_restricted")
    assert "no column read_restricted" in refusal("run")


def test_a_table_that_we_may_not_read_is_not_taken_for_absent(install):
    site, name = install("flarum"), f"reader_{uuid.uuid4().hex[:8]}"
    user = f"{name}@'127.0.0.1'"
    site.sql(
        *(
            f"GRANT SELECT ON fl_{t} TO {user} IDENTIFIED BY 'xyzzy'"
            for t in ("posts", "discussions")
        )
    )
    url = site.engine.url.set(username=name, password="xyzzy").render_as_string(False)
    try:
        assert "discussion_tag" in refusal("run", url, "--store", "own.db", status=1)
    finally:
        site.sql(f"DROP USER {user}")


def test_an_author_column_that_is_withheld_is_left_unread(new_database):
    site, user = Site(new_database("postgresql")), f"reader_{uuid.uuid4().hex[:8]}"
    site.sql(
        "CREATE TABLE questions AS SELECT 1 AS id, 'a' AS title, 'x' AS author, true AS closed",
        f"CREATE USER {user} PASSWORD 'xyzzy'",
        f"GRANT SELECT (id, title, closed) ON questions TO {user}",
    )
    url = site.engine.url.set(username=user, password="xyzzy").render_as_string(False)
    try:
        (question,) = open_source(load_config(source=url).source).questions()
    finally:
        site.sql(f"DROP OWNED BY {user}", f"DROP USER {user}")
    assert (question.author, question.closed) == ("", True)


def test_a_phpbb_board_closed_to_guests_needs_a_list_of_forums(install):
    site = install("phpbb")
    site.sql("DELETE FROM phpbb_acl_groups WHERE group_id = 1")
    assert "source.forum_ids" in refusal("run")
    Path("dedup.toml").unlink()
    assert "source.forum_ids" in refusal("init", site.url)
    configure(Path("dedup.toml").read_text() + "forum_ids = [2, 4]")
    dedup("run")
    assert stored_ids(site) == {1, 7, 15}


def test_phpbb_3_0(install):
    site = install("phpbb")
    site.sql(
        *(
            f"ALTER TABLE phpbb_{t}s RENAME COLUMN {t}_visibility TO {t}_approved"
            for t in ("topic", "post")
        )
    )
    dedup("run")
    assert stored_ids(site) == {1, 7, 15}


def test_question2answer_closures_are_verdicts(install):
    site = install("question2answer")
    dedup("run")
    assert facts("status")["confirmed"] == 0
    site.sql("UPDATE qa_posts SET closedbyid = 1 WHERE postid = 7")
    dedup("run")
    assert site.sql("SELECT first_id, second_id FROM dedup_verdicts") == [("1", "7")]
    assert {1, 7} <= site.groups()[0]


def test_two_forums_in_one_database(new_database):
    site = Site(new_database("mysql"))
    engines.question2answer(site, "one_")
    engines.question2answer(site, "two_")
    assert "--prefix" in refusal("init", site.url)
    assert facts("init", site.url, "--prefix", "two_")["questions"] == 3


def test_init_on_a_plain_table(forum):
    forum.sql("ALTER TABLE questions RENAME COLUMN title TO subject")
    said = dedup("init", forum.url).stdout
    assert "36 questions" in said
    assert "MB" in said
    assert "To keep it outside" in said
    assert stat.S_IMODE(Path("dedup.toml").stat().st_mode) == 0o600
    assert "exists already" in refusal("init", forum.url)
    dedup("run")
    assert forum.groups() == EXAMPLE_CLUSTERS


def test_a_table_whose_body_has_another_usual_name(lite):
    lite.sql("ALTER TABLE questions RENAME COLUMN body TO content")
    (warning,) = lite.run()["warnings"]
    assert "'content' is read as body" in warning
    assert lite.groups() == EXAMPLE_CLUSTERS


def test_init_with_a_separate_store(lite):
    dedup("init", lite.url, "--store", "own.db")
    dedup("run")
    assert lite.tables() == ["questions"]
    assert Site("own.db").groups() == EXAMPLE_CLUSTERS


def test_init_does_not_guess_at_an_unknown_forum(lite):
    lite.sql("ALTER TABLE questions RENAME TO messages")
    assert "source.table" in refusal("init", lite.url)
    assert not Path("dedup.toml").exists()
