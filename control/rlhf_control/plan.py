"""Everything that is resolved from a run's config before training."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlhf.labelling.labeller import Labeller
from rlhf_control.config import ControlConfig
from rlhf_control.envs.base import EnvSpec, RenderError, VectorEnv
from rlhf_control.hyperparameters import Hyperparameters
from rlhf_control.judge.clip_judge import ClipJudge
from rlhf_control.judge.labeller import summarize_judge
from rlhf_control.queries.labellers import SCRIPTED_PREFIX
from rlhf_control.queries.registry import LabellerContext, get_labeller_type
from rlhf_control.tasks import TaskSpec
from rlhf_control.user_code import normalize_reference
from rlhf_data import Store


@dataclass(frozen=True)
class RunPlan:
    config: ControlConfig
    task: TaskSpec
    hyperparameters: Hyperparameters
    spec: EnvSpec
    device: torch.device
    render_error: RenderError | None
    """Why the environment cannot be rendered, or None if it can."""
    labeller_hash: str | None
    """The hash of the file that defines a labelling function, or of a judge and its settings."""
    judge: ClipJudge | None = None
    """The model of `--labeller judge:MODEL`, on the main process."""

    @property
    def store_directory(self) -> Path:
        return self.config.store or self.config.out / "store"

    @property
    def labeller_name(self) -> str:
        """The name that the labels of a teacher, a function or a judge have in the store."""
        labeller = self.config.labeller
        if self.config.is_scripted:
            return SCRIPTED_PREFIX + labeller
        return self.judge.name if self.judge else normalize_reference(labeller)

    @property
    def label_audit(self) -> dict[str, str]:
        """The hash of the file or judge that determines the labels, to record with each of them."""
        source_hash = self.task.source_hash if self.config.is_scripted else self.labeller_hash
        return {"source_hash": source_hash} if source_hash else {}

    @property
    def stores_videos(self) -> bool:
        """Whether a video of each queried clip is written to the store."""
        return self.config.record_frames or get_labeller_type(self.config.labeller).reads_videos

    @property
    def records_frames(self) -> bool:
        """Whether render states are recorded at every training step."""
        name = self.config.labeller
        needs_frames = self.stores_videos or get_labeller_type(name).calls_render(name)
        return needs_frames and not self.render_error

    def create_labeller(self, env: VectorEnv, rng: np.random.Generator) -> Labeller:
        """Return the labeller of clips from `env`. `rng` is the source of a teacher's noise."""
        context = LabellerContext(
            self.config.labeller, self.config.page, env, rng, self.label_audit, self.judge
        )
        return get_labeller_type(context.name).create_labeller(context)

    def summarize_labeller(self, store: Store | None) -> dict[str, Any]:
        """Return the summary keys that describe the labeller's answers in `store`."""
        return summarize_judge(store, self.judge) if store and self.judge else {}
