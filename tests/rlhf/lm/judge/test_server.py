"""`ServerJudge` against a mock server on the loopback interface."""

import math
from dataclasses import replace

import pytest
from mock_server import create_completion, create_error

from rlhf.judging.interface import JudgePrompt
from rlhf.judging.server import PROBE_PROMPT, ServerJudge, parse_top_logprobs
from rlhf.judging.server_client import MAX_RETRIES
from rlhf.lm.judge.config import LabelConfig
from rlhf.lm.judge.labelling import label_data
from rlhf.lm.judge.pointwise import label_pointwise
from rlhf_data import InputError, Query

PROMPT = JudgePrompt("Which of these many words is the better one?", "It is")
THINKING_TOKENS = [("<think>", 0.0), ("1", -19.0), ("2", -21.0)]


def is_probe(request):
    return PROBE_PROMPT.body in request["messages"][0]["content"]


@pytest.fixture
def server(judge_server):
    return judge_server


def test_server_judge_requests_one_token_without_prefill(server):
    judge = ServerJudge(server.url, "judge")
    assert judge.score_labels([PROMPT])[0].logits == pytest.approx((-2, -0.2))
    probe, request = server.requests
    assert is_probe(probe) and request["path"] == "/v1/chat/completions"
    assert [message["role"] for message in request["messages"]] == ["user"]
    assert (request["max_tokens"], request["top_logprobs"], request["temperature"]) == (1, 20, 0)
    assert request["chat_template_kwargs"] == {"enable_thinking": False}
    assert judge.generate_rationales([PROMPT], 9) == ["Because."]


def test_server_judge_sends_no_openai_environment_variable(server, monkeypatch):
    for name in "API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID":
        monkeypatch.setenv(f"OPENAI_{name}", "foreign")
    headers = ["X-Gateway: foreign", "authorization: Bearer foreign", "user-agent: foreign"]
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "\n".join(headers))
    monkeypatch.setenv("RLHF_JUDGE_KEY", "test-key")
    ServerJudge(server.url, "judge")
    assert "foreign" not in str(server.requests) and "Bearer test-key" in str(server.requests)


def test_server_judge_redacts_the_key_from_the_servers_reason(server, monkeypatch):
    monkeypatch.setenv("RLHF_JUDGE_KEY", "test-key")
    server.respond = lambda _: create_error(401, "Incorrect key: test-key")
    with pytest.raises(InputError, match=r"status 401: Incorrect key: \[key\]$"):
        ServerJudge(server.url, "judge")


def test_server_judge_reads_yes_and_no_in_pointwise_mode(server, instructions):
    judge = ServerJudge(server.url, "judge")
    server.respond = lambda _: create_completion([("yes", -0.5), (" No", -1.5)])
    (result,) = label_pointwise(judge, [Query(("a", "b"), "p")], instructions)
    assert [rating["score"] for rating in result.audit["ratings"]] == pytest.approx([1, 1])


def test_parse_top_logprobs_sums_spellings_and_bounds_an_absent_label():
    spellings = [("1", math.log(0.3)), (" 1", math.log(0.2)), ("2", math.log(0.1))]
    assert parse_top_logprobs(spellings).label_mass == pytest.approx(0.6)
    absent = parse_top_logprobs([("1", -0.1), ("The", -5.0), ("2", -9999.0)])
    assert absent.logits == pytest.approx((-0.1, -5))
    first, second = parse_top_logprobs([("2", 0.0)]).logits
    assert -40 < first < -20 and second == 0


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (create_completion(top_logprobs=()), "no log-probabilities"),
        (create_completion([("<think>", 0.0), ("1", -9999.0)]), "neither"),
        (create_completion(THINKING_TOKENS), "neither"),
        (create_error(400, "The prompt is\ntoo long."), "status 400: The prompt is too long."),
        (create_error(500, "Bad input."), "status 500: Bad input."),
        ((200, {"error": "busy"}), "not a chat completion: busy"),
        ((200, {"choices": [None]}), "not a chat completion"),
        ((200, ""), "not a chat completion: empty body"),
    ],
)
def test_server_judge_skips_a_failing_prompt_and_rejects_a_failing_probe(server, response, reason):
    server.respond = lambda request: create_completion() if is_probe(request) else response
    assert reason in ServerJudge(server.url, "judge").score_labels([PROMPT])[0].reason
    server.respond = lambda _: response
    with pytest.raises(InputError, match=reason):
        ServerJudge(server.url, "judge")


def test_server_judge_skips_a_prompt_that_the_server_truncated(server):
    server.respond = lambda _: create_completion(prompt_tokens=4)
    assert "truncated" in ServerJudge(server.url, "judge").score_labels([PROMPT])[0].reason


def test_server_judge_drops_only_the_rejected_thinking_option(server):
    def respond(request):
        if "reasoning_effort" in request:
            return create_error(400, "Invalid request.")
        is_thinking = "chat_template_kwargs" not in request
        return create_completion(THINKING_TOKENS) if is_thinking else create_completion()

    server.respond = respond
    (output,) = ServerJudge(server.url, "judge").score_labels([PROMPT])
    assert output.label_mass == pytest.approx(0.954, abs=1e-3)


def test_server_judge_adapts_to_a_reasoning_models_parameters(server):
    def respond(request):
        needs_no_reasoning = {"logprobs", "temperature"} & set(request)
        if {"max_tokens", "chat_template_kwargs"} & set(request) or (
            needs_no_reasoning and request.get("reasoning_effort") != "none"
        ):
            return create_error(400, "Unsupported parameter.")
        return create_completion()

    server.respond = respond
    judge = ServerJudge(server.url, "judge")
    assert judge.score_labels([PROMPT])[0].logits == pytest.approx((-2, -0.2))
    assert judge.generate_rationales([PROMPT], 9) == ["Because."]
    assert server.requests[-1]["max_completion_tokens"] == 9


@pytest.mark.parametrize("limit", [10, 5])
def test_server_judge_lowers_top_logprobs_to_the_servers_limit(server, limit):
    server.respond = lambda request: (
        (400, {}) if request.get("top_logprobs", 0) > limit else create_completion()
    )
    assert ServerJudge(server.url, "judge").score_labels([PROMPT])[0].label_mass > 0.9
    assert server.requests[-1]["top_logprobs"] == limit


def test_server_judge_retries_a_transient_error(server):
    judge, responses = ServerJudge(server.url, "judge"), iter([(503, {})] * MAX_RETRIES)
    server.respond = lambda _: next(responses, create_completion())
    assert judge.score_labels([PROMPT])[0].label_mass > 0.9


def test_server_judge_stops_when_the_connection_fails(server, monkeypatch):
    monkeypatch.setattr("rlhf.judging.server_client.MAX_RETRIES", 0)
    judge = ServerJudge(server.url, "judge")
    server.respond = lambda _: None
    with pytest.raises(InputError, match="no response from the server"):
        judge.score_labels([PROMPT])


@pytest.mark.slow
@pytest.mark.parametrize("outage", [(500, {}), (503, {}), (404, {}), (200, "")])
def test_label_data_stops_at_an_outage_and_resumes_without_skips(
    server, outage, create_pairs, write_source, tmp_path
):
    server.respond = lambda _: outage if len(server.requests) > 36 else create_completion()
    data = write_source(create_pairs(range(20)))
    config = LabelConfig(data=data, out=tmp_path / "run", url=server.url, model="judge")
    with pytest.raises(InputError, match="the server at"):
        label_data(config)
    server.requests, server.respond = [], lambda _: create_completion()
    summary = label_data(replace(config, resume=True))
    assert (summary["labelled"], summary["skipped"]) == (20, 0)
    assert len(server.requests) == 1 + 2 * 4  # The probe, and the queries after the first batch.


@pytest.mark.parametrize("url", ["http://me:secret@localhost/v1", "http://localhost/v1?key=secret"])
def test_label_config_rejects_a_secret_in_the_url_without_printing_it(url, tmp_path):
    with pytest.raises(InputError, match="RLHF_JUDGE_KEY") as error:
        LabelConfig(data="x", out=tmp_path, url=url)
    assert "secret" not in str(error.value)
