"""Adapting the KL coefficient to a target (Ziegler et al. 2019, section 2.2).

Departure from the paper: its controller is integral only, which oscillates in short runs. This one
adds a proportional term.
"""

from dataclasses import dataclass

KL_PROPORTIONAL_GAIN, KL_INTEGRAL_GAIN = 2.0, 0.05
"""Gains of the PI controller that updates log(beta) from log(kl / kl_target)."""
MAX_KL_RATIO = 2.0


@dataclass
class KLController:
    beta: float
    """The integral term."""
    kl_target: float | None = None
    """With None, beta is constant."""

    def update(self, kl: float) -> float:
        """Return the coefficient for a rollout whose mean KL divergence is `kl`."""
        if self.kl_target is None:
            return self.beta
        ratio = min(MAX_KL_RATIO, max(1 / MAX_KL_RATIO, kl / self.kl_target))
        self.beta *= ratio**KL_INTEGRAL_GAIN
        return float(self.beta * ratio**KL_PROPORTIONAL_GAIN)
