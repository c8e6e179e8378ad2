import base64
import math
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from mock_server import create_completion
from tiny_models import SIZES, create_tokenizer

from rlhf_control.judge.images import decode_png
from rlhf_control.video import write_video
from rlhf_data import Store

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for part in messages[0].content %}"
    "{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}{{ eos_token }}a:"
)
VISION_SIZES = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 128,
    "patch_size": 16,
}


def save_vision_model(directory: Path, architecture: str) -> str:
    tokenizer = create_tokenizer(has_chat_template=True)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    options = {"tokenizer": tokenizer, "chat_template": CHAT_TEMPLATE}
    config = {
        "text_config": SIZES | {"model_type": "llama", "vocab_size": 300, "pad_token_id": None},
        "vision_config": dict(VISION_SIZES),
        "image_token_id": tokenizer.convert_tokens_to_ids("<image>"),
    }
    if architecture == "idefics3":
        image_processor = transformers.Idefics3ImageProcessorPil()
        processor = transformers.Idefics3Processor(image_processor, **options)
        config = transformers.Idefics3Config(**config, scale_factor=2, pad_token_id=None)
    else:
        image_processor = transformers.CLIPImageProcessorPil(size=128, crop_size=128)
        processor = transformers.LlavaProcessor(image_processor, patch_size=16, **options)
        config = transformers.LlavaConfig(**config, vision_feature_select_strategy="full")
        processor.num_additional_image_tokens = 1
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(directory)
    processor.save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="session")
def vision_model_path(tmp_path_factory):
    """A tiny random model with SmolVLM's architecture."""
    return save_vision_model(tmp_path_factory.mktemp("idefics3"), "idefics3")


@pytest.fixture
def llava_model_path(tmp_path):
    return save_vision_model(tmp_path, "llava")


@pytest.fixture(scope="session")
def gray_clips(tmp_path_factory):
    """A store, and the ids of its 24 clips, whose videos are uniformly gray and ever brighter."""
    store, clip_ids = Store.create(tmp_path_factory.mktemp("clips"), {"kind": "clips"}), []
    for level in range(10, 250, 10):
        clip_ids.append(store.save_clip({"frames": np.array([level])}))
        frame = np.full((16, 16, 3), level, np.uint8)
        write_video(store.clip_path(clip_ids[-1], ".mp4"), [frame], 10)
    return store, clip_ids


@pytest.fixture
def serve_image_scores(judge_server):
    """Make the server a judge with the logit `score(pixels)`, and a bias for the first image."""

    def start_serving(score, position_bias=1.0):
        def respond(request):
            parts = request["messages"][0]["content"]
            urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
            files = [base64.b64decode(url.removeprefix("data:image/png;base64,")) for url in urls]
            scores = [score(np.asarray(decode_png(file), float)) for file in files]
            if len(scores) == 2:
                labels, margin = ("1", "2"), scores[0] - scores[1] + position_bias
            else:
                labels, margin = ("Yes", "No"), scores[0]
            log_probs = [-math.log1p(math.exp(x)) for x in (-margin, margin)]
            return create_completion(list(zip(labels, log_probs, strict=True)))

        judge_server.respond = respond
        return judge_server

    return start_serving
