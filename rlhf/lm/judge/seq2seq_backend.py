"""Running an encoder-decoder model as a judge."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSeq2SeqLM, GenerationConfig

from rlhf.judging.interface import JudgePrompt
from rlhf.lm.judge.backend import (
    EncodedAnswer,
    NextTokenOutputs,
    select_hidden_states,
    use_inference_precision,
)
from rlhf.lm.modeling import loading
from rlhf.lm.modeling.hub import load_tokenizer
from rlhf.lm.packing.microbatches import get_inference_token_budget


class Seq2SeqBackend:
    """Encodes each prompt separately: a bidirectional encoder cannot share a prefix."""

    def __init__(self, name: str, max_length: int, exact: bool) -> None:
        """Load the model `name`, in float32 if `exact`. Its position limit caps `max_length`."""
        self.model = loading.load_model(AutoModelForSeq2SeqLM, name, frozen=not exact)
        self.tokenizer, self.exact = load_tokenizer(name), exact
        model_limit = getattr(self.model.config, "max_position_embeddings", max_length)
        self.max_length = min(max_length, model_limit)
        decoder = self.model.config.get_text_config(decoder=True)
        self.layer_count: int = getattr(decoder, "num_decoder_layers", decoder.num_hidden_layers)
        self.start_token_id = self.model.generation_config.decoder_start_token_id

    def encode_answers(self, prompt: JudgePrompt, answers: Sequence[str]) -> list[EncodedAnswer]:
        prompt_ids = self.tokenizer(prompt.text, verbose=False)["input_ids"]
        answer_ids = self.tokenizer(list(answers), add_special_tokens=False)["input_ids"]
        return [EncodedAnswer(prompt_ids, ids) for ids in answer_ids]

    def iter_outputs(
        self, sequences: Sequence[EncodedAnswer], layers: Sequence[int]
    ) -> Iterator[NextTokenOutputs]:
        for indices, inputs in self._iter_batches([ids for ids, _ in sequences]):
            answers = [sequences[index].answer_ids for index in indices]
            with use_inference_precision(self.model, self.exact):
                output = self.model(
                    **inputs,
                    decoder_input_ids=self._pad_rows([[self.start_token_id, *a] for a in answers]),
                    output_hidden_states=bool(layers),
                    use_cache=False,
                )
            rows, positions = list(range(len(indices))), [len(ids) for ids in answers]
            states = select_hidden_states(output.decoder_hidden_states, layers, rows, positions)
            yield NextTokenOutputs(indices, output.logits[rows, positions], states)

    def generate_greedily(
        self, prompt_ids: Sequence[list[int]], max_new_tokens: int
    ) -> list[list[int]]:
        config = GenerationConfig(do_sample=False, num_beams=1, max_new_tokens=max_new_tokens)
        outputs: dict[int, list[int]] = {}
        for indices, inputs in self._iter_batches(prompt_ids):
            with use_inference_precision(self.model, self.exact):
                generated = self.model.generate(**inputs, generation_config=config)
            outputs.update(zip(indices, generated.tolist(), strict=True))
        return [outputs[index] for index in range(len(prompt_ids))]

    def _iter_batches(
        self, prompt_ids: Sequence[list[int]]
    ) -> Iterator[tuple[list[int], dict[str, Tensor]]]:
        """Yield the indices and the encoder inputs of batches of similar length."""
        pending = sorted(range(len(prompt_ids)), key=lambda index: -len(prompt_ids[index]))
        while pending:
            batch_size = max(1, get_inference_token_budget() // len(prompt_ids[pending[0]]))
            indices, pending = pending[:batch_size], pending[batch_size:]
            rows = [prompt_ids[index] for index in indices]
            mask = self._pad_rows([[1] * len(row) for row in rows])
            yield indices, {"input_ids": self._pad_rows(rows), "attention_mask": mask}

    def _pad_rows(self, rows: Sequence[list[int]]) -> Tensor:
        return pad_sequence(list(map(torch.tensor, rows)), batch_first=True).to(self.model.device)
