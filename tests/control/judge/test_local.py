import pytest
import torch
from PIL import Image

from rlhf.judging.interface import JudgePrompt
from rlhf_control.judge.images import decode_png, encode_png
from rlhf_control.judge.local import LocalVisionJudge
from rlhf_data import InputError

pytestmark = pytest.mark.slow  # The first test imports transformers' models.
CPU = torch.device("cpu")
RED, GREEN, BLUE = (encode_png(Image.new("RGB", (64, 64), c)) for c in ("red", "green", "blue"))
PROMPTS = [
    JudgePrompt("Which?", "Image", images=images)
    for images in [(RED, GREEN), (GREEN, RED), (BLUE, RED)]
]


@pytest.mark.parametrize("fixture_name", ["vision_model_path", "llava_model_path"])
def test_score_labels_matches_an_unbatched_forward_pass(fixture_name, request):
    judge = LocalVisionJudge(request.getfixturevalue(fixture_name), 64, CPU)
    label_ids = judge.processor.tokenizer.convert_tokens_to_ids(["1", "2"])
    outputs = judge.score_labels(PROMPTS)
    for prompt, output in zip(PROMPTS, outputs, strict=True):
        inputs = judge.processor(  # The tokenizer adds the BOS token.
            text="Image 1:<image>Image 2:<image>Which?</s>a: Image ",
            images=[list(map(decode_png, prompt.images))],
            return_tensors="pt",
        )
        expected = judge.model(**inputs).logits[0, -1].log_softmax(-1)[label_ids]
        assert output.logits == pytest.approx(expected.tolist(), abs=1e-5)
    assert outputs[0].logits != pytest.approx(outputs[1].logits, abs=1e-5)


@pytest.mark.parametrize(("image_size", "expected_size"), [(64, 64), (512, 128)])
def test_score_labels_encodes_each_image_once(vision_model_path, image_size, expected_size):
    judge, shapes = LocalVisionJudge(vision_model_path, image_size, CPU), []
    embeddings = judge.model.model.vision_model.embeddings.patch_embedding
    embeddings.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    judge.score_labels(PROMPTS)
    assert shapes == [(3, 3, expected_size, expected_size)]


def test_compute_fingerprint_depends_on_the_weights(vision_model_path):
    first, second = (LocalVisionJudge(vision_model_path, 64, CPU) for _ in range(2))
    assert first.compute_fingerprint() == second.compute_fingerprint()
    second.model.lm_head.weight.data += 1e-3
    assert first.compute_fingerprint() != second.compute_fingerprint()


def test_local_vision_judge_refuses_a_text_model(tiny_model_path):
    with pytest.raises(InputError, match="cannot load the model"):
        LocalVisionJudge(tiny_model_path(), 64, CPU)
