"""Write 0.5.0.zip: the runs, exports and stores that release 0.5.0 makes from tiny inputs.

It uses that release's API, so give it a checkout of that release (commit f74c455):

    python tests/compatibility/make_0_5_0_archive.py CHECKOUT
"""

import json
import random
import runpy
import shutil
import sys
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}\n"
    "{% endfor %}{{ 'a:' if add_generation_prompt }}"
)
FUNCTIONS = """
def score(prompts, responses):
    return [len(set(response)) for response in responses]

def judge(prompt):
    return tuple(part.count("+") for part in prompt.split("Response 2")[:2])
"""
LM_FLAGS = "--model base --data data.jsonl --held-out 0.25 --batch-size 4"
PPO_FLAGS = f"{LM_FLAGS} --episodes 16 --max-new-tokens 4"
CONTROL_FLAGS = (
    "--env CartPole-v1 --steps 4000 --labels 8 --lockstep --tune policy.network.hidden=[8] "
    "reward.network.hidden=[8] policy.environments=4 evaluation_episodes=1 "
    "queries.footage_steps=512 queries.round_steps=512"
)
FINISHED_COMMANDS = {
    "finished-sft": f"lm_sft {LM_FLAGS}",
    "finished-reward": f"lm_reward {LM_FLAGS} --learning-rate 1e-2",
    "finished-control": f"custom_env {CONTROL_FLAGS}",
}
STOPPED_COMMANDS = {
    "sft": f"lm_sft {LM_FLAGS}",
    "reward": f"lm_reward {LM_FLAGS}",
    "reward-lora": f"lm_reward {LM_FLAGS} --lora",
    "dpo-lora": f"lm_dpo {LM_FLAGS} --lora --learning-rate 1e-3",
    "ppo": f"lm_ppo {PPO_FLAGS} --reward runs/finished-reward",
    "ppo-lora": f"lm_ppo {PPO_FLAGS} --reward functions.py:score --lora",
    "judge": "rlaif_label --data data.jsonl --model functions.py:judge",
    "control": f"custom_env {CONTROL_FLAGS}",
}


def write_inputs():
    """Write a random model, scripted labels that favor "+", and a reward and a judge function."""
    tokens = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=CHAT_TEMPLATE
    ).save_pretrained("base")
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(tokens),
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=512,
        initializer_range=0.1,
        tie_word_embeddings=True,
        bos_token_id=0,
        eos_token_id=1,
    )
    transformers.LlamaForCausalLM(config).save_pretrained("base")
    rng, lines = random.Random(0), []
    for index in range(24):
        chosen, rejected = ("".join(rng.sample(text, 5)) for text in ("+++-x", "+--xx"))
        lines.append(json.dumps({"prompt": f"q{index}", "chosen": chosen, "rejected": rejected}))
    Path("data.jsonl").write_text("\n".join(lines) + "\n")
    Path("functions.py").write_text(FUNCTIONS)


def run_recipe(checkout, name, command):
    recipe, *flags = command.split()
    with patch.object(sys, "argv", [recipe, *flags, "--out", f"runs/{name}"]):
        runpy.run_path(str(checkout / "recipes" / f"{recipe}.py"), run_name="__main__")


def run_until_interrupted(checkout, name, command):
    """Stop after the second logged step's checkpoint, or at the judge's second batch."""
    from rlhf.run import Run, read_metrics

    from rlhf.lm.judge import labelling

    save_checkpoint, label_batch = Run.save_checkpoint, labelling.label

    def save_then_interrupt(run, state):
        save_checkpoint(run, state)
        if sum("held_out_kl" not in line for line in read_metrics(run.folder)) >= 2:
            raise KeyboardInterrupt

    def interrupt_or_label(*args):
        if Path("runs", name, ".journal.jsonl").stat().st_size:
            raise KeyboardInterrupt
        return label_batch(*args)

    with (
        patch.multiple(Run, save_checkpoint=save_then_interrupt, checkpoint_due=lambda _: True),
        patch.object(labelling, "label", interrupt_or_label),
        suppress(SystemExit),
    ):
        run_recipe(checkout, name, command)
    assert Path("runs", name).is_dir() and not Path("runs", name, "summary.json").exists(), name


def write_text_store():
    from rlhf_data import Preference, Query, Store

    store = Store.create("text-store", {"kind": "text", "question": "Which is a fruit?"})
    query = Query(("Pear.", "Brick.", "Plum."), [{"role": "user", "content": "Name a fruit."}])
    store.add([Preference.ranking(query, [2, 0, 2], "scripted"), Query(("a", "b"))], "scripted")
    store.ask([Query(("Yes.", "No."), "Is a pear a fruit?")])


def write_manifest():
    """Record the commands, and results of this release that later ones must reproduce."""
    from rlhf.lm.rewards import load_reward
    from rlhf_data.sources import read
    from rlhf_data.splits import split_by_prompt

    _, held_out = split_by_prompt(list(read("data.jsonl")), 0.25)
    manifest = {
        "commands": STOPPED_COMMANDS,
        "held_out_prompts": [record.query.prompt for record in held_out],
        "scores": list(
            load_reward("runs/finished-reward", exact=True)(["q0", "q1"], ["+++", "x-x"])
        ),
    }
    Path("manifest.json").write_text(json.dumps(manifest, indent=2))


def main():
    checkout, archive = Path(sys.argv[1]).resolve(), Path(__file__).resolve().with_name("0.5.0")
    sys.path[:0] = [str(checkout / name) for name in ("", "control", "data")]
    sys.dont_write_bytecode = True
    with TemporaryDirectory() as directory, chdir(directory):
        write_inputs()
        for name, command in FINISHED_COMMANDS.items():
            run_recipe(checkout, name, command)
        for name, command in STOPPED_COMMANDS.items():
            run_until_interrupted(checkout, name, command)
        write_text_store()
        write_manifest()
        for path in [*Path().glob("runs/*/curve.png"), *Path().glob("runs/*/video.mp4")]:
            path.unlink()
        shutil.make_archive(str(archive), "zip")


if __name__ == "__main__":
    main()
