"""Cheaper images for the Idefics3 architecture, which SmolVLM has."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from rlhf_control.judge.images import decode_png


def set_image_size(processor: Any, config: Any, image_size: int) -> None:
    """Make `processor` pass each image whole, at `image_size` or the smaller size in `config`.

    By default, SmolVLM's enlarges an image and splits it into 17, each of which is encoded.
    """
    token_side = config.vision_config.patch_size * config.scale_factor
    tokens_per_side = min(image_size, config.vision_config.image_size) // token_side
    processor.image_seq_len = tokens_per_side**2
    image_processor = processor.image_processor
    image_processor.do_resize = image_processor.do_image_splitting = False
    image_processor.max_image_size = {"longest_edge": tokens_per_side * token_side}


def embed_images(model: Any, processor: Any, files: Sequence[bytes]) -> list[Tensor]:
    """Return the image tokens [count, D] that `model` and `processor` give each of PNG `files`."""
    inputs = processor.image_processor([[decode_png(file)] for file in files], return_tensors="pt")
    return model.get_image_features(**inputs.to(model.device)).pooler_output


def build_inputs(input_ids: Tensor, embeddings: Any) -> dict[str, Any]:
    """Return the model's inputs for `input_ids` [B, T], given the `embeddings` of their images."""
    from transformers.modeling_outputs import BaseModelOutputWithPooling

    image_outputs = BaseModelOutputWithPooling(pooler_output=embeddings)
    return {"input_ids": input_ids, "mm_encoder_outputs": {"image": image_outputs}}
