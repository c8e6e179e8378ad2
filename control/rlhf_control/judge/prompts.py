"""The prompts of a vision-language judge."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from rlhf.judging.comparisons import list_display_orders
from rlhf.judging.interface import POINTWISE_LABELS, JudgePrompt
from rlhf.judging.scoring import PreparedQuery
from rlhf_control.judge.config import ClipJudgeOptions
from rlhf_control.judge.images import encode_png, read_clip_image
from rlhf_data import Query, Store

PAIRWISE_ENDING, POINTWISE_ENDING = "The answer is image", "Answer:"


@dataclass(frozen=True)
class ClipPrompts:
    """Builds prompts from the videos in a store, and from nothing else about the clips."""

    question: str
    """Asks which clip is better, as for a rater."""
    instructions: str
    options: ClipJudgeOptions

    def prepare_query(self, store: Store, query: Query) -> PreparedQuery:
        """Return the prompts for the clips of `query`, whose videos are in `store`."""
        frames, image_size = self.options.frames, self.options.image_size
        images = [
            read_clip_image(store.clip_path(clip_id, ".mp4"), frames, image_size)
            for clip_id in query.items
        ]
        orders = (
            list_display_orders(query)
            if self.options.is_pairwise
            else [(index,) for index in range(len(images))]
        )
        prompts = [self.build_prompt([images[index] for index in order]) for order in orders]
        return PreparedQuery(query, prompts, {"frames": frames, "image_size": image_size})

    def build_prompt(self, images: Sequence[bytes]) -> JudgePrompt:
        """Return the pairwise prompt for two `images`, or the pointwise prompt for one."""
        content = "the last frame" if self.options.frames == 1 else "a grid of successive frames"
        if len(images) == 2:
            lines = f"Each image shows {content} of one clip.", self.instructions, self.question
            body = "\n".join(filter(None, [*lines, "Answer with 1 or 2."]))
            return JudgePrompt(body, PAIRWISE_ENDING, images=tuple(images))
        lines = f"This is {content} of a clip.", self.instructions, f"Criterion: {self.question}"
        body = "\n".join(filter(None, [*lines, "Is this clip good? Answer Yes or No."]))
        return JudgePrompt(body, POINTWISE_ENDING, POINTWISE_LABELS, tuple(images))


def create_probe_prompt(options: ClipJudgeOptions) -> JudgePrompt:
    """Return a trivial prompt with the image size and count of `options`, for `ServerJudge`."""
    size = options.image_size, options.image_size
    blue, red = (encode_png(Image.new("RGB", size, color)) for color in ("blue", "red"))
    if options.is_pairwise:
        body = "Which image is red? Answer with 1 or 2."
        return JudgePrompt(body, PAIRWISE_ENDING, images=(blue, red))
    body = "Is this image red? Answer Yes or No."
    return JudgePrompt(body, POINTWISE_ENDING, POINTWISE_LABELS, (blue,))
