"""Small environments whose optimal policy is known."""

import os
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Target(gymnasium.Env):
    """Rewards closeness to 0.2. It reuses its observation buffer, as some environments do."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, discrete=False, render_mode=None):
        self.action_space = spaces.Discrete(3, start=-1) if discrete else spaces.Box(-2, 2, (1,))
        self.position = np.zeros(1, np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position[:], self.step_count = self.np_random.uniform(-1, 1), 0
        return self.position, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.position[:] = np.clip(self.position + 0.15 * action, -1, 1)
        self.step_count += 1
        return self.position, self.compute_reward(), False, self.step_count == 20, {}

    def compute_reward(self):
        return -abs(self.position[0] - 0.2)


def make_discrete_target():
    return Target(discrete=True)


class NoRewardTarget(Target):
    def compute_reward(self):
        return None


class NaNTarget(Target):
    """Returns a NaN observation after 400 steps."""

    total_steps = 0

    def step(self, action):
        self.total_steps += 1
        result = super().step(action)
        return (np.array([np.nan]), *result[1:]) if self.total_steps > 400 else result


class SlowTarget(Target):
    def __init__(self, info=dict):
        super().__init__()
        self.create_info = info

    def step(self, action):
        time.sleep(0.001)
        return *super().step(action)[:4], self.create_info()


class BlockingTarget(Target):
    def step(self, action):
        os.write(1, b"blocked\n")
        time.sleep(3600)


class RenderedTarget(Target):
    """`Target`, rendered as a vertical line."""

    def render(self):
        frame = np.zeros((20, 41, 3), np.uint8)
        frame[:, round(20 + 20 * self.position[0])] = 255
        return frame


class SurvivalBonus(gymnasium.Env):
    """The observation is constant, action 1 terminates, and every step has the same reward."""

    observation_space, action_space, step_reward = spaces.Discrete(2), spaces.Discrete(2), 1.0

    def reset(self, seed=None, options=None):
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        return 0, self.step_reward, action == 1, self.step_count == 20, {}


class SurvivalPenalty(SurvivalBonus):
    step_reward = -1.0


class SparseCorridor(gymnasium.Env):
    """Rewards only positions beyond 0.8, which a random walk from 0 almost never reaches."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(3, start=-1)

    def reset(self, seed=None, options=None):
        self.position, self.step_count = 0.0, 0
        return np.float32([0]), {}

    def step(self, action):
        self.position = np.clip(self.position + 0.04 * action, 0, 1)
        self.step_count += 1
        reward = float(self.position > 0.81)
        return np.float32([self.position]), reward, False, self.step_count == 30, {}


class StepCounter(gymnasium.Env):
    """Observes its step count, and renders it as a gray level. Action 1 is rewarded."""

    observation_space = spaces.Dict(
        {"image": spaces.Box(0, 255, (16, 16, 3), np.uint8), "step": spaces.Box(0, 30, (1,))}
    )
    action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.step_count = 0
        return self.get_observation(), {}

    def step(self, action):
        self.step_count += 1
        info = {"step": self.step_count}
        return self.get_observation(), float(action), self.step_count == 30, False, info

    def get_observation(self):
        return {"image": self.render(), "step": np.array([self.step_count], np.float32)}

    def render(self):
        return np.full((16, 16, 3), 8 * self.step_count, np.uint8)


def prefer_target(clips):
    """Score clips of `Target` as its reward does."""
    return [-np.abs(clip.observations - 0.2).sum() for clip in clips]
