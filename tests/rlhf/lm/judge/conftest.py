import random
import re

import pytest
import torch

from rlhf.lm.judge.interface import FunctionJudge
from rlhf.lm.judge.prompts import Instructions
from rlhf_data import Preference, Query
from rlhf_data.export import write_records


@pytest.fixture
def instructions():
    return Instructions.for_task("helpful_dialogue")


@pytest.fixture
def count_pluses():
    """Pairwise logits that count plus signs, with a bias of 3 for the first position."""

    def compute_logits(prompt):
        first, second = prompt.split("Response 1: ")[-1].split("Response 2: ")
        return first.count("+") + 3, second.count("+")

    return compute_logits


@pytest.fixture
def write_source(tmp_path):
    def write_file(records, name="data.jsonl"):
        write_records(tmp_path / name, records)
        return str(tmp_path / name)

    return write_file


@pytest.fixture
def create_pairs():
    """Scripted pairs of equal length, in which the response with more plus signs wins."""

    def create_preferences(prompt_indices, random_labels=False):
        preferences = []
        for index in prompt_indices:
            rng = random.Random(index)
            counts = rng.sample(range(6), 2)
            query = Query(tuple(("+" * count).ljust(5, "x") for count in counts), f"q{index}")
            first_wins = rng.random() < 0.5 if random_labels else counts[0] > counts[1]
            preferences.append(Preference.pair(query, first_wins))
        return preferences

    return create_preferences


class PlantedFeatureJudge(FunctionJudge):
    """Its hidden states are noise, except that layer 7 encodes the number of plus signs."""

    def __init__(self):
        super().__init__(lambda _: (0, 0), name="planted")
        self.feature_layers, self.prompts = [4, 7], []

    def compute_features(self, prompts):
        self.prompts += prompts
        return [self._create_features(prompt.body) for prompt in prompts]

    def _create_features(self, text):
        generator = torch.Generator().manual_seed(random.Random(text).getrandbits(31))
        states = torch.randn(2, 8, generator=generator)
        states[1, :4] += re.search("Response: (.*)", text)[1].count("+")
        return {"log_probs": torch.tensor([-1.0, -1.0]), "hidden_states": states}


@pytest.fixture
def feature_judge():
    return PlantedFeatureJudge()
