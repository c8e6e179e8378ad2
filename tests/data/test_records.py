from rlhf_data.records import format_prompt


def test_format_prompt_shows_tools_calls_and_results():
    call = {"type": "function", "function": {"name": "tides", "arguments": {"port": "Köln"}}}
    prompt = [
        {"role": "user", "content": "When?", "tools": [{"function": {"name": "tides"}}]},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "name": "tides", "content": "06:10"},
    ]
    assert format_prompt(prompt).splitlines() == [
        'Available tool: {"name": "tides"}',
        "User: When?",
        'Assistant: Tool call: {"name": "tides", "arguments": {"port": "Köln"}}',
        "Tool result (tides): 06:10",
    ]


def test_format_prompt_omits_the_role_of_a_single_message():
    assert format_prompt([{"role": "user", "content": "When?"}]) == "When?"
