"""Markdown as inert HTML: no raw HTML, no image and no link, and no text lost."""

import re
from collections.abc import Iterable
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

DISABLED_RULES = ("link", "image", "autolink", "reference", "entity", "newline")
"""These stay literal text. Without `newline`, a paragraph keeps its line breaks and indentation."""
AUTO_DIRECTION_TAGS = frozenset({"ul", "ol", "blockquote", "table"})
OPERAND_END = re.compile(r"[A-Za-z0-9)\]]\Z")


def render_markdown(text: str) -> Markup:
    """Return `text` as HTML, or as one plain paragraph if Markdown would drop part of it.

    Markdown drops table cells beyond the header's columns, and blocks that are nested too deeply.
    """
    parser = _create_parser()
    tokens = parser.parse(text)
    if _count_alphanumerics(map(_get_token_text, tokens)) < _count_alphanumerics([text]):
        return Markup("<p>{}</p>").format(text)
    for token in tokens:
        _set_attributes(token)
        _restore_code_delimiters(token.children or [])
    return Markup(parser.renderer.render(tokens, parser.options, {}))


@cache
def _create_parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False})
    return parser.enable(["table", "strikethrough"]).disable(DISABLED_RULES)


def _set_attributes(token: Token) -> None:
    token.hidden = False  # Tight list items get a <p> too, which carries the white-space rule.
    if token.nesting == 1 and token.tag in AUTO_DIRECTION_TAGS:
        token.attrSet("dir", "auto")
    if token.type == "list_item_open" and token.info:  # Keep the author's own numbering.
        token.attrSet("value", token.info)
    if style := token.attrs.pop("style", None):  # The content security policy forbids `style`.
        token.attrSet("data-align", str(style).removeprefix("text-align:"))


def _restore_code_delimiters(tokens: list[Token]) -> None:
    """Turn the emphasis in `2*3*4`, `x**2 + y**2` and `__init__` back into its characters."""
    open_indices = []
    for index, token in enumerate(tokens):
        if token.type in ("em_open", "strong_open"):
            open_indices.append(index)
        elif token.type in ("em_close", "strong_close"):
            start = open_indices.pop()
            follows_operand = start > 0 and OPERAND_END.search(tokens[start - 1].content[-1:])
            is_dunder = token.markup == "__" and tokens[start + 1].content.isidentifier()
            if follows_operand or (is_dunder and index == start + 2):
                for position in start, index:
                    tokens[position] = Token("text", "", 0, content=token.markup)


def _get_token_text(token: Token) -> str:
    """Return the text that `token` displays. Of a fence's info string, that is the language."""
    return token.content + "".join(token.info.split()[:1])


def _count_alphanumerics(texts: Iterable[str]) -> int:
    return sum(sum(map(str.isalnum, text)) for text in texts)
