"""What the shipped classifiers make of the words and the context that decide a pair."""

import numpy as np
import pytest

from dedup.models.base import CandidateLists
from dedup.models.bundle import load_model
from dedup.records import Text
from dedup.text.tfidf import CorpusStats
from tests.models.test_model import STATS, TEXTS


@pytest.fixture(scope="module", params=["cnn", "blstm"])
def model(request):
    return load_model(request.param, "cpu")


def last_against(model, *texts):
    """The scores of the last text against the others, among the example forum's posts."""
    records = model.encode([*texts, *TEXTS[:12]], STATS)
    rows, last = np.arange(len(records)), len(texts) - 1
    lists = CandidateLists.of(records, rows[[last]], np.delete(rows, last)[None])
    return 1 / (1 + np.exp(-model.predict_lists(lists)[0, :last, 0]))


@pytest.mark.parametrize(
    ("original", "same", "different"),
    [
        (
            "How do I copy contacts from Outlook to Thunderbird?",
            "Copying my Outlook contacts into Thunderbird",
            "How do I copy contacts from Thunderbird to Outlook?",
        ),
        (
            "Why does the fan run when the laptop is idle?",
            "Laptop fan keeps running while idle, why?",
            "Why doesn't the fan run when the laptop is idle?",
        ),
        (
            "How can I mute a channel on the server?",
            "What is the way to mute a server channel?",
            "How can I unmute a channel on the server?",
        ),
        (
            "Can I drink the tap water in Peru?",
            "Is tap water in Peru OK to drink?",
            "Can I drink the tap water in Vietnam?",
        ),
        (
            "What does error 1603 mean in the installer?",
            "Meaning of installer error 1603",
            "What does error 1722 mean in the installer?",
        ),
    ],
    ids=["direction", "negation", "antonym", "name", "number"],
)
def test_a_rewording_beats_a_look_alike(model, original, same, different):
    reworded, alike = (last_against(model, Text(original), Text(t))[0] for t in (same, different))
    assert reworded > alike
    assert alike < model.threshold


def test_the_order_around_and_does_not_matter(model):
    one, other = "Difference between rye and spelt flour", "Difference between spelt and rye flour"
    assert last_against(model, Text(one), Text(other))[0] > model.threshold


@pytest.mark.parametrize("names", [["Invoices", "Payroll", "Billing", "Stock"], [11, 12, 13, 14]])
def test_a_series_is_no_cluster(model, names):
    body = "We meet on Tuesday to go through {}. Add your points to the agenda before then."
    posts = [Text(f"Agenda for the team review: {name}", body.format(name)) for name in names]
    assert last_against(model, *posts).max() < model.threshold
    assert last_against(model, *posts[:2]).max() < model.threshold


@pytest.mark.parametrize("title", ["Drop the old logger calls from the {} module", "{}: fix tests"])
def test_one_chore_for_several_components_is_no_cluster(model, title):
    posts = [Text(title.format(part)) for part in ("billing", "search", "upload", "calendar")]
    assert last_against(model, *posts).max() < model.threshold


@pytest.mark.parametrize("earlier", [1, 2, 3])
def test_a_repost_is_flagged_however_often_its_question_was_asked(model, earlier):
    title, body = "Why does my kettle trip the fuse?", "It happens as soon as the water boils."
    posts = [
        Text("Kettle trips the fuse when boiling", "The fuse goes whenever the water is boiling."),
        Text("Fuse blows when the kettle boils", "Each time my kettle boils, it trips the fuse."),
        Text(title, body),
    ]
    for repost in Text(title, f"{body}\nI am lost."), Text(f"{title} Asking once more", body):
        assert last_against(model, *posts[-earlier:], repost)[-1] > model.threshold


def test_a_pasted_log_changes_no_score(model):
    log = "\n".join(f"10:00:{n:02} INFO module {n} is loaded" for n in range(30))
    title, body = "Printer stops after one page", "It prints the first page and then stalls."
    question = Text("Printer only prints the first page", "After one page the printer stalls.")
    plain, *with_logs = (
        last_against(model, Text(title, text), question)[0]
        for text in (body, f"{log}\n{body}", f"{body}\n{log}")
    )
    assert with_logs == pytest.approx([plain, plain])
    assert plain > model.threshold


def test_a_shared_error_line_counts(model):
    def post(title, error):
        return Text(title, f"It began today.\n10:00:01 INFO starting\n10:00:02 ERROR {error}")

    error = "keystore checksum mismatch in vault"
    others = post("Service exits at start", error), post("Service exits at start", "no free socket")
    shared, other = last_against(model, *others, post("Daemon does not come up", error))
    assert shared > 2 * other


@pytest.mark.parametrize(
    "titles",
    [
        ["怎样导出我的聊天记录", "为什么收不到验证码", "在哪里可以下载发票"],
        ["Как удалить старые сообщения", "Почему не приходит письмо", "Где скачать счёт"],
        ["Wie lösche ich alte Nachrichten?", "Wie ändere ich meine Adresse?", "Wie kündige ich?"],
    ],
)
def test_foreign_posts_match_by_their_words_alone(model, titles):
    texts = list(map(Text, titles))
    assert last_against(model, *texts).max() < model.threshold / 2
    scores = last_against(model, *texts, Text(f"{titles[0]} !!"))
    assert scores[0] > model.threshold > scores[1:].max()


def test_closeness_in_time_counts_only_where_the_forum_shows_it():
    rng = np.random.default_rng(0)
    in_bursts = [Text(f"topic{row // 2}") for row in range(400)]
    scattered = [in_bursts[row] for row in rng.permutation(400)]
    gaps = np.array([1, 200])
    near, far = CorpusStats.from_bytes(CorpusStats.fit(in_bursts).to_bytes()).log_odds_at(gaps)
    assert near > 3 > 0 > far
    assert np.abs(CorpusStats.fit(scattered).log_odds_at(gaps)).max() < 0.6
