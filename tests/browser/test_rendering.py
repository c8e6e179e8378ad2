"""How conversations are displayed, on the page and in the report."""

import pytest
from run_fixtures import write_json_lines, write_run

from rlhf.runs.report.writer import write_report
from rlhf_data import Query, Response, ResponseDetails, Store

ARABIC = "هذه دالة للدمج."
CODE = "def merge(a, b):"
MARKUP = "<script>document.title = 'ran'</script><img src=x><b>{{ 1 + 1 }}</b> ![a](x) [b](x)"
PHONE_VIEWPORT = {"width": 390, "height": 780}
GET_DIRECTIONS = """text => {
    const directions = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
        const node = walker.currentNode, start = node.data.indexOf(text);
        if (start < 0 || !node.parentElement.checkVisibility()) continue;
        const [previous, last] = [2, 1].map(distance => {
            const range = new Range();
            range.setStart(node, start + text.length - distance);
            range.setEnd(node, start + text.length - distance + 1);
            return range.getBoundingClientRect().left;
        });
        directions.push(last > previous ? "ltr" : "rtl");
    }
    return directions;
}"""
"""For each visible occurrence of `text`, the side on which its final punctuation is drawn."""
MIXED_TEXTS = (f"{ARABIC}\n{CODE}", f"{CODE}\n{ARABIC}", f"{ARABIC}\n```\n{CODE}\n```")


def assert_directions(page):
    assert page.evaluate(GET_DIRECTIONS, CODE) == ["ltr"] * 3
    assert page.evaluate(GET_DIRECTIONS, ARABIC) == ["rtl"] * 3


def test_page_sets_direction_by_line(text_store, serve_store, open_rater, page):
    text_store.ask([Query(MIXED_TEXTS[:2], MIXED_TEXTS[2])])
    with serve_store(text_store) as url:
        rater = open_rater(url)
        rater.wait_for_state("ready")
        assert_directions(page)
        rater.press_keys("t")
        assert_directions(page)


def test_report_sets_direction_by_line(tmp_path, page):
    run = write_run(tmp_path / "run", "PPOConfig")
    rows = [{"episodes": n, "prompt": MIXED_TEXTS[2], "response": MIXED_TEXTS[n]} for n in (0, 1)]
    write_json_lines(run / "samples.jsonl", rows)
    write_report([run], tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    assert_directions(page)


def test_code_and_tables_are_readable_on_a_phone(text_store, serve_store, open_rater, page):
    response = "```\niiii\n```\n```\nWWWW\n```\n| a | b |\n|---|--:|\n| **1** | 2 |"
    text_store.ask([Query((response, response), "Compare.")])
    page.set_viewport_size(PHONE_VIEWPORT)
    with serve_store(text_store) as url:
        open_rater(url).wait_for_state("ready")
        widths = page.eval_on_selector_all("pre code", "all => all.map(code => code.offsetWidth)")
        assert max(widths) - min(widths) <= 1
        assert page.locator("td").all_inner_texts() == ["1", "2"] * 2
        first, second = (item.bounding_box() for item in page.locator(".item").all())
        assert first["width"] > 350
        assert second["y"] >= first["y"] + first["height"]
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT["width"]
        assert page.inner_text("#left").strip() == "First is better"
        page.click("#raw")
        assert page.inner_text(".response").strip() == response


def test_page_shows_the_whole_conversation_model(text_store, serve_store, open_rater, page):
    call = {"type": "function", "function": {"name": "get_weather", "arguments": {"city": "Oslo"}}}
    prompt = [
        {"role": "system", "content": "Be brief.", "tools": [{"name": "get_weather"}]},
        {"role": "user", "content": "Is it cold?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "name": "get_weather", "content": "-3 *C*"},
    ]
    responses = [
        Response("Yes, it", ResponseDetails("Below zero.", finished=False)),
        Response("", ResponseDetails(tool_calls=(call,))),
    ]
    text_store.ask([Query.from_responses(prompt, responses), Query(("a", "b"))])
    with serve_store(text_store) as url:
        rater = open_rater(url)
        rater.wait_for_state("ready")
        roles = page.locator(".prompt .role").all_text_contents()
        assert roles == ["system", "user", "assistant", "Tool result: get_weather"]
        text = page.inner_text("main")
        for expected_text in ("Available tools (1)", "Be brief.", "-3 *C*", "Unfinished"):
            assert expected_text in text
        assert (text.count('"city": "Oslo"'), "Below zero." in text) == (2, False)
        page.click(".reasoning summary")
        assert "Below zero." in page.inner_text("main")
        rater.press_keys("l")
        assert rater.get_query_id() == 2


@pytest.mark.parametrize("path", ["", "study"])
def test_stored_text_is_inert_and_nothing_external_is_fetched(tmp_path, serve_store, page, path):
    store = Store.create(tmp_path, {"kind": "text", "question": MARKUP, "instructions": MARKUP})
    store.ask([Query((MARKUP, MARKUP), [{"role": MARKUP, "content": MARKUP}])])
    store.add([Query(("a", "b"))], MARKUP)
    store.announce("paused", note=MARKUP)
    request_urls = []
    page.on("request", lambda request: request_urls.append(request.url))
    with serve_store(store) as url:
        page.goto(f"{url}{path}?rater=<b>name</b>")
        page.wait_for_selector("td" if path else "body[data-state=ready]")
        assert page.text_content("body").count(MARKUP) == (3 if path else 10)
        assert page.locator("body :is(script, img, b, a)").count() == 0
        assert page.title() == ("Study" if path else "Labelling")
    assert all(request_url.startswith(url) for request_url in request_urls)
