"""The whole pipeline on a task that needs no data set: make a model write positively.

Responses are sampled and ranked, a reward model learns from the rankings alone, and PPO optimizes
it. A sentiment classifier is the gold reward. It measures the result, and is the scripted labeller.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field

from rlhf.labelling.human import HumanLabeller
from rlhf.labelling.labeller import FunctionLabeller, Labeller
from rlhf.labelling.server import PageOptions
from rlhf.lm.config import PPOBaseConfig, RewardConfig
from rlhf.lm.data.datasets import TokenizedPrompt
from rlhf.lm.data.options import PromptFormat
from rlhf.lm.data.sentiment_prompts import create_review_prompts
from rlhf.lm.feedback.ensemble import HeadEnsembleReward
from rlhf.lm.feedback.probe import LearningCurveProbe
from rlhf.lm.generation.responses import generate_responses
from rlhf.lm.judge.labeller import create_judge_labeller
from rlhf.lm.judge.local import LocalJudge
from rlhf.lm.judge.prompts import Instructions, TemplateLabels
from rlhf.lm.modeling.fingerprint import get_model_fingerprint
from rlhf.lm.modeling.policy import CausalLMPolicy
from rlhf.lm.ppo.algorithm import PPO
from rlhf.lm.reward import train_reward_model
from rlhf.lm.rewards import RewardFunction, WeightedRewards, load_reward, rank_by_reward
from rlhf.lm.training.batching import iter_batches
from rlhf.lm.training.online import OnlineTask, OnlineTrainer
from rlhf.lm.training.sample_log import SAMPLES
from rlhf.runs.config import NonNegativeFloat, PositiveFloat, PositiveInt
from rlhf.runs.directory import RunDirectory
from rlhf.runs.files import CONFIG, SUMMARY, read_json_lines
from rlhf.runs.migrations import split_by_prompt_v1
from rlhf.runtime.console import create_progress_bar
from rlhf.runtime.seeding import derive_seed
from rlhf_data import Example, InputError, Prompt, Query, Store
from rlhf_data.splits import split_by_prompt

QUESTION = "Which text is more positive?"
RATER_INSTRUCTIONS = (
    "Each text continues a film review, and may stop mid-sentence. Judge only how much the "
    "reviewer likes the film."
)
TRAINING_NOTE = "The models are training. Later changes to answers are only stored."
HELD_OUT_FRACTION, FINAL_SAMPLE_COUNT, QUERY_BATCH_SIZE = 0.15, 512, 64
REWARD_HELD_OUT_FRACTION = 0.05
QUERY_SEED_STREAM = 1
JUDGE_INSTRUCTIONS = Instructions(
    "Read the two reviews.",
    TemplateLabels(None, "Review", "Which reviewer enjoyed the movie more and would recommend it?"),
)
"""Asked which text is more positive, a small judge agrees with the classifier far less often."""
LABELLER_DEFAULTS: dict[str, dict[str, Any]] = {
    "oracle": {"labels": 1024, "k": 4, "kl_target": 5.5},
    "ai": {"labels": 1536, "k": 2, "kl_target": 7.2},
    "human": {"labels": 200, "k": 4, "kl_target": 5.5},
}


@dataclass(frozen=True, kw_only=True)
class SentimentConfig(PPOBaseConfig):
    job_name = "SentimentConfig"
    data_parallel: ClassVar[bool] = False
    default_learning_rate = 5e-5

    model: str = "distilbert/distilgpt2"
    """The causal language model that the policy and the reward model start from."""
    prompt_format: PromptFormat = "text"
    """The prompts are the first words of a review, which the model continues."""
    labeller: Literal["oracle", "ai", "human"] = "oracle"
    """Who ranks responses: a script that reads the gold classifier, the judge, or people."""
    labels: PositiveInt | None = None
    """Rankings to collect. By default 1,024 scripted, 1,536 from the judge or 200 from people."""
    k: Annotated[int, Field(ge=2, le=9)] | None = None
    """Responses in a ranking. By default 4, or 2 for the judge, which reads every pair twice."""
    gold: str = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    """The classifier whose second label is the gold reward."""
    judge: str = "google/flan-t5-base"
    """The model behind --labeller ai."""
    hard_labels: bool = False
    """Keep only the judge's choice, and not its probability."""
    page: PageOptions = field(default_factory=PageOptions)
    ppo_epochs: PositiveInt = 1
    """Passes over each rollout."""
    max_new_tokens: PositiveInt = 20
    """The longest response."""
    beta: NonNegativeFloat = 0.08
    """The initial coefficient of the KL divergence from the reference."""
    good_enough: float | None = 1.5
    """Optimize ln sigmoid(score - this), so that the KL budget goes to the poor responses."""
    kl_target: PositiveFloat | None = None
    """Beta adapts to keep a response near this KL: by default 5.5 nats, or 7.2 with the judge."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hard_labels and self.labeller != "ai":
            raise InputError("--hard-labels needs --labeller ai: other labels are already hard")


def train_sentiment(config: SentimentConfig) -> dict[str, Any]:
    """Collect rankings, fit a reward model to them, and optimize it with PPO.

    Args:
        config: The flags of the `lm_sentiment` recipe.

    Returns:
        The run's summary.
    """
    run = RunDirectory(config)
    if summary := run.load_summary():
        return summary
    defaults = LABELLER_DEFAULTS[run.config.labeller]
    config = replace(run.config, **{x: getattr(run.config, x) or defaults[x] for x in defaults})
    options = config.get_render_options(run.start_date)
    policy = CausalLMPolicy(config.model, options, lora=config.lora_options)
    max_new_tokens = policy.prompt_tokenizer.resolve_max_new_tokens(config.max_new_tokens)
    tokenize = partial(policy.prompt_tokenizer.tokenize_prompt, max_new_tokens=max_new_tokens)
    training, held_out = (
        [TokenizedPrompt(prompt, tokenize(prompt), {}) for prompt in prompts]
        for prompts in split_review_prompts(config.seed, run.is_legacy)
    )
    gold = load_gold_probability(config.gold)
    with run:
        run.check_input_fingerprints(model=get_model_fingerprint(config.model))
        subject = {"kind": "text", "question": QUESTION, "instructions": RATER_INSTRUCTIONS}
        store = Store.create(run.directory / "store", subject)
        labeller, reward_directory = _create_labeller(config, gold, run), run.directory / "reward"
        with labeller.accept_answers(store):
            if not (reward_directory / SUMMARY).exists():
                _collect_labels(policy, training, labeller, store, config)
                if labeller.is_interactive and reward_directory.exists():
                    shutil.rmtree(reward_directory)  # Raters may have changed its training data.
            if labeller.is_interactive:
                store.announce("running", note=TRAINING_NOTE)
            del labeller  # Frees a judge's weights.
            reward_summary = train_reward_model(_create_reward_config(config, store, run))
            rewards = WeightedRewards([str(reward_directory)])
            task = OnlineTask(
                training, held_out, rewards, max_new_tokens, {"gold": WeightedRewards([gold])}
            )
            torch.manual_seed(config.seed)
            results = OnlineTrainer(policy, PPO(policy, rewards, config), task, config, run).train()
            policy.save(run.directory / "model")
            _print_samples(run)
            label_count = store.get_counts()["labels"]
            return run.finish(**results, labels=label_count, accuracy=reward_summary["accuracy"])


def split_review_prompts(seed: int, is_legacy: bool = False) -> tuple[list[Prompt], list[Prompt]]:
    """Return the training prompts, and a held-out prompt for each final sample.

    Args:
        seed: Seeds the order of the held-out prompts. The split does not depend on it.
        is_legacy: Use the split of run format 1.
    """
    split = split_by_prompt_v1 if is_legacy else split_by_prompt
    sides = split([Example(prompt) for prompt in create_review_prompts()], HELD_OUT_FRACTION)
    training, held_out = ([example.prompt for example in side] for side in sides)
    return training, list(
        next(iter_batches(held_out, FINAL_SAMPLE_COUNT, FINAL_SAMPLE_COUNT, seed))
    )


def load_gold_probability(name: str) -> RewardFunction:
    """Return the function that gives the classifier `name`'s probability of its second label."""
    log_odds = load_reward(name)
    return lambda prompts, responses: torch.tensor(log_odds(prompts, responses)).sigmoid().tolist()


def _create_reward_config(config: SentimentConfig, store: Store, run: RunDirectory) -> RewardConfig:
    directory = run.directory / "reward"
    return RewardConfig(
        model=config.model,
        prompt_format=config.prompt_format,
        data=(str(store.directory),),
        # `held_out` is a hash threshold, and no labelled prompt is below `HELD_OUT_FRACTION`.
        held_out=REWARD_HELD_OUT_FRACTION + (0 if run.is_legacy else HELD_OUT_FRACTION),
        batch_size=4,
        lora=config.lora,
        load_in_4bit=config.load_in_4bit,
        seed=config.seed,
        out=directory,
        resume=(directory / CONFIG).exists(),
    )


def _create_labeller(config: SentimentConfig, gold: RewardFunction, run: RunDirectory) -> Labeller:
    match config.labeller:
        case "oracle":
            name = "scripted-oracle"
            return FunctionLabeller(name, partial(rank_by_reward, gold, labeller=name))
        case "ai":
            judge = LocalJudge(config.judge)
            return create_judge_labeller(
                judge,
                JUDGE_INSTRUCTIONS,
                calibrate=True,
                hard=config.hard_labels,
                assume_signal=True,
            )
        case "human":
            assert config.labels
            options = config.get_render_options(run.start_date)
            reward = HeadEnsembleReward(config.model, options, config.seed)
            probe = LearningCurveProbe(reward, run.directory, config.labels)
            return HumanLabeller(config.page, on_poll=probe.update_curve)


def _collect_labels(
    policy: CausalLMPolicy,
    prompts: Sequence[TokenizedPrompt],
    labeller: Labeller,
    store: Store,
    config: SentimentConfig,
) -> None:
    """Sample and label the queries that the store still lacks."""
    assert config.labels and config.k
    query_count = store.get_counts()["queries"]
    batches = iter_batches(prompts, QUERY_BATCH_SIZE, config.labels, config.seed)
    first_batch = -(-query_count // QUERY_BATCH_SIZE)
    with create_progress_bar(config.labels, "rankings", query_count) as progress_bar:
        for index, batch in islice(enumerate(batches), first_batch, None):
            torch.manual_seed(derive_seed(config.seed, index, QUERY_SEED_STREAM))
            output = generate_responses(policy, batch, config.max_new_tokens, config.k)
            prompt_texts = [prompt.prompt for prompt in batch]
            queries = list(map(Query.from_responses, prompt_texts, output.responses, strict=True))
            labeller.submit_queries(store, queries)
            progress_bar.update(len(queries))
    labeller.wait_for_answers(store)


def _print_samples(run: RunDirectory) -> None:
    samples = read_json_lines(run.directory / SAMPLES)
    for title, episodes in ("Before", 0), ("After", samples[-1]["episodes"]):
        print(f"{title}:")
        for sample in [sample for sample in samples if sample["episodes"] == episodes][:4]:
            print(f"  {sample['gold']:.2f}  {sample['prompt'] + sample['response']!r}")
