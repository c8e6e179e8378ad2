import json
import re
import socket
import subprocess
import sys
import threading
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import pytest
from store_fixtures import create_answered_store, record_request_costs

from rlhf.labelling import server
from rlhf.labelling.server import PageOptions, serve
from rlhf.labelling.web import study
from rlhf.labelling.web.app import create_app
from rlhf.labelling.web.service import LabellingService
from rlhf_data import InputError, Query, Store

open_url = build_opener(ProxyHandler({})).open


@pytest.fixture(autouse=True)
def bind_only_loopback(monkeypatch):
    monkeypatch.setattr(server, "WILDCARD_ADDRESS", server.LOOPBACK_ADDRESS)
    monkeypatch.setattr(socket, "getfqdn", lambda: "box.lab.test")


@pytest.fixture
def store(tmp_path):
    store = Store.create(tmp_path / "store", {"kind": "clips"})
    store.ask([Query(("a", "b"))] * 3)
    store.clip_path("a").parent.mkdir()
    store.clip_path("a", ".mp4").write_bytes(b"0123456789")
    return store


@pytest.fixture
def client(store):
    return create_client(store)


def create_client(store, overlap=0.0, **options):
    return create_app(LabellingService(store, overlap), **options).test_client()


def post_request(client, path="/sync", headers=None, **fields):
    store_id = re.search(r'data-store="(\w+)"', client.get("/").text)[1]
    return client.post(path, json={"store": store_id, "rater": "a", **fields}, headers=headers)


def get_tickets(client, **fields):
    return [task["ticket"] for task in post_request(client, **fields).json["tasks"]]


@pytest.mark.parametrize(("item_type", "expected_ids"), [("clips", [3, 2]), ("text", [1, 2])])
def test_sync_leases_clips_newest_first_and_text_oldest_first(tmp_path, item_type, expected_ids):
    store = Store.create(tmp_path, {"kind": item_type})
    store.ask([Query(("a", "b"))] * 3)
    tasks = post_request(create_client(store)).json["tasks"]
    assert [task["query"] for task in tasks] == expected_ids


def test_sync_omits_the_content_of_cached_tasks(client):
    first, second = post_request(client).json["tasks"]
    tasks = post_request(client, cached_tickets=[first["ticket"]]).json["tasks"]
    assert tasks == [{"ticket": first["ticket"]}, second]


def test_finished_job_ends_its_own_page_but_not_a_later_one(store, client):
    ticket, _ = get_tickets(client)
    store.announce("finished", 10)
    assert get_tickets(client, actions=[{"ticket": ticket, "ranks": [1, 2]}]) == []
    assert get_tickets(client, actions=[{"undo": ticket, "lease_ticket": "new"}]) == ["new"]
    reply = post_request(create_client(store)).json
    assert (len(reply["tasks"]), reply["job"], reply["total_count"]) == (2, None, 3)


def test_sync_applies_the_actions_after_a_rejected_one(store, client):
    first, second = get_tickets(client)
    actions = [
        {"ticket": "unknown", "ranks": [1, 2]},
        {"ticket": first, "ranks": [1, 2, 3]},
        {"ticket": first, "ranks": []},
        {"undo": first},
        {"ticket": "new", "replaces": "unknown", "ranks": None},
        {"ticket": second, "ranks": [1, 2]},
    ]
    assert len(post_request(client, actions=actions).json["rejections"]) == 5
    assert [answer.query_id for answer in store.answers()] == [2]


@pytest.mark.parametrize(
    ("fields", "expected_status", "expected_text"),
    [
        ({"rater": " "}, 400, "rater"),
        ({"rater": "x" * 41}, 400, "40 characters"),
        ({"rater": "a\x1b[2J"}, 400, "rater"),
        ({"actions": [{"ticket": "t", "ranks": [0, 1]}]}, 400, "ranks"),
        ({"actions": [{"ticket": "t"}]}, 400, "ranks"),
        ({"actions": [{"ticket": "t", "ranks": None, "note": "x" * 2001}]}, 400, "note"),
        ({"path": "/history", "before": 2**63}, 400, "before"),
        ({"store": "another"}, 409, "Another store"),
    ],
)
def test_invalid_request_gets_its_cause(client, fields, expected_status, expected_text):
    response = post_request(client, **fields)
    assert (response.status_code, response.mimetype) == (expected_status, "text/plain")
    assert expected_text in response.text


def test_page_requires_a_name_while_second_opinions_are_possible(store, client):
    assert "data-requires-name" not in client.get("/").text
    overlap_client = create_client(store, overlap=1)
    assert "data-requires-name" in overlap_client.get("/").text
    get_tickets(overlap_client, actions=[{"ticket": get_tickets(client)[0], "ranks": [1, 2]}])
    assert "data-requires-name" in client.get("/").text


@pytest.mark.parametrize("item_type", ["clips", "text"])
def test_request_cost_does_not_grow_with_the_store(tmp_path, monkeypatch, item_type):
    """The cost is counted in SQLite instructions, which do not depend on the machine's load."""
    monkeypatch.setattr(study, "ANSWER_WINDOW", 20)

    def count_instructions(answer_count):
        store = create_answered_store(tmp_path / str(answer_count), item_type, answer_count)
        client, costs = create_client(store, 0.5), record_request_costs(store, monkeypatch)
        for rater in "ab":
            ticket = get_tickets(client, rater=rater)[0]
            actions = [{"ticket": ticket, "ranks": [1, 2]}, {"undo": ticket}]
            assert not post_request(client, rater=rater, actions=actions).json["rejections"]
            assert post_request(client, "/history", rater=rater).status_code == 200
        assert client.get("/study").status_code == 200
        return sum(map(sum, costs.values()))

    assert count_instructions(500) < 1.1 * count_instructions(50)


def test_study_page_shows_raters_and_notes_but_no_true_reward(store, client):
    rows = [{"labels": n, "accuracy": 0.6, "true_return": -4321.5} for n in (10, 20)]
    metrics_path = store.directory.parent / "metrics.jsonl"
    metrics_path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    action = {"ticket": get_tickets(client)[0], "ranks": [1, 2], "seconds": 3, "note": "<b>odd</b>"}
    post_request(client, actions=[action])
    html = client.get("/study").text
    assert "<td>a</td><td>1</td><td>0</td><td>3.0</td><td>100% of 1</td>" in html
    assert "&lt;b&gt;odd&lt;/b&gt;" in html
    assert html.count("data:image/svg+xml") == 1
    assert "4321" not in html
    assert "true_return" not in html


def test_clip_route_supports_range_requests(client):
    with client.get("/clips/a.mp4", headers={"Range": "bytes=2-4"}) as response:
        assert (response.status_code, response.mimetype) == (206, "video/mp4")
        assert response.data == b"234"


@pytest.mark.parametrize(
    "name", ["b.mp4", "a.npz", "..%2Fstore.sqlite", "...mp4", "a" * 300 + ".mp4"]
)
def test_clip_route_serves_no_other_file(client, name):
    assert client.get(f"/clips/{name}").status_code == 404


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.test:8765"},
        {"Host": "localhost.other.test"},
        {"Host": "192.0.2.7"},
        {"Origin": "http://other.test"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "video"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
)
def test_guards_reject_cross_site_requests_and_unknown_hosts(client, headers):
    assert client.get("/clips/a.mp4", headers=headers).status_code == 403
    assert post_request(client, headers=headers).status_code == 403


def test_guards_allow_cross_site_navigation_but_not_form_posts(client):
    headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    policy = client.get("/", headers=headers).headers["Content-Security-Policy"]
    assert "default-src 'self'" in policy
    assert client.post("/sync", headers=headers, json={}).status_code == 403
    assert client.post("/sync", data="{}", content_type="text/plain").status_code == 415


def test_guards_require_the_secret_on_every_path(store):
    client = create_client(store, secret="sesame", study_key="owner")
    for path in ("/", "/clips/a.mp4", "/static/page.js", "/conversation.css", "/study?key=owner"):
        assert client.get(f"/sesame{path}", buffered=True).status_code == 200
        for wrong_prefix in ("", "/sesam", "/sésame"):
            response = client.get(wrong_prefix + path)
            assert response.status_code == 403
            assert "sesame" not in response.text
    assert client.post("/sync", json={}).status_code == 403
    assert client.get("/sesame/study").status_code == 403
    for host, status in {"192.0.2.7:80": 200, "box.lab.test": 200, "other.test": 403}.items():
        assert client.get("/sesame/", headers={"Host": host}).status_code == status


def test_serve_prints_the_url_and_releases_threads_and_port(store, capsys):
    initial_threads = set(threading.enumerate())
    with serve(store, PageOptions(port=0)) as url, open_url(url) as response:
        assert response.status == 200
        server_threads = set(threading.enumerate()) - initial_threads
    port, output = urlsplit(url).port, capsys.readouterr().out
    assert f"http://127.0.0.1:{port}/" in output
    assert f"ssh -N -L {port}:127.0.0.1:{port}" in output
    for thread in server_threads:
        thread.join(30)
        assert not thread.is_alive()
    socket.create_server(("127.0.0.1", port)).close()


def test_serve_creates_a_new_secret_each_time(store, capsys):
    options = PageOptions(port=0, share=True)
    with serve(store, options) as first, serve(store, options) as second:
        study_url = re.search(r"Rater statistics: (.*)", capsys.readouterr().out)[1]
        with open_url(first) as page_response, open_url(study_url) as study_response:
            assert page_response.status == study_response.status == 200
    assert urlsplit(first).path != urlsplit(second).path


def test_serve_fails_on_a_busy_port_only_if_it_was_requested(store, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        monkeypatch.setattr(server, "DEFAULT_PORT", port)
        with serve(store) as url:
            assert urlsplit(url).port != port
        with pytest.raises(InputError, match=f"port {port}"), serve(store, PageOptions(port)):
            pass


def test_serve_saves_instructions_until_others_replace_them(store):
    for flag_value, expected in ("Speed.", "Speed."), (None, "Speed."), ("", ""):
        reopened_store = Store(store.directory)
        with serve(reopened_store, PageOptions(0, instructions=flag_value)) as url:
            html = open_url(url).read().decode()
        assert ("Speed." in html) == ("Instructions" in html) == bool(expected)
        assert Store(store.directory).subject == {"kind": "clips", "instructions": expected}


@pytest.mark.parametrize(
    "options",
    [
        {"port": 70000},
        {"overlap": 1.5},
        {"overlap": float("nan")},
        {"instructions": "a" * 10_001},
        {"instructions": "caf\udce9"},
    ],
)
def test_page_options_name_the_invalid_value(options):
    with pytest.raises(InputError, match=next(iter(options))):
        PageOptions(**options)


@pytest.mark.slow
def test_label_and_status_commands_import_neither_torch_nor_matplotlib():
    script = """if True:
        import sys, rlhf.cli.label, rlhf.cli.status, rlhf.labelling.web.app
        sys.exit(bool({"torch", "matplotlib"} & set(sys.modules)))
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
