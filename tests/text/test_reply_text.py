import pytest

from dedup.text.replies import read_reply

OURS, THEIRS = "https://forum.example/t/a-slug/12", "https://forum.example/t/7"


@pytest.mark.parametrize(
    "body",
    [
        f'<blockquote><a href="{THEIRS}">this</a></blockquote><p>See <a href="{OURS}">it</a></p>',
        f"[quote=Ann][quote]{THEIRS}[/quote]{THEIRS}[/quote]See [url={OURS}]it[/url]",
        f"[quote:1a2b]{THEIRS}[/quote:1a2b]See [url={OURS.replace('.', '&#46;')}]it[/url]",
        f"> {THEIRS}\n\nSee [it]({OURS})",
        f'<r><QUOTE>{THEIRS}</QUOTE>See <URL url="{OURS}">it</URL></r>',
        f'<table><tr><td class="quote">{THEIRS}</td></tr></table>See <a href="{OURS}">it</a>',
        f'<p>See <a href="{OURS}">it</a></p><div class="signature">{THEIRS}</div>',
        f"See [it]({OURS})\n-- \nMy project: {THEIRS}",
        f"See [url={OURS}]it[/url]<br/>_________________<br/>{THEIRS}",
    ],
)
def test_quotes_and_signatures_give_neither_words_nor_links(body):
    assert read_reply(body) == ("See it", [OURS])


@pytest.mark.parametrize(
    ("body", "target"),
    [
        (f"Asked before ({OURS}).", OURS),
        (f"[url]{OURS}[/url]", OURS),
        (f"See [this][1]\n\n[1]: {OURS}", OURS),
        ("<a href='./viewtopic.php?f=1&amp;t=7#p9'>here</a>", "./viewtopic.php?f=1&t=7#p9"),
        ("[here](/t/12/3)", "/t/12/3"),
        (f'<aside class="quote"><a href="{OURS}">A</a><blockquote>{THEIRS}</blockquote>', OURS),
    ],
)
def test_forms_of_link(body, target):
    assert read_reply(body).links == [target]


def test_a_reply_that_only_quotes_keeps_the_quotation():
    assert read_reply("<blockquote>Tiles last a week.</blockquote>").text == "Tiles last a week."
