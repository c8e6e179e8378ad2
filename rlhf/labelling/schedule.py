"""The annealed schedule of label requests (Christiano et al. 2017)."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class LabelSchedule:
    """`initial_count` labels at step 0, and the rest at a rate of `1 / (step + decay_steps)`."""

    initial_count: int
    total_count: int
    end_step: int
    decay_steps: float

    def count_due_labels(self, step: int) -> int:
        """Return `N0 + (N - N0) * ln(1 + step / decay_steps) / ln(1 + end_step / decay_steps)`."""
        if step >= self.end_step:
            return self.total_count
        elapsed = math.log1p(max(step, 0) / self.decay_steps)
        fraction = elapsed / math.log1p(self.end_step / self.decay_steps)
        return self.initial_count + int((self.total_count - self.initial_count) * fraction)
