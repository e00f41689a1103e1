"""A made-up forum with habits that no shipped model can know."""

import random
from datetime import datetime, timedelta
from itertools import product

from tests.support import Forum, write_csv
from tests.toy_pairs import ACTS, FORMS, THINGS

TOPICS = list(product(ACTS, THINGS))
PLACES = "north south east west home work school night noon summer winter spring".split()  # noqa: SIM905
# What the regulars call each topic's thing, once they are past the title.
SLANG = "otter walnut trumpet glacier saddle lantern falcon barley magnet canyon biscuit marble"


def toy_forum(url, size, with_bodies=False):
    """The forum, and its closures. A duplicate follows soon after its original, in its category."""
    draw, rows, closures = random.Random(0), [], []
    slang = dict(zip(THINGS, SLANG.split() * len(THINGS), strict=False))
    for number in range(1, size + 1):
        (act, thing), category = draw.choice(TOPICS), draw.choice("abc")
        if number > 10 and draw.random() < 0.45:
            original = rows[-draw.randint(1, 8)]
            (act, thing), category = original["topic"], original["category"]
            closures.append({"duplicate_id": number, "original_id": original["id"]})
        places = draw.sample(PLACES, 2)
        title = " ".join([draw.choice(FORMS).format(act, thing), *places])
        body = " ".join([slang[thing], act, *places]) if with_bodies else None
        asked = datetime(2024, 1, 1) + timedelta(days=number)
        row = {"id": number, "title": title, "body": body, "created_at": asked}
        rows.append(row | {"category": category, "topic": (act, thing)})
    forum = Forum(url, rows)
    forum.topics = {row["id"]: row["topic"] for row in rows}
    return forum, closures


def close(forum, closures):
    forum.do("import", write_csv("closures.csv", closures))


def review(forum, pairs):
    """As a moderator for whom two questions on one topic are duplicates."""
    forum.judge({pair: "yes" if on_one_topic(forum, pair) else "no" for pair in pairs})


def on_one_topic(forum, pair):
    return forum.topics[pair[0]] == forum.topics[pair[1]]
