import numpy as np

from rlhf_control.envs.base import VectorEnvOptions
from rlhf_control.envs.factory import EnvDefinition
from rlhf_control.envs.gymnasium import GymnasiumEnv
from rlhf_control.evaluation import EpisodeStatistics


def test_gymnasium_env_staggers_first_episodes_outside_metrics():
    """Each step of this environment has the reward -1."""
    definition = EnvDefinition("MountainCar-v0", {"max_episode_steps": 8})
    env = GymnasiumEnv(definition, VectorEnvOptions(4, stagger_episodes=True))
    env.reset()
    statistics, truncations, returns = EpisodeStatistics(4), [], []
    for _ in range(14):
        result, ground_truth = env.step(np.zeros(4, int))
        truncations.append(result.truncated)
        returns += [
            metrics["true_return"] for metrics in statistics.record_step(ground_truth).values()
        ]
    truncation_steps = [np.flatnonzero(column).tolist() for column in np.transpose(truncations)]
    assert truncation_steps == [[7], [5, 13], [3, 11], [1, 9]]
    assert returns == [-8] * 4
