"""A forum's own verdicts correct its threshold."""

import shlex

import pytest

from dedup.review.advice import better_threshold
from tests.support import configure, dedup, facts, read_csv


def judged(*bands):
    return [(score, n < yes) for score, yes, total in bands for n in range(total)]


@pytest.mark.parametrize(
    ("bands", "better"),
    [
        ([(0.8, 19, 25)], 0.6),
        ([(0.8, 4, 4)], None),
        ([(0.72, 5, 5)], 0.6),
        ([(0.8, 20, 20), (0.72, 4, 5), (0.62, 0, 6)], 0.65),
        ([(0.8, 20, 20), (0.72, 1, 5)], None),
        ([(0.98, 50, 50), (0.78, 2, 8)], None),
        ([(0.8, 12, 20)], None),
        ([(0.92, 8, 10), (0.82, 2, 20)], 0.85),
        ([(0.92, 1, 10)], None),
    ],
)
def test_the_advised_threshold(bands, better):
    assert better_threshold(judged(*bands), 0.75) == better


def test_a_short_sheet_is_topped_up_and_the_run_names_the_command_that_takes_more(lite):
    lite.run()
    scores = sorted(lite.pairs().values(), reverse=True)
    configure(f"source.url = '{lite.url}'\nreview.folder = 'review'\nreview.top_up = 2")
    first = lite.run("--threshold", scores[2])
    rows = read_csv(first["sheet"])
    assert [float(row["score"]) for row in rows] == pytest.approx(scores[:5], abs=1e-4)
    assert (first["flagged"], lite.run()["sheet"]) == (3, None)

    lite.judge({(row["question_id"], row["original_id"]): "yes" for row in rows})
    (line,) = [line for line in dedup("run").stdout.splitlines() if "You confirmed" in line]
    taken = facts(*shlex.split(line.partition(": dedup ")[2]))
    assert line.startswith(f"You confirmed 100% of 5 pairs; {taken['flagged']} more pair")
    assert taken["sheet_pairs"] >= taken["flagged"] > 0


def test_a_forum_whose_queue_starts_empty_gets_one_sheet_from_under_the_threshold(lite):
    configure("review.folder = 'review'\nmatch.threshold = 0.9999")
    first = lite.run()
    assert (first["flagged"], first["sheet_pairs"], lite.run()["sheet"]) == (0, 5, None)
