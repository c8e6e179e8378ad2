"""A sparse goal-reaching task for experiments.py."""

import gymnasium
import numpy as np
from gymnasium import spaces

GOAL_RADIUS, MAX_SPEED, TIME_LIMIT, MIN_INITIAL_DISTANCE = 0.1, 0.05, 100, 0.4


class PointGoal(gymnasium.Env):
    """A point must reach a random goal in a square. That pays 1 and terminates; all else pays 0."""

    observation_space = spaces.Dict(
        {"position": spaces.Box(-1, 1, (2,)), "goal": spaces.Box(-1, 1, (2,))}
    )
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.goal = np.zeros(2)
        while np.linalg.norm(self.position - self.goal) < MIN_INITIAL_DISTANCE:
            self.position, self.goal = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
        self.step_count = 0
        return {"position": self.position, "goal": self.goal}, {}

    def step(self, action):
        self.position = np.clip(self.position + MAX_SPEED * action, -1, 1)
        self.step_count += 1
        is_success = bool(np.linalg.norm(self.position - self.goal) < GOAL_RADIUS)
        observation = {"position": self.position, "goal": self.goal}
        truncated = self.step_count == TIME_LIMIT
        return observation, float(is_success), is_success, truncated, {"is_success": is_success}
