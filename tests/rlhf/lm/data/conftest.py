import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
from tiny_models import create_tokenizer

from rlhf.lm.data.options import RenderOptions
from rlhf.lm.data.prompt_tokenizer import PromptTokenizer

TRL_TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
MARKUP_TOKEN = re.compile(r"<[|｜]?/?[\w▁｜]+[|｜]?>|\[/?[A-Z_]{4,}\]")  # noqa: RUF001


def pytest_generate_tests(metafunc):
    if "trl_template_name" in metafunc.fixturenames:
        names = sorted(path.stem for path in TRL_TEMPLATES.glob("*.jinja"))
        metafunc.parametrize("trl_template_name", names)


@pytest.fixture(scope="session")
def load_trl_template():
    """Return a byte tokenizer with one of TRL's templates, whose markup has tokens of its own."""

    @cache
    def load(name, max_length=100_000, template_date=None, usage="policy", **variables):
        tokenizer = create_tokenizer(has_chat_template=True)
        tokenizer.chat_template = (TRL_TEMPLATES / f"{name}.jinja").read_text("utf-8")
        tokens = set(MARKUP_TOKEN.findall(tokenizer.chat_template)) - {"<s>", "</s>"}
        tokenizer.add_tokens(sorted(token for token in tokens if "think>" in token))
        tokenizer.add_tokens(sorted(x for x in tokens if "think>" not in x), special_tokens=True)
        options = RenderOptions(
            max_length=max_length, chat_template_kwargs=variables, template_date=template_date
        )
        return PromptTokenizer(tokenizer, options, usage=usage)

    return load
