import pytest
from hypothesis import given
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser

from dedup.records import Question, Text
from dedup.text.boilerplate import without_boilerplate
from dedup.text.markup import TO_HTML, clean, to_text

CASES = [
    ("html", "<p>One <b>bo</b>ld</p><p>two &amp; &lt;three&gt;</p>", "One bold\ntwo & <three>"),
    ("html", "<p>a<br>b</p><script>alert(1)</script><!-- note -->", "a\nb"),
    ("html", '<aside class="quote"><aside>x</aside>theirs</aside><p>mine</p>', "mine"),
    ("html", "<blockquote>Error: no route</blockquote><p>Why?</p>", "Error: no route\nWhy?"),
    (
        "html",
        "<blockquote><p><strong>Possible Duplicate:</strong><br><a>Old one</a></p></blockquote>New",
        "New",
    ),
    (
        "html",
        "<p>Is this a possible duplicate: or not?</p>",
        "Is this a possible duplicate: or not?",
    ),
    ("markdown", "> **Possible Duplicates:**\n> [Old](/q/1)\n> [Older](/q/2)\n\nNew", "New"),
    ("markdown", "# Top\n\n*Use* [this](http://x.org) ![alt](a.png)", "Top\nUse this"),
    ("markdown", "A List<String> and `<div>`\n\n<!-- fill in -->", "A List<String> and <div>"),
    ("markdown", "On Monday, a member wrote:\n> theirs\n> more\n\nmine", "mine"),
    ("markdown", "{code:java}run(){code}", "run()"),
    ("plain", "\x1b[31mError\x1b[0m 5", "Error 5"),
    ("plain", "Possible Duplicate:\nOld one\nNew", "New"),
    ("bbcode", "[b:1a2b]Bold[/b:1a2b] [url=http://x.org]link[/url] a[0] < b", "Bold link a[0] < b"),
    ("bbcode", '[quote="a"][quote]deep[/quote]theirs[/quote]mine [img]x.png[/img]', "mine"),
    (
        "bbcode",
        '[i]See[/i] <!-- m --><a href="x">site</a><!-- m --> &quot;it&quot;',
        'See site "it"',
    ),
    ("s9e", "<t>one<br/>two &lt;b&gt;</t>", "one\ntwo <b>"),
    ("s9e", "<r><B><s>[b]</s>bold<e>[/b]</e></B> <E>:)</E></r>", "bold"),
    ("s9e", "<r><QUOTE><s>[quote]</s>Error<e>[/quote]</e></QUOTE>Why</r>", "Error\nWhy"),
    ("s9e", '<r><QUOTE author="a"><s>[quote=a]</s>theirs</QUOTE>mine</r>', "mine"),
    ("s9e", '<r xmlns:x="urn:x"><x:y><s>**</s>bold<e>**</e></x:y></r>', "bold"),
    ("bbcode", "[quote:1a]Error[quote=a]theirs[/quote][/quote:1a]Why", "Error\nWhy"),
    (
        "html",
        '<p>See<div class="lightbox-wrapper"><a class="lightbox"><img><div class="meta">'
        '<span class="filename">My shot</span><span class="informations">8\u00d76 2 KB</span>'
        "</div></a></div>this",
        "See\nthis",
    ),
    ("plain", "See\nimage 1920\u00d71080 245 KB\nthis", "See\nthis"),
    ("s9e", "<r><QUOTE><i>&gt; </i><p>Error 5</p></QUOTE><p>Why?</p></r>", "Error 5\nWhy?"),
    ("s9e", "<r><QUOTE><p><POSTMENTION>@a</POSTMENTION> theirs</p></QUOTE><p>mine</p></r>", "mine"),
    ("html", "<p>My <style> is ignored</p><p>Why?</p>", "My <style> is ignored\nWhy?"),
    ("html", "<p>A <textarea> or <!-- or i<n</p><p>Why?</p>", "A <textarea> or <!-- or i<n\nWhy?"),
    ("html", "<pre><b>Run</b> <script>go()</script></pre>", "Run <script>go()</script>"),
    ("html", "<p>Cut <em>short", "Cut short"),
    ("markdown", "Is <script>go()</script> <b>safe</b>?", "Is <script>go()</script> safe?"),
    ("markdown", "Centre a <div> if a<b and c>d", "Centre a <div> if a<b and c>d"),
    ("markdown", "<details>\n\n```\nMap<K> <style>\n```\n</details>\nWhy", "Map<K> <style>\nWhy"),
    ("markdown", "See:\n```\n[u]x[/u] {quote}\n```\n`[/b]`", "See:\n[u]x[/u] {quote}\n[/b]"),
    ("markdown", "```\nAda wrote:\n> this\n```", "Ada wrote:\n> this"),
    ("markdown", "The linker said:\n> no symbol", "The linker said:\nno symbol"),
    ("markdown", "[WARN]: timeout\n\ncalls[i](x)", "[WARN]: timeout\ncalls[i](x)"),
    ("markdown", "{{code}} {{__a__}} {noformat}*b* <i>{noformat}", "{{code}} {{__a__}}\n*b* <i>"),
    ("bbcode", "[b]No[/b] [img] or [quote=x] works", "No [img] or [quote=x] works"),
    ("bbcode", "A [code] tag: [code]v[i]<b>[b]x[/b][/code]?", "A [code] tag:\nv[i]<b>[b]x[/b]\n?"),
    ("bbcode", "[code:1a2b3]a&#91;i&#93; &lt; 2[/code:1a2b3]", "a[i] < 2"),
    ("bbcode", "[mark=red:x7k2p9qa]Hot[/mark:x7k2p9qa] ?a=1&copy=2", "Hot ?a=1&copy=2"),
    ("bbcode", "[list][o][red]One[/red][*]Two[/list][attachment=7]", "One\nTwo"),
    ("bbcode", '[details="My log"][code]a<br/>b[/code][/details]', "My log\na\nb"),
    ("markdown", 'Cut <table align="center"><tr><td>short', "Cut\nshort"),
]


@pytest.mark.parametrize(("markup", "body", "text"), CASES)
def test_markup_named_or_recognised(markup, body, text):
    assert to_text(body, markup) == to_text(body) == text


def test_a_title_is_unescaped_but_keeps_its_brackets():
    title = " Centre a <div> &quot;now&quot;\0 a&copy=1\n"
    assert clean(Question("1", title)).title == 'Centre a <div> "now" a&copy=1'


@pytest.mark.parametrize("piece", ["<div>", "<blockquote>", "[quote]", "> ", "[", "<", "*a ", "&"])
@pytest.mark.parametrize("markup", TO_HTML)
def test_a_megabyte_of_nesting(piece, markup):
    assert clean(Question("1", "", "word " + piece * 2**20, markup)).body.startswith("word")


@given(
    st.lists(st.sampled_from([body[:30] for _, body, _ in CASES]) | st.text(st.characters())),
    st.sampled_from(["auto", "plain", *TO_HTML]),
)
def test_any_input_gives_text_that_a_database_accepts(pieces, markup):
    text = clean(Question("1", "".join(pieces), "".join(pieces), markup))
    assert b"\0" not in "".join(text).encode()


@pytest.mark.parametrize(
    ("text", "bare"),
    [
        (
            Text("[SOLVED] Flat tire (closed)", "Hi all,\nHow?\nThanks in advance!"),
            ("Flat tire", "How?"),
        ),
        (
            Text("Re: Help with hello world", "Hello world fails"),
            ("Help with hello world", "Hello world fails"),
        ),
        (Text("[Solved]"), ("[Solved]", "")),
    ],
)
def test_labels_and_courtesies_go(text, bare):
    assert without_boilerplate(text, set()) == bare


@pytest.mark.parametrize("markup", ["plain", *TO_HTML])
def test_no_control_or_direction_character_is_kept(markup):
    text = "a\x9b\u202e\u2066\x07b" + ("" if markup == "plain" else "&#x202e;&#x2069;")
    assert clean(Question("1", text, text, markup)) == ("ab", "ab")


@pytest.mark.parametrize(
    "text",
    ["[deleted]", "[ Removed by Reddit ]", "[deleted by user]", "(post deleted by author)"],
)
def test_a_placeholder_is_no_text(text):
    assert clean(Question("1", text, text)) == ("", "")
    assert clean(Question("1", f"Why {text}?")).title == f"Why {text}?"


def test_unclosed_tags_are_not_copied_into_every_paragraph(monkeypatch):
    sizes = []

    def parse(source):
        page = LexborHTMLParser(source)
        sizes.append(len(page.css("*")))
        return page

    monkeypatch.setattr("dedup.text.markup.LexborHTMLParser", parse)
    body = "<p>" + "".join(f"<b id={number}>" for number in range(300)) + "<p>x" * 300
    assert to_text(body, "html") == "\n".join("x" * 300)
    assert sizes[0] < 1000
