"""A transformers model as the judge."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date

import torch
from torch import Tensor

from rlhf.judging.features import convert_to_logits, select_feature_layers
from rlhf.judging.interface import DEFAULT_PAIRS_PER_BATCH, JudgeLogits, JudgePrompt
from rlhf.lm.data.options import RenderOptions
from rlhf.lm.judge.backend import Backend, EncodedAnswer
from rlhf.lm.judge.causal_backend import CausalLMBackend
from rlhf.lm.judge.seq2seq_backend import Seq2SeqBackend
from rlhf.lm.modeling.hub import load_config
from rlhf.runtime.devices import get_default_device
from rlhf_data import InputError

GPU_PAIRS_PER_BATCH = 256


class LocalJudge:
    """A causal or encoder-decoder model in this process.

    Args:
        name: A hub name or a directory.
        max_length: The token limit of a prompt. The model's own limit applies if it is lower.
        exact: Whether to run the whole model in float32, even where bfloat16 is available.
        template_date: The date that the chat template prints. None selects today.
    """

    def __init__(
        self,
        name: str,
        max_length: int = 2048,
        exact: bool = False,
        template_date: date | None = None,
    ) -> None:
        options = RenderOptions(max_length=max_length, template_date=template_date)
        self.name = name
        is_cuda = get_default_device().type == "cuda"
        self.pairs_per_batch = GPU_PAIRS_PER_BATCH if is_cuda else DEFAULT_PAIRS_PER_BATCH
        self.backend: Backend = (
            Seq2SeqBackend(name, max_length, exact)
            if load_config(name).is_encoder_decoder
            else CausalLMBackend(name, options, exact)
        )
        self.feature_layers = select_feature_layers(self.backend.layer_count)

    def score_labels(self, prompts: Sequence[JudgePrompt]) -> list[JudgeLogits]:
        log_probs, _ = self._run_model([self._encode_answers(p, p.labels) for p in prompts])
        return [convert_to_logits(row) for row in log_probs]

    def generate_rationales(self, prompts: Sequence[JudgePrompt], max_new_tokens: int) -> list[str]:
        prompt_ids = [self._encode_prompt(prompt) for prompt in prompts]
        return [
            self.backend.tokenizer.decode(ids, skip_special_tokens=True).strip()
            for ids in self.backend.generate_greedily(prompt_ids, max_new_tokens)
        ]

    def count_remaining_tokens(self, prompt: JudgePrompt) -> int:
        return self.backend.max_length - len(self._encode_prompt(prompt))

    def compute_log_probs(self, prompts: Sequence[JudgePrompt], answers: Sequence[str]) -> Tensor:
        """Return the log-probability that the reply to each of `prompts` starts with each answer.

        The shape is `[len(prompts), len(answers)]`.
        """
        log_probs, _ = self._run_model([self._encode_answers(p, answers) for p in prompts])
        return torch.stack(log_probs)

    def compute_features(self, prompts: Sequence[JudgePrompt]) -> list[dict[str, Tensor]]:
        """Return two tensors for each of `prompts`, from the pass that scores its labels.

        `log_probs` [2] are the labels', and `hidden_states` [len(feature_layers), D] are those of
        the token that precedes the label.
        """
        encoded = [self._encode_answers(prompt, prompt.labels) for prompt in prompts]
        return [
            {"log_probs": log_probs, "hidden_states": states}
            for log_probs, states in zip(
                *self._run_model(encoded, self.feature_layers), strict=True
            )
        ]

    def _run_model(
        self, encoded: Sequence[Sequence[EncodedAnswer]], layers: Sequence[int] = ()
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return each prompt's answer log-probabilities [A] and hidden states [len(layers), D].

        Answers may have several tokens. Each distinct answer prefix of a prompt is run once.
        """
        sequences: list[EncodedAnswer] = []
        prompt_indices: list[int] = []
        targets: list[list[tuple[int, int]]] = []  # The (answer index, token id) pairs to read.
        for prompt_index, answers in enumerate(encoded):
            by_prefix: dict[tuple[int, ...], list[tuple[int, int]]] = defaultdict(list)
            for answer_index, (_, answer_ids) in enumerate(answers):
                for length, token_id in enumerate(answer_ids):
                    by_prefix[tuple(answer_ids[:length])].append((answer_index, token_id))
            sequences += (EncodedAnswer(answers[0].prompt_ids, list(ids)) for ids in by_prefix)
            prompt_indices += [prompt_index] * len(by_prefix)
            targets += by_prefix.values()
        log_probs = [[0.0] * len(answers) for answers in encoded]
        hidden_states = {}
        for indices, logits, states in self.backend.iter_outputs(sequences, layers):
            reads = [(row, *target) for row, i in enumerate(indices) for target in targets[i]]
            rows, answer_indices, token_ids = map(list, zip(*reads, strict=True))
            values = logits.log_softmax(-1)[rows, token_ids].tolist()
            for row, answer_index, value in zip(rows, answer_indices, values, strict=True):
                log_probs[prompt_indices[indices[row]]][answer_index] += value
            for index, state in zip(indices, states.cpu(), strict=True):
                if not sequences[index].answer_ids:
                    hidden_states[prompt_indices[index]] = state.clone()
        return (
            [torch.tensor(values, dtype=torch.float64) for values in log_probs],
            [hidden_states[index] for index in range(len(encoded))],
        )

    def _encode_prompt(self, prompt: JudgePrompt) -> list[int]:
        return self.backend.encode_answers(prompt, [""])[0].prompt_ids

    def _encode_answers(self, prompt: JudgePrompt, answers: Sequence[str]) -> list[EncodedAnswer]:
        encoded = self.backend.encode_answers(prompt, answers)
        if len({tuple(ids) for _, ids in encoded if ids}) < len(answers):
            raise InputError(
                f"the tokenizer of {self.name} does not distinguish the labels {', '.join(answers)}"
            )
        return encoded
