"""An environment whose goal is visible: move a red ball onto a green square.

accelerate launch recipes/custom_env.py --env benchmarks/ball_env.py:BallEnv
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from PIL import Image, ImageDraw

EPISODE_STEPS, SPEED, SQUARE_POSITION = 50, 0.1, (0.5, -0.4)
IMAGE_SIZE, BALL_RADIUS, SQUARE_RADIUS = 128, 11, 14
PIXELS_PER_UNIT = IMAGE_SIZE / 2 - SQUARE_RADIUS


class BallEnv(gymnasium.Env):
    """The ball starts anywhere in [-1, 1]^2. The reward is minus its distance from the square."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.ball, self.step_count = self.np_random.uniform(-1, 1, 2), 0
        return self._get_observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.ball = np.clip(self.ball + SPEED * action, -1, 1)
        self.step_count += 1
        reward = -float(np.linalg.norm(self.ball - SQUARE_POSITION))
        return self._get_observation(), reward, False, self.step_count == EPISODE_STEPS, {}

    def render(self) -> np.ndarray:
        image = Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE), "white")
        draw = ImageDraw.Draw(image)
        ball, square = IMAGE_SIZE / 2 + PIXELS_PER_UNIT * np.stack([self.ball, SQUARE_POSITION])
        draw.rectangle([*(square - SQUARE_RADIUS), *(square + SQUARE_RADIUS)], "green")
        draw.circle(tuple(ball), BALL_RADIUS, "red")
        return np.asarray(image)

    def _get_observation(self) -> np.ndarray:
        return self.ball.astype(np.float32)
