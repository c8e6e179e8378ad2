"""The flags of `--labeller judge:MODEL`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from rlhf.judging.url import check_server_url
from rlhf_data import InputError

JUDGE_PREFIX = "judge:"


@dataclass(frozen=True, kw_only=True)
class ClipJudgeOptions:
    """The vision-language judge of --labeller judge:MODEL."""

    url: str | None = None
    """An OpenAI-compatible server's base URL, up to /v1. Its key is read from RLHF_JUDGE_KEY."""
    mode: Literal["pairwise", "pointwise"] = "pairwise"
    """Compare each pair of clips in both orders, or rate each clip once."""
    fit_labels: Path | None = None
    """A store of about 50 to 200 labels whose clips have videos. A head is fitted to them on a
    local judge's hidden states, and rates each clip once, whatever --mode is."""
    feature_cache: Path | None = None
    """Keeps the hidden states of the clips of --fit-labels. By default, STORE/features."""
    frames: Annotated[int, Field(ge=1, le=64)] = 4
    """The evenly spaced frames of a clip that are tiled into one image. 1 is the last frame."""
    image_size: Annotated[int, Field(ge=64, le=2048, multiple_of=64)] = 512
    """The side of that image, in pixels."""

    def __post_init__(self) -> None:
        check_server_url(self.url, "--url")
        if self.fit_labels and self.url:
            raise InputError("--fit-labels reads hidden states, and cannot use --url")
        if self.feature_cache and not self.fit_labels:
            raise InputError("--feature-cache needs --fit-labels")

    @property
    def is_pairwise(self) -> bool:
        """Whether a prompt has two clips."""
        return self.mode == "pairwise" and not self.fit_labels
