"""Rank samples, fit a reward model and run PPO, until a small model writes positively."""

from pathlib import Path

from rlhf.launch import launch
from rlhf.lm import SentimentConfig, train_sentiment

CONFIG = SentimentConfig(out=Path("runs/lm_sentiment"))

if __name__ == "__main__":
    launch(train_sentiment, CONFIG)
