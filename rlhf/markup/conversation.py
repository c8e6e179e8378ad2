"""Prompts and responses as HTML. `conversation.css` styles the result."""

import json
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from rlhf.markup.markdown import render_markdown
from rlhf_data.records import Prompt, Response, get_tools


def render_prompt(prompt: Prompt) -> Markup:
    """Return the HTML of `prompt`: its tools, then each message with its role and details."""
    if not prompt:
        return Markup()
    messages = [{"role": "prompt", "content": prompt}] if isinstance(prompt, str) else prompt
    return Markup(_load_macros().render_messages(messages, get_tools(prompt)))


def render_response(response: Response) -> Markup:
    """Return the HTML of `response`: reasoning, reply, tool calls and a mark if unfinished."""
    return Markup(_load_macros().render_body(response.to_message(), response.details.finished))


def read_stylesheet() -> str:
    return files("rlhf.markup").joinpath("conversation.css").read_text("utf-8")


def create_environment(package: str, directory: str = ".") -> Environment:
    """Return a Jinja environment that escapes values, for the templates in `package/directory`."""
    loader = PackageLoader(package, directory)
    return Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)


@cache
def _load_macros() -> Any:
    environment = create_environment("rlhf.markup")
    environment.filters.update(render_markdown=render_markdown, format_value=_format_value)
    return environment.get_template("conversation.html").module


def _format_value(value: Any) -> str:
    """Return a string unchanged, None as "", and any other JSON value as indented JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, indent=2, ensure_ascii=False)
