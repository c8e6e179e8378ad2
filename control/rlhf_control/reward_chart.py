"""A chart of an episode's learned reward, below each frame of its video."""

from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image, ImageDraw

from rlhf_control.envs.base import Array

MIN_WIDTH, CHART_HEIGHT, TEXT_HEIGHT, MARGIN = 240, 80, 20, 6
BACKGROUND_COLOR, AXIS_COLOR, CURVE_COLOR, TEXT_COLOR = "#181818", "#585858", "#56b4e9", "#ffffff"


def add_reward_chart(frames: Iterable[Array], rewards: Array) -> Iterator[Array]:
    """Yield each RGB frame above a chart of `rewards` [T], with a cursor at the frame's step.

    The last reward does not set the vertical scale, because it may include the discounted value
    of termination, which is about 100 times larger than a step's reward.
    """
    scale_rewards = rewards[: max(1, len(rewards) - 1)]
    low, high = float(scale_rewards.min()), float(scale_rewards.max())
    limits = (low, high) if high > low else (low - 1, high + 1)
    rows = np.interp([*rewards, 0], limits, (CHART_HEIGHT - MARGIN, TEXT_HEIGHT)).tolist()
    zero_row, chart = rows.pop(), None
    for step, (frame, reward) in enumerate(zip(frames, rewards, strict=True)):
        height, width, _ = frame.shape
        if chart is None:
            chart = Image.new("RGB", (max(width, MIN_WIDTH), CHART_HEIGHT), BACKGROUND_COLOR)
            columns = np.linspace(MARGIN, chart.width - MARGIN, len(rewards)).tolist()
            draw = ImageDraw.Draw(chart)
            if limits[0] <= 0 <= limits[1]:
                draw.line([(0, zero_row), (chart.width, zero_row)], AXIS_COLOR)
            draw.line(list(zip(columns, rows, strict=True)), CURVE_COLOR, width=2)
        panel = chart.copy()
        draw = ImageDraw.Draw(panel)
        draw.line([(columns[step], TEXT_HEIGHT), (columns[step], CHART_HEIGHT)], TEXT_COLOR)
        draw.text((MARGIN, 4), f"step {step + 1}    learned reward {reward:+.2f}", TEXT_COLOR)
        canvas = Image.new("RGB", (chart.width, height + CHART_HEIGHT), BACKGROUND_COLOR)
        canvas.paste(Image.fromarray(frame), ((chart.width - width) // 2, 0))
        canvas.paste(panel, (0, height))
        yield np.asarray(canvas)
