"""The rows of the two tables. Each row has this library's case and its peers' cases."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
JUDGE_MODEL, PPO_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct", "distilbert/distilgpt2"
ALLOCATOR_VARIABLES = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "192",
    "LRU_CACHE_CAPACITY": "192",
}
"""For a tuned peer: the nearest equivalent of `rlhf.runtime.devices.configure_allocator`."""
SB3_CONTRIB_SETTINGS = [
    "policy.environments=16",
    "policy.rollout_steps=256",
    "policy.critic=null",
    "policy.epochs=10",
    "policy.minibatches=32",
    "policy.cg_steps=15",
    "policy.fisher_stride=1",
]
PAIR_BATCH_SIZES = {"short": 32, "long": 16}
GPU_STEP_COUNT, GPU_WARMUP_STEPS, GPU_BATCH_SIZE = 12, 3, 32


@dataclass(frozen=True)
class BenchmarkCase:
    file: str
    function: str
    flags: dict[str, Any]
    peer: str | None = None
    """A name for `environments.prepare_peer`."""
    variables: dict[str, str] = field(default_factory=dict)


type Rows = dict[str, dict[str, BenchmarkCase]]


def create_our_case(function: str, **flags: Any) -> BenchmarkCase:
    """No peer renders anything, so OpenGL is not loaded here either."""
    variables = {"MUJOCO_GL": "disable", "RLHF_FAST_CUDA": "1"}
    return BenchmarkCase("with_ours.py", function, flags, variables=variables)


def create_trl_case(function: str, peer: str | None = None, **flags: Any) -> BenchmarkCase:
    variables = ALLOCATOR_VARIABLES if flags.get("microbatch_size") else {}
    return BenchmarkCase("with_trl.py", function, flags, peer, variables)


def create_transformers_case(function: str, **flags: Any) -> BenchmarkCase:
    return BenchmarkCase("with_transformers.py", function, flags)


def list_gpu_cases(workloads: Path, scale: int, tiny: bool) -> Rows:
    """Return the GPU table's rows. `tiny` shortens generation, and omits the Liger kernels."""
    model, liger = str(workloads / "model"), None if tiny else "liger"
    new_tokens, rows = 4 if tiny else 256, {}

    def get_flags(name: str, warmup_steps: int = GPU_WARMUP_STEPS, **flags: Any) -> dict[str, Any]:
        data = str(workloads / f"{name}.jsonl")
        return {"model": model, "data": data, "warmup_steps": warmup_steps} | flags

    for job in "reward", "dpo":
        for length, batch_size in PAIR_BATCH_SIZES.items():
            flags = get_flags(length, batch_size=batch_size, max_length=2048)
            tuning = {"microbatch_size": batch_size // 2, "sorted_after_steps": GPU_WARMUP_STEPS}
            rows[f"{job}-{length}"] = {
                "ours": create_our_case(f"time_{job}", **flags),
                "TRL": create_trl_case(f"time_{job}", liger, **flags, **tuning),
            }
    sft = get_flags("demonstrations", batch_size=GPU_BATCH_SIZE, max_length=256 if tiny else 1024)
    rollout_size = 8 * GPU_BATCH_SIZE
    grpo = get_flags("prompts", 1, batch_size=rollout_size, max_new_tokens=new_tokens)
    grpo["episodes"] = 3 * rollout_size * scale
    ppo = get_flags("prompts", 1, batch_size=64, episodes=(2 if tiny else 4) * 64 * scale)
    ppo |= {"max_new_tokens": new_tokens // 4, "reward": str(workloads / "reward")}
    sampling = get_flags("prompts", 1, prompt_count=GPU_BATCH_SIZE, max_new_tokens=new_tokens)
    judge = get_flags("queries", 4)
    memory = get_flags("long", 1, batch_size=4, shape="tiny" if tiny else "7b", memory_gib=23)
    return rows | {
        "sft": {
            "ours": create_our_case("time_sft", **sft),
            "TRL": create_trl_case(
                "time_sft", liger, **sft | {"batch_size": 16}, microbatch_size=16
            ),
        },
        "grpo": {
            "ours": create_our_case("time_grpo", **grpo),
            "TRL": create_trl_case("time_grpo", liger, **grpo, microbatch_size=32),
        },
        "ppo": {
            "ours": create_our_case("time_ppo", **ppo),
            "TRL 1.12": create_trl_case("time_ppo", "trl-ppo", **ppo, microbatch_size=16),
        },
        "sampling": {
            "ours": create_our_case("time_sampling", **sampling),
            "generate": create_transformers_case("time_generate", **sampling),
            "generate_batch": create_transformers_case("time_generate_batch", **sampling),
        },
        "judge": {
            "ours": create_our_case("time_judge", **judge | {"warmup_steps": 1}),
            "transformers": create_transformers_case("time_judge", **judge),
        },
        "dpo-7b-lora": {
            "ours": create_our_case("time_limited_lora_dpo", **memory),
        },
        "pong": _list_pong_cases(scale, peer_steps=20_000),
    }


def list_cpu_cases(workloads: Path, scale: int) -> Rows:
    """Return the CPU table's rows."""

    def get_flags(name: str, model: str = SMALL_MODEL, **flags: Any) -> dict[str, Any]:
        return {"model": model, "data": str(workloads / f"{name}.jsonl")} | flags

    def compare_with_trl(function: str, flags: dict[str, Any], **trl_flags: Any) -> dict[str, Any]:
        peer_case = create_trl_case(function, **flags, **trl_flags)
        return {"ours": create_our_case(function, **flags), "TRL": peer_case}

    def compare_ppo(name: str, episodes: int, microbatch_size: int) -> dict[str, BenchmarkCase]:
        flags = get_flags(name, PPO_MODEL, max_new_tokens=24, episodes=episodes * scale)
        flags |= {"batch_size": 32, "reward": str(workloads / "reward")}
        peer_case = create_trl_case("time_ppo", "trl-ppo", **flags, microbatch_size=microbatch_size)
        return {"ours": create_our_case("time_ppo", **flags), "TRL 1.12": peer_case}

    hh, few = (get_flags(name, max_length=512) for name in ("hh", "hh-few"))
    qa, summeval = (get_flags(name, max_length=1024) for name in ("qa", "summeval"))
    sft, judge = get_flags("demonstrations", max_length=512), get_flags("pandalm", JUDGE_MODEL)
    grpo = get_flags("prompts", batch_size=32, episodes=64 * scale, max_new_tokens=256)
    sampling = get_flags("prompts", prompt_count=4, max_new_tokens=256)
    cheetah = {"steps": 1_000_000 * scale, "labels": 700}
    true_cheetah = {"steps": 200_000 * scale, "reward": "true", "tune": SB3_CONTRIB_SETTINGS}
    paper_pong = {"steps": 25_000 * scale, "reward": "true", "preset": "paper"}
    return {
        "cheetah": {
            "ours": create_our_case("time_cheetah", **cheetah),
            "ours, as the peer": create_our_case("time_cheetah", **true_cheetah),
            "imitation": BenchmarkCase("with_imitation.py", "time_cheetah", cheetah, "imitation"),
            "sb3-contrib": BenchmarkCase("with_sb3.py", "time_cheetah", {"steps": 200_000 * scale}),
        },
        "pong": _list_pong_cases(scale, peer_steps=25_000)
        | {"ours, as the peer": create_our_case("time_pong", **paper_pong)},
        "reward-hh": compare_with_trl("time_reward", hh)
        | {"TRL, tuned": create_trl_case("time_reward", **hh, microbatch_size=2)},
        "reward-k4": compare_with_trl("time_reward", qa, stride=6),
        "reward-k16": compare_with_trl("time_reward", summeval, stride=60),
        "dpo": compare_with_trl("time_dpo", few)
        | {"TRL, tuned": create_trl_case("time_dpo", **few, microbatch_size=2)},
        "sft": compare_with_trl("time_sft", sft | {"batch_size": 8}, microbatch_size=2),
        "grpo": compare_with_trl("time_grpo", grpo, microbatch_size=4),
        "ppo-short": compare_ppo("short", 192, microbatch_size=32),
        "ppo-dialogue": compare_ppo("dialogues", 64, microbatch_size=8),
        "sampling": {
            "ours": create_our_case("time_sampling", **sampling),
            "generate": create_transformers_case("time_generate", **sampling),
        },
        "judge": {
            "ours": create_our_case("time_judge", **judge),
            "transformers": create_transformers_case("time_judge", **judge),
            "llama.cpp": BenchmarkCase("with_llama_cpp.py", "time_judge", judge, "gguf"),
        },
    }


def _list_pong_cases(scale: int, peer_steps: int) -> dict[str, BenchmarkCase]:
    return {
        "ours": create_our_case("time_pong", steps=210_000 * scale, labels=200 * scale),
        "SB3": BenchmarkCase("with_sb3.py", "time_pong", {"steps": peer_steps * scale}, "opencv"),
    }
