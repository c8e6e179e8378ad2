from collections import Counter
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlhf.markup.conversation import render_prompt, render_response
from rlhf.markup.markdown import render_markdown
from rlhf_data import Response, ResponseDetails

ALLOWED_TAGS = {"p", "pre", "code", "em", "strong", "s", "blockquote", "hr", "br", "ul", "ol", "li"}
ALLOWED_TAGS |= {"table", "thead", "tbody", "tr", "th", "td", "h1", "h2", "h3", "h4", "h5", "h6"}
FRAGMENTS = [
    *("<script>x</script>", "<img src=x>", "![a](http://b.test/c)", "[a](b)", "<http://a.test>"),
    *("\n[a]: b\n", "<!-- a -->", "\n```\n", '\n```"><b> c\n', "\n|a|b|\n|:-|-:|\n", "|c|d|e|\n"),
    *("\n", "\n\n", "> ", "- ", "# ", "**", "`", "\\", "word", "&lt;", "    ", ">" * 30),
]


class ParsedHtml(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(str(html))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


@settings(max_examples=300)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=10).map("".join))
def test_render_markdown_is_inert_and_keeps_every_letter(text):
    html = ParsedHtml(render_markdown(text))
    assert html.tags <= ALLOWED_TAGS
    assert {name for name, _ in html.attributes} <= {"dir", "data-align", "class"}
    languages = "".join(value for name, value in html.attributes if name == "class")
    assert Counter(filter(str.isalpha, text)) <= Counter(html.text + languages)


@pytest.mark.parametrize(
    ("text", "expected_html"),
    [
        ("def f():\n    return 1", "<p>def f():\n    return 1</p>"),
        ("1. a\n1. b", '<li value="1">\n<p>b</p>'),
        ("|a|\n|-:|\n|1|", '<td data-align="right">1</td>'),
        ("|a|\n|-|\n|1|2|", "<p>|a|\n|-|\n|1|2|</p>"),
        ("[docs](http://a.test)", "<p>[docs](http://a.test)</p>"),
    ],
)
def test_render_markdown_keeps_indentation_numbering_cells_and_urls(text, expected_html):
    assert expected_html in render_markdown(text)


@pytest.mark.parametrize(
    ("message", "expected_text"),
    [
        ({"role": "assistant", "content": None}, "(empty)"),
        ({"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{x}"}]}, "{x}"),
        ({"role": "user", "content": [{"type": "text", "text": "Hello"}]}, "Hello"),
        ({"role": "tool", "name": "f", "content": {"celsius": 21}}, '"celsius": 21'),
    ],
)
def test_render_prompt_accepts_unnormalized_messages(message, expected_text):
    assert expected_text in ParsedHtml(render_prompt([message])).text


def test_render_response_escapes_every_detail():
    call = {"type": "function", "function": {"name": "<b>", "arguments": {"<b>": "<b>"}}}
    html = ParsedHtml(render_response(Response("<b>", ResponseDetails("<b>", (call,), False))))
    assert "b" not in html.tags
    assert html.text.count("<b>") == 7
    assert "Unfinished" in html.text


@pytest.mark.parametrize("text", ["2*3*4 = 24", "x**2 + y**2", "(a+b)*c*d", "call __init__ once"])
def test_render_markdown_keeps_the_delimiters_of_code(text):
    assert render_markdown(text).strip() == f"<p>{text}</p>"


def test_render_markdown_still_renders_emphasis():
    assert render_markdown("a **b *c*** __d e__ 这**是**").strip() == (
        "<p>a <strong>b <em>c</em></strong> <strong>d e</strong> 这<strong>是</strong></p>"
    )
