"""A transformers vision-language model as the judge.

It runs in float32, because a small judge's logits for the two orders can differ by less than
bfloat16's resolution.
"""

import os
from collections.abc import Sequence
from itertools import batched, groupby, takewhile

import torch
from torch import Tensor

from rlhf.judging.features import Features, convert_to_logits, select_feature_layers
from rlhf.judging.interface import JudgeLogits, JudgePrompt
from rlhf.runs.fingerprints import hash_value
from rlhf.runtime.load_errors import handle_load_errors
from rlhf_control.judge import idefics3
from rlhf_control.judge.images import decode_png
from rlhf_data import InputError

BATCH_SIZE, FINGERPRINT_VALUE_COUNT = 8, 64
MEAN_DEPTHS = (0, 1 / 8, 1 / 2, 1)
"""A head may also read the mean over the prompt's tokens at these fractions of the model's depth.
A small model's last token retains little of where objects are in the image."""

type Embeddings = dict[bytes, Tensor]
"""The image tokens [count, D] of each PNG file. If it is empty, the model encodes the images."""


class LocalVisionJudge:
    """An image-text-to-text model in this process.

    A model with the Idefics3 architecture, such as SmolVLM, reads each image whole, at `image_size`
    or its own size if that is smaller, and encodes it once. Others use their processor's settings.

    Args:
        name: A hub name or a directory.
        image_size: The side of the prompts' images, in pixels.
        device: Where the model runs.
    """

    pairs_per_batch = BATCH_SIZE // 2

    def __init__(self, name: str, image_size: int, device: torch.device) -> None:
        # Otherwise transformers asks a web service to convert a model with only pickled weights.
        os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
        with handle_load_errors(name):
            from transformers import AutoModelForImageTextToText, AutoProcessor

            self.model = AutoModelForImageTextToText.from_pretrained(
                name, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
            ).to(device)
            self.processor = AutoProcessor.from_pretrained(name, trust_remote_code=False)
        if not self.processor.chat_template:
            raise InputError(f"the judge {name} has no chat template: use an instruction-tuned one")
        self.name, config = name, self.model.config
        layer_count = config.get_text_config().num_hidden_layers
        self._last_token_depths = select_feature_layers(layer_count)
        self._mean_depths = sorted({round(depth * layer_count) for depth in MEAN_DEPTHS})
        self.feature_layers = [f"last {depth}" for depth in self._last_token_depths]
        self.feature_layers += [f"mean {depth}" for depth in self._mean_depths]
        self._is_idefics3 = config.model_type == "idefics3"
        if self._is_idefics3:
            idefics3.set_image_size(self.processor, config, image_size)

    def score_labels(self, prompts: Sequence[JudgePrompt]) -> list[JudgeLogits]:
        return [convert_to_logits(f["log_probs"]) for f in self.compute_features(prompts)]

    @torch.no_grad()
    def compute_features(self, prompts: Sequence[JudgePrompt]) -> list[Features]:
        """Return the labels' log-probabilities and the hidden states of each of `prompts`."""
        embeddings: Embeddings = {}
        if self._is_idefics3:
            images = dict.fromkeys(image for prompt in prompts for image in prompt.images)
            for files in batched(images, BATCH_SIZE, strict=False):
                tokens = idefics3.embed_images(self.model, self.processor, files)
                embeddings.update(zip(files, tokens, strict=True))
        return [
            features
            for _, group in groupby(prompts, lambda p: (p.text, p.labels, len(p.images)))
            for batch in batched(group, BATCH_SIZE, strict=False)
            for features in self._run_model(batch, embeddings)
        ]

    def compute_fingerprint(self) -> str:
        """Return a hash of the chat template and of the first values of every weight tensor."""
        weights = [p.flatten()[:FINGERPRINT_VALUE_COUNT].tolist() for p in self.model.parameters()]
        return hash_value([self.processor.chat_template, *weights])

    def check_text(self, text: str) -> None:
        """Raise `InputError` if the model would read a part of `text` as a special token."""
        for token in self.processor.tokenizer.added_tokens_decoder.values():
            if token.special and token.content in text:
                raise InputError(f"--question contains {token}, a special token of {self.name}")

    def _run_model(self, prompts: Sequence[JudgePrompt], embeddings: Embeddings) -> list[Features]:
        """Run `prompts`, which differ only in their images, and so need no padding."""
        text, labels = self._render_prompt(prompts[0]), prompts[0].labels
        label_ids, label_length = self._encode_labels(text, labels)
        bos_token = self.processor.tokenizer.bos_token
        inputs = self.processor(
            text=[f"{text} {labels[0]}"] * len(prompts),
            images=[list(map(decode_png, prompt.images)) for prompt in prompts],
            add_special_tokens=not (bos_token and text.startswith(bos_token)),
            return_tensors="pt",
        ).to(self.model.device)
        if embeddings:
            images = [image for prompt in prompts for image in prompt.images]
            inputs = idefics3.build_inputs(inputs.input_ids, [embeddings[i] for i in images])
        outputs = self.model(
            **inputs, logits_to_keep=label_length + 1, output_hidden_states=True, use_cache=False
        )
        layers = [states[:, :-label_length] for states in outputs.hidden_states]
        states = [layers[depth][:, -1] for depth in self._last_token_depths]
        states += [layers[depth].mean(1) for depth in self._mean_depths]
        log_probs = outputs.logits[:, -label_length - 1].log_softmax(-1)[:, label_ids]
        return [
            {"log_probs": row.double(), "hidden_states": row_states.clone()}
            for row, row_states in zip(log_probs.cpu(), torch.stack(states, 1).cpu(), strict=True)
        ]

    def _render_prompt(self, prompt: JudgePrompt) -> str:
        content = [
            {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
            for part in prompt.list_content(prompt.body)
        ]
        messages = [{"role": "user", "content": content}]
        text = self.processor.apply_chat_template(messages, add_generation_prompt=True)
        return text + prompt.ending if text[-1].isspace() else f"{text} {prompt.ending}"

    def _encode_labels(self, text: str, labels: tuple[str, str]) -> tuple[list[int], int]:
        """Find the first position at which the tokens of `labels` differ after `text`.

        Returns:
            Each label's token there, and the first label's token count from there to its end.
        """
        first, second = self.processor.tokenizer(
            [f"{text} {label}" for label in labels], add_special_tokens=False
        ).input_ids
        pairs = zip(first, second, strict=False)
        index = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        if index == min(len(first), len(second)):
            raise InputError(f"the tokenizer of {self.name} does not distinguish {labels}")
        return [first[index], second[index]], len(first) - index
