"""imitation's preference loop: TRPO, three members, and queries chosen by disagreement."""

import numpy as np
import seals  # noqa: F401 (registers the environments)
from harness import StepTimer, run_case
from imitation.algorithms import preference_comparisons as method
from imitation.rewards.reward_nets import BasicRewardNet, RewardEnsemble
from imitation.util.networks import RunningNorm
from imitation.util.util import make_vec_env
from sb3_contrib import TRPO


def time_cheetah(timer: StepTimer, steps: int, labels: int) -> None:
    rng = np.random.default_rng(0)
    envs = make_vec_env("seals/HalfCheetah-v1", rng=rng, n_envs=16)
    spaces = envs.observation_space, envs.action_space
    members = [
        BasicRewardNet(*spaces, hid_sizes=(64, 64), normalize_input_layer=RunningNorm)
        for _ in range(3)
    ]
    ensemble, agent = RewardEnsemble(*spaces, members), TRPO("MlpPolicy", envs, n_steps=256)
    model = method.PreferenceModel(ensemble)
    loop = method.PreferenceComparisons(
        method.AgentTrainer(agent, ensemble, envs, rng),
        ensemble,
        num_iterations=10,
        fragmenter=method.ActiveSelectionFragmenter(model, method.RandomFragmenter(rng), 10),
        preference_gatherer=method.SyntheticGatherer(rng=rng),
        reward_trainer=method.EnsembleTrainer(
            model, method.CrossEntropyRewardLoss(), rng, epochs=3
        ),
        fragment_length=30,
        initial_epoch_multiplier=4,
    )
    timer.record(0)
    loop.train(steps, labels)
    timer.record(agent.num_timesteps)


if __name__ == "__main__":
    run_case(time_cheetah)
