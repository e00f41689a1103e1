"""Small forums in each engine's own tables. Whatever is not public has SECRET in its text."""

import json
from datetime import UTC, datetime
from xml.sax.saxutils import escape

import sqlalchemy as sa

from tests.support import Site, example

PUBLIC = {number: example(number) for number in (1, 7, 15)}
BODIES = {1: "How do I patch the tube?", 7: "Is aluminium as good?", 15: "How to patch the tube?"}
# User 43 wrote both. Where the engine has accepted answers, the second is one.
REPLIES = {501: (1, "Use a patch kit."), 502: (15, "Glue it first.")}
HOST = "bikes.example"  # which most engines keep in their database
REPLIED_AT = datetime(2025, 4, 1, 12, 30)
SECRET = "SECRET how do I fix a flat tire?"


def create(site: Site, name, columns, *rows):
    """A table whose rows are the first row, and that row with each later one's changes."""
    site.sql(f"CREATE TABLE {site.engine.dialect.identifier_preparer.quote(name)} ({columns})")
    table = sa.Table(name, sa.MetaData(), autoload_with=site.engine)
    with site.engine.connect() as db:
        db.exec_driver_sql("BEGIN")  # or each row would be a commit
        for row in rows:
            db.execute(table.insert().values(row))
        db.exec_driver_sql("COMMIT")


def threads(*faults, seventh):
    """The public threads, then a secret one for each way of changing a topic and its post.

    User 42 asks, but `seventh` says how the engine stores that 7 is closed and has no author.
    """
    for number, row in PUBLIC.items():
        topic = seventh if number == 7 else {}
        yield number, row["title"], BODIES[number], row["created_at"], topic, {}
    for number, (topic, post) in enumerate(faults, 100):
        yield number, SECRET, SECRET, PUBLIC[15]["created_at"], topic, post


def replies(*faults, private_topics):
    """The id, topic, text, date and changes of the public replies, then of the secret ones.

    There is a secret one for each way of hiding a reply, and in each topic that is not public.
    """
    for number, (topic, body) in REPLIES.items():
        yield number, topic, body, REPLIED_AT, {}
    hidden = [(1, fault) for fault in faults] + [(topic, {}) for topic in private_topics]
    for number, (topic, changes) in enumerate(hidden, 600):
        yield number, topic, SECRET, REPLIED_AT, changes


def secret_topics(rows):
    return [row[0] for row in rows if row[0] not in PUBLIC]


def discourse(site):
    gone = {"deleted_at": PUBLIC[15]["created_at"]}
    rows = list(
        threads(
            ({}, {}),  # 100 describes a category
            ({}, {}),  # 101 is a shared draft
            ({"archetype": "private_message", "category_id": None}, {}),
            (gone, {}),
            ({"visible": False}, {}),
            ({"category_id": 3}, {}),
            ({"category_id": 4}, {}),
            ({"category_id": 99}, {}),
            ({"category_id": 5}, {}),
            ({"category_id": None}, {}),
            ({}, gone),
            ({}, {"hidden": True}),
            ({}, {"user_deleted": True}),
            ({}, {"post_type": 4}),
            seventh={"user_id": -1, "closed": True},
        )
    )
    create(
        site,
        "topics",
        "id int, title text, slug text DEFAULT 'a-slug', category_id int DEFAULT 2, "
        "created_at timestamp, like_count int DEFAULT 0, archetype text DEFAULT 'regular', "
        "deleted_at timestamp, visible boolean DEFAULT true, user_id int DEFAULT 42, "
        "closed boolean DEFAULT false, archived boolean DEFAULT false",
        *(
            {"id": n, "title": title, "created_at": at} | topic
            for n, title, _, at, topic, _ in rows
        ),
    )
    quote = '<aside class="quote"><blockquote>SECRET</blockquote></aside>'
    create(
        site,
        "posts",
        "id int, topic_id int, post_number int DEFAULT 1, cooked text, deleted_at timestamp, "
        "created_at timestamp, user_id int DEFAULT 43, "
        "hidden boolean DEFAULT false, user_deleted boolean DEFAULT false, post_type int DEFAULT 1",
        *(
            {"id": n + 1000, "topic_id": n, "cooked": f"{quote}<p>{body}</p>"} | post
            for n, _, body, *_, post in rows
        ),
        *(
            {"id": n, "topic_id": topic, "post_number": n, "cooked": body, "created_at": at} | post
            for n, topic, body, at, post in replies(
                gone,
                {"hidden": True},
                {"user_deleted": True},
                *({"post_type": kind} for kind in (3, 4)),
                private_topics=secret_topics(rows),
            )
        ),
    )
    create(
        site,
        "categories",
        "id int, name text, parent_category_id int, read_restricted boolean DEFAULT false, "
        "topic_id int",
        {"id": 1, "name": "Bikes", "topic_id": 100},
        {"id": 2, "name": "Repair", "parent_category_id": 1},
        {"id": 3, "name": "SECRET", "read_restricted": True},
        {"id": 4, "name": "SECRET child", "parent_category_id": 3},
        {"id": 5, "name": "SECRET orphan", "parent_category_id": 99},
    )
    create(site, "shared_drafts", "topic_id int", {"topic_id": 101})
    create(
        site,
        "discourse_solved_solved_topics",
        "id int, topic_id int, answer_post_id int",
        {"id": 1, "topic_id": 15, "answer_post_id": 502},
    )
    create(
        site,
        "topic_links",
        "domain varchar(100), reflection boolean",
        {"domain": HOST, "reflection": True},
        {"domain": "other.example", "reflection": False},
    )
    move = {"old_topic_id": 7, "new_topic_id": 1}
    create(
        site,
        "moved_posts",
        "old_topic_id bigint, old_post_number bigint DEFAULT 1, new_topic_id bigint, "
        "old_topic_title varchar DEFAULT 'SECRET', created_new_topic boolean DEFAULT false",
        move | {"old_post_number": 2},
        move | {"created_new_topic": True},
        move | {"new_topic_id": 7},
        move | {"old_topic_id": 102},  # a private message
    )


def phpbb(site, prefix="phpbb_"):
    rows = list(
        threads(
            *(({"topic_visibility": state}, {}) for state in (0, 2, 3)),
            ({}, {"post_visibility": 2}),
            ({"topic_moved_id": 1}, {}),
            ({"topic_status": 2}, {}),
            ({"topic_type": 2}, {}),
            *(({"forum_id": forum}, {}) for forum in (3, 4, 5, 6)),
            seventh={"topic_poster": 1, "topic_status": 1},
        )
    )
    create(
        site,
        f"{prefix}topics",
        "topic_id int, topic_title text, forum_id int DEFAULT 2, topic_time int, "
        "topic_first_post_id int, topic_visibility int DEFAULT 1, topic_moved_id int DEFAULT 0, "
        "topic_status int DEFAULT 0, topic_type int DEFAULT 0, topic_poster int DEFAULT 42",
        *(
            {"topic_id": n, "topic_title": escape(title), "topic_first_post_id": n + 1000}
            | {"topic_time": unix_time(at)}
            | topic
            for n, title, _, at, topic, _ in rows
        ),
    )
    old, new = "[b:1a2b]{}[/b:1a2b]", "<r><B><s>[b]</s>{}<e>[/b]</e></B></r>"
    create(
        site,
        f"{prefix}posts",
        "post_id int, topic_id int, post_text mediumtext, post_visibility int DEFAULT 1, "
        "post_time int, poster_id int DEFAULT 43",
        *(
            {"post_id": n + 1000, "topic_id": n, "post_text": (old if n == 1 else new).format(body)}
            | post
            for n, _, body, *_, post in rows
        ),
        *(
            {"post_id": n, "topic_id": topic, "post_text": new.format(body)}
            | {"post_time": unix_time(at)}
            | post
            for n, topic, body, at, post in replies(
                *({"post_visibility": state} for state in (0, 2, 3)),
                private_topics=secret_topics(rows),
            )
        ),
    )
    create(
        site,
        f"{prefix}config",
        "config_name varchar(255), config_value varchar(255)",
        {"config_name": "server_name", "config_value": HOST},
        {"config_name": "script_path", "config_value": "/board"},
        {"config_name": "smtp_password", "config_value": "SECRET"},
    )
    create(
        site,
        f"{prefix}forums",
        "forum_id int, forum_name text, parent_id int DEFAULT 0, forum_password char(9) DEFAULT ''",
        {"forum_id": 1, "forum_name": "Bikes"},
        {"forum_id": 2, "forum_name": "Repair", "parent_id": 1},
        {"forum_id": 3, "forum_name": "SECRET staff"},
        {"forum_id": 4, "forum_name": "SECRET locked", "forum_password": "hash"},
        {"forum_id": 5, "forum_name": "SECRET under a lock", "parent_id": 4},
        {"forum_id": 6, "forum_name": "SECRET never for guests"},
    )
    create(
        site,
        f"{prefix}groups",
        "group_id int, group_name text",
        {"group_id": 1, "group_name": "GUESTS"},
        {"group_id": 5, "group_name": "ADMINISTRATORS"},
    )
    create(
        site,
        f"{prefix}acl_options",
        "auth_option_id int, auth_option text",
        {"auth_option_id": 14, "auth_option": "f_list"},
        {"auth_option_id": 20, "auth_option": "f_read"},
    )
    create(
        site,
        f"{prefix}acl_roles_data",
        "role_id int, auth_option_id int, auth_setting int",
        {"role_id": 17, "auth_option_id": 20, "auth_setting": 1},
    )
    grant = (
        "forum_id int, auth_option_id int DEFAULT 0, auth_role_id int DEFAULT 0, auth_setting int"
    )
    create(
        site,
        f"{prefix}acl_groups",
        f"group_id int, {grant}",
        *({"group_id": 1, "forum_id": forum, "auth_role_id": 17} for forum in (2, 4, 5, 6)),
        {"group_id": 1, "forum_id": 3, "auth_option_id": 14, "auth_setting": 1},
        {"group_id": 5, "forum_id": 3, "auth_role_id": 17},
    )
    never = {"user_id": 1, "forum_id": 6, "auth_option_id": 20, "auth_setting": 0}
    create(site, f"{prefix}acl_users", f"user_id int, {grant}", never)


def flarum(site, prefix="fl_"):
    hidings = [{"is_private": 1}, {"hidden_at": PUBLIC[15]["created_at"]}, {"is_approved": 0}]
    rows = list(
        threads(
            ({}, {}),  # 100 has a restricted tag
            ({}, {}),  # 101 has a child of one
            *((hiding, {}) for hiding in hidings),
            *(({}, hiding) for hiding in hidings),
            ({"comment_count": 0}, {}),
            ({"first_post_id": None}, {}),
            ({}, {"type": "discussionRenamed"}),
            seventh={"user_id": None, "is_locked": 1},
        )
    )
    visibility = "is_private bool DEFAULT 0, hidden_at datetime, is_approved bool DEFAULT 1"
    create(
        site,
        f"{prefix}discussions",
        "id int, title text, created_at datetime, first_post_id int, comment_count int DEFAULT 1, "
        "best_answer_post_id int DEFAULT 502, user_id int DEFAULT 42, "
        f"is_locked bool DEFAULT 0, {visibility}",
        *(
            {"id": n, "title": title, "created_at": at, "first_post_id": n + 1000} | topic
            for n, title, _, at, topic, _ in rows
        ),
    )
    markup = "<r><p><STRONG><s>**</s>{}<e>**</e></STRONG></p></r>"
    create(
        site,
        f"{prefix}posts",
        f"id int, type varchar(99) DEFAULT 'comment', content mediumtext, {visibility}, "
        "discussion_id int, created_at datetime, user_id int DEFAULT 43",
        *(
            {"id": n + 1000, "discussion_id": n, "content": markup.format(body)} | post
            for n, _, body, *_, post in rows
        ),
        *(
            {"id": n, "discussion_id": topic, "content": markup.format(body), "created_at": at}
            | post
            for n, topic, body, at, post in replies(
                *hidings, {"type": "discussionLocked"}, private_topics=secret_topics(rows)
            )
        ),
    )
    create(
        site,
        f"{prefix}tags",
        "id int, name text, parent_id int, is_restricted bool DEFAULT 0, position int",
        {"id": 1, "name": "Bikes"},
        {"id": 2, "name": "Repair", "parent_id": 1},
        {"id": 3, "name": "SECRET", "is_restricted": 1},
        {"id": 4, "name": "SECRET child", "parent_id": 3},
    )
    tagged = [(row[0], tag) for row in rows for tag in (1, 2)] + [(100, 3), (101, 4)]
    create(
        site,
        f"{prefix}discussion_tag",
        "discussion_id int, tag_id int",
        *({"discussion_id": discussion, "tag_id": tag} for discussion, tag in tagged),
    )


def question2answer(site, prefix="qa_"):
    rows = threads(
        *(({"type": kind}, {}) for kind in ("NOTE", "Q_HIDDEN", "Q_QUEUED", "A")),
        seventh={"userid": None},
    )
    formats = {1: ("", "{}"), 7: ("html", "<p>{}</p>"), 15: ("markdown", "**{}**")}
    posts = []
    for n, title, body, at, changes, _ in rows:
        name, markup = formats.get(n, formats[1])
        post = {"postid": n, "title": title, "content": markup.format(body), "format": name}
        posts.append(post | {"created": at, "closedbyid": {7: 100, 101: 1}.get(n)} | changes)
    posts[2]["selchildid"] = 502
    faults = ({"type": kind} for kind in ("A_HIDDEN", "A_QUEUED", "C_HIDDEN", "C_QUEUED"))
    on_hidden_answer = {"type": "C", "parentid": 600}
    for n, topic, body, at, changes in replies(
        *faults, on_hidden_answer, private_topics=(101, 102)
    ):
        reply = {"postid": n, "parentid": topic, "content": body, "created": at, "userid": 43}
        posts.append(reply | {"type": "C" if n == 501 else "A"} | changes)
    create(
        site,
        f"{prefix}posts",
        "postid int, type varchar(9) DEFAULT 'Q', title text, content text, format varchar(20), "
        "created datetime, categoryid int DEFAULT 2, netvotes int DEFAULT 0, acount int DEFAULT 0, "
        "selchildid int, closedbyid int, userid int DEFAULT 42, parentid int",
        *posts,
    )
    site_url = {"title": "site_url", "content": f"https://{HOST}/qa/"}
    create(site, f"{prefix}options", "title varchar(40), content text", site_url)
    create(
        site,
        f"{prefix}categories",
        "categoryid int, parentid int, title text",
        {"categoryid": 1, "title": "Bikes"},
        {"categoryid": 2, "parentid": 1, "title": "Repair"},
    )


def unix_time(moment):
    return int(moment.replace(tzinfo=UTC).timestamp())


def answer_id(number):
    return 10010000000000000 + number


def answer(site):
    """With the names and types that its migrations give, on either kind of server."""
    quoted = site.engine.dialect.identifier_preparer.quote
    rows = threads(
        *(({"status": status}, {}) for status in (10, 11)),
        ({"show": 2}, {}),
        seventh={"user_id": 9, "status": 2},
    )
    create(
        site,
        "question",
        "id bigint PRIMARY KEY, created_at timestamp, user_id bigint DEFAULT 42, "
        "title varchar(150), original_text text, parsed_text text, pin int DEFAULT 1, "
        f"{quoted('show')} int DEFAULT 1, status int DEFAULT 1, vote_count int DEFAULT 0, "
        "answer_count int DEFAULT 0, accepted_answer_id bigint DEFAULT 0",
        *(
            {"id": answer_id(n), "title": title, "created_at": at, "original_text": f"*{body}*"}
            | {"parsed_text": f"<p><em>{body}</em></p>", "accepted_answer_id": 502 * (n == 15)}
            | changes
            for n, title, body, at, changes, _ in rows
        ),
    )
    create(
        site,
        "answer",
        "id bigint PRIMARY KEY, created_at timestamp, question_id bigint, "
        "user_id bigint DEFAULT 43, parsed_text text, status int DEFAULT 1",
        *(
            {"id": n, "question_id": answer_id(topic), "parsed_text": body, "created_at": at} | post
            for n, topic, body, at, post in replies(
                {"status": 10}, {"status": 11}, private_topics=(100, 101, 102)
            )
        ),
    )
    create(
        site,
        "tag",
        "id bigint, slug_name varchar(35), display_name varchar(35), status int DEFAULT 1",
        {"id": 1, "slug_name": "bikes", "display_name": "Bikes"},
        {"id": 2, "slug_name": "repair", "display_name": "Repair"},
        {"id": 3, "slug_name": "SECRET", "status": 10},
    )
    tagged = [(number, tag) for number in PUBLIC for tag in (2, 1, 3)]
    create(
        site,
        "tag_rel",
        "id bigint, object_id bigint, tag_id bigint, status int DEFAULT 1",
        *({"id": i, "object_id": answer_id(n), "tag_id": tag} for i, (n, tag) in enumerate(tagged)),
        {"id": 99, "object_id": answer_id(1), "tag_id": 2, "status": 10},
    )
    keyed = f"id int, {quoted('key')} varchar(100), value text"
    create(site, "config", keyed, {"id": 60, "key": "reason.a_duplicate"})
    create(
        site,
        "meta",
        f"{keyed}, object_id bigint",
        answer_closure(1, 7, f"https://example.org/questions/{answer_id(15)}"),
        answer_closure(2, 7, f"See https://example.org/questions/{answer_id(1)}", reason=59),
        answer_closure(3, 15, f"https://example.org/questions/{answer_id(1)}"),  # reopened since
    )
    general = {"type": "general", "content": json.dumps({"site_url": f"https://{HOST}"})}
    create(site, "site_info", "id int, type varchar(64), content text", general)
    create(
        site,
        "user",
        "id bigint, pass varchar(255) DEFAULT 'SECRET', status int",
        {"id": 42, "status": 1},
        {"id": 9, "status": 10},
    )


def answer_closure(number, question, message, reason=60):
    value = json.dumps({"close_type": reason, "close_msg": message})
    row = {"id": number, "key": "question.close.reason", "value": value}
    return row | {"object_id": answer_id(question)}


def bbpress(site, prefix="wp_"):
    statuses = ("spam", "trash", "pending", "private", "hidden", "orphan", "draft")
    faults = (
        ({"post_parent": 0}, {}),  # 100 is in a hidden forum by its meta
        *(({"post_status": status}, {}) for status in statuses),
        *(({"post_type": kind}, {}) for kind in ("reply", "post", "revision")),
        ({"post_password": "hash"}, {}),
        *(({"post_parent": forum}, {}) for forum in (53, 54, 55, 56, 99)),
    )
    rows = list(threads(*faults, seventh={"post_author": 0, "post_status": "closed"}))
    forums = (
        {"ID": 51, "post_title": "Bikes", "post_parent": 0},
        {"ID": 52, "post_title": "Repair", "post_parent": 51},
        {"ID": 53, "post_title": "SECRET", "post_status": "private"},
        {"ID": 54, "post_title": "SECRET", "post_status": "hidden"},
        {"ID": 55, "post_title": "SECRET child", "post_parent": 54},
        {"ID": 56, "post_title": "SECRET", "post_password": "hash"},
    )
    create(
        site,
        f"{prefix}posts",
        "ID bigint(20) unsigned PRIMARY KEY, post_author bigint(20) unsigned DEFAULT 42, "
        "post_date_gmt datetime NOT NULL DEFAULT '0000-00-00 00:00:00', post_content longtext, "
        "post_title text, post_status varchar(20) DEFAULT 'publish', "
        "post_password varchar(255) DEFAULT '', post_parent bigint(20) unsigned DEFAULT 52, "
        "post_type varchar(20) DEFAULT 'topic', post_name varchar(200), KEY (post_parent)",
        *(
            {"ID": n, "post_title": title, "post_date_gmt": at, "post_name": f"caf%c3%a9-{n}"}
            | {"post_content": f"<strong>{body}</strong>\r\n\r\n"}
            | changes
            for n, title, body, at, changes, _ in rows
        ),
        *(forum | {"post_type": "forum"} for forum in forums),
        *(
            {"ID": n, "post_type": "reply", "post_parent": topic, "post_content": body}
            | {"post_date_gmt": at, "post_author": 43}
            | post
            for n, topic, body, at, post in replies(
                {},  # 600 is private by its meta
                *({"post_status": status} for status in statuses),
                {"post_password": "hash"},
                private_topics=secret_topics(rows),
            )
        ),
    )
    create(
        site,
        f"{prefix}postmeta",
        "post_id bigint, meta_key varchar(255), meta_value longtext",
        {"post_id": 100, "meta_key": "_bbp_forum_id", "meta_value": "54"},
        {"post_id": 600, "meta_key": "_bbp_reply_is_private", "meta_value": "1"},
    )
    home = {"option_name": "home", "option_value": f"https://{HOST}/blog"}
    create(site, f"{prefix}options", "option_name varchar(191), option_value longtext", home)


def mybb(site, prefix="mybb_"):
    rows = list(
        threads(
            *(({"visible": state}, {}) for state in (0, -1, -2)),
            ({}, {"visible": 0}),
            ({"closed": "moved|1"}, {}),
            *(({"fid": forum}, {}) for forum in (1, 3, 4, 5, 6, 7, 8, 9)),
            seventh={"uid": 0, "closed": "1"},
        )
    )
    create(
        site,
        f"{prefix}threads",
        "tid int unsigned PRIMARY KEY, fid smallint unsigned DEFAULT 2, subject varchar(120), "
        "uid int unsigned DEFAULT 42, dateline int unsigned, firstpost int unsigned, "
        "closed varchar(30) DEFAULT '', visible tinyint(1) DEFAULT 1",
        *(
            {"tid": n, "subject": title, "dateline": unix_time(at)}
            | {"firstpost": 0 if n == 15 else n + 1000}  # as an import may leave it
            | topic
            for n, title, _, at, topic, _ in rows
        ),
    )
    markup = "[attachment=3][quote=\"ann\" pid='2']SECRET[/quote][b]{}[/b][hr]"
    create(
        site,
        f"{prefix}posts",
        "pid int unsigned PRIMARY KEY, message text, ipaddress varbinary(16), "
        "visible tinyint(1) DEFAULT 1, tid int, dateline int DEFAULT 0, uid int DEFAULT 43",
        *(
            {"pid": n + 1000, "tid": n, "message": markup.format(body)} | post
            for n, _, body, *_, post in rows
        ),
        *(
            {"pid": n, "tid": topic, "message": body, "dateline": unix_time(at)} | post
            for n, topic, body, at, post in replies(
                *({"visible": state} for state in (0, -1, -2)), private_topics=secret_topics(rows)
            )
        ),
        {"pid": 2000, "message": SECRET, "ipaddress": b"\xc0'\\\x00"},
    )
    create(
        site,
        f"{prefix}forums",
        "fid smallint unsigned, name varchar(120) DEFAULT 'SECRET', pid smallint DEFAULT 0, "
        "active tinyint(1) DEFAULT 1, allowhtml tinyint(1) DEFAULT 0, "
        "password varchar(50) DEFAULT ''",
        {"fid": 1, "name": "Bikes"},
        {"fid": 2, "name": "Repair", "pid": 1},
        {"fid": 3, "pid": 1},
        {"fid": 4, "password": "hash"},
        {"fid": 5, "pid": 4},
        {"fid": 6, "active": 0},
        {"fid": 7, "pid": 6},
        {"fid": 8},
        {"fid": 9},
    )
    rights = "gid int DEFAULT 1, canview tinyint(1) DEFAULT 1, canviewthreads tinyint(1) DEFAULT 1"
    create(site, f"{prefix}usergroups", rights, {"gid": 1})
    create(
        site,
        f"{prefix}forumpermissions",
        f"fid int, {rights}, canonlyviewownthreads tinyint(1) DEFAULT 0",
        {"fid": 1, "canviewthreads": 0},
        {"fid": 2},  # which overrules its parent's
        {"fid": 3, "gid": 4},
        {"fid": 8, "canview": 0},
        {"fid": 9, "canonlyviewownthreads": 1},
    )
    address = {"name": "bburl", "value": f"https://{HOST}"}
    create(site, f"{prefix}settings", "name varchar(120), value text", address)


def smf(site, prefix="smf_"):
    rows = list(
        threads(
            ({"approved": 0}, {}),
            ({}, {"approved": 0}),
            ({}, {"icon": "moved"}),
            ({"id_redirect_topic": 1}, {}),
            *(({"id_board": board}, {}) for board in (3, 4, 5, 99)),
            seventh={"locked": 1},
        )
    )
    create(
        site,
        f"{prefix}topics",
        "id_topic mediumint unsigned PRIMARY KEY, id_board smallint unsigned DEFAULT 2, "
        "id_first_msg int unsigned, locked tinyint DEFAULT 0, "
        "id_redirect_topic mediumint unsigned DEFAULT 0, approved tinyint DEFAULT 1",
        *({"id_topic": n, "id_first_msg": n + 1000} | topic for n, *_, topic, _ in rows),
    )
    markup = "[quote author=ann link=msg=2]SECRET[/quote]<br>[tt]{}[/tt][attach id=1]a.png[/attach]"
    create(
        site,
        f"{prefix}messages",
        "id_msg int unsigned PRIMARY KEY, poster_time int unsigned, id_member mediumint unsigned, "
        "subject varchar(255), poster_email varchar(255) DEFAULT 'SECRET', body text, "
        "icon varchar(16) DEFAULT 'xx', approved tinyint DEFAULT 1, likes smallint DEFAULT 0, "
        "id_topic mediumint unsigned",
        *(
            {"id_msg": n + 1000, "subject": escape(title), "body": markup.format(body)}
            | {"poster_time": unix_time(at), "id_member": 0 if n == 7 else 42, "id_topic": n}
            | post
            for n, title, body, at, _, post in rows
        ),
        *(
            {"id_msg": n, "id_topic": topic, "body": body, "poster_time": unix_time(at)}
            | {"id_member": 43}
            | post
            for n, topic, body, at, post in replies(
                {"approved": 0}, private_topics=secret_topics(rows)
            )
        ),
    )
    create(site, f"{prefix}categories", "id_cat tinyint, name text", {"id_cat": 1, "name": "Bikes"})
    create(
        site,
        f"{prefix}boards",
        "id_board smallint, id_cat tinyint DEFAULT 1, id_parent smallint DEFAULT 0, "
        "member_groups varchar(255) DEFAULT '-1,0', name varchar(255) DEFAULT 'SECRET', "
        "deny_member_groups varchar(255) DEFAULT ''",
        {"id_board": 2, "name": "Repair"},
        {"id_board": 3, "member_groups": "0,1"},
        {"id_board": 4, "deny_member_groups": "-1"},
        {"id_board": 5},
    )
    create(
        site,
        f"{prefix}board_permissions_view",
        "id_group smallint DEFAULT -1, id_board smallint unsigned, deny smallint DEFAULT 0",
        *({"id_board": board} for board in (2, 4, 5)),
        {"id_board": 3, "id_group": 0},
        {"id_board": 4, "deny": 1},
    )
    settings = {"recycle_enable": 1, "recycle_board": 5, "deny_boards_access": 1}
    create(
        site,
        f"{prefix}settings",
        "variable varchar(255), value text",
        *({"variable": name, "value": str(value)} for name, value in settings.items()),
        {"variable": "smileys_url", "value": f"https://{HOST}/smf/Smileys"},
        {"variable": "smtp_password", "value": "SECRET"},
    )
