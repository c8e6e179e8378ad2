"""The `rlhf` command. It imports only the selected subcommand's module, for a fast start.

Each subcommand's module has a frozen dataclass `Arguments` and a function `main(arguments)`.
"""

import argparse
import importlib
import os

from rlhf.runtime.console import handle_user_errors, parse_arguments

COMMANDS = {
    "label": "Serve the labelling page for a store.",
    "convert": "Write any source as a preference file, or import or export labelled clips.",
    "inspect": "Show what a source holds, which rows are skipped, and some decoded examples.",
    "sample": "Sample K responses to each prompt, as queries for raters or the judge.",
    "chat": "Talk to a model, or to two side by side.",
    "score": "Show a reward model's scores and accuracy on a source.",
    "compare": "Compare two policies blind, by raters, a judge or a reward model.",
    "evaluate": "Play and film the saved policy of a control run.",
    "status": "Show what a run is doing, or what it is waiting for.",
    "report": "Write the curves, videos and samples of runs to one HTML page.",
    "recipes": "List the recipes, or copy them to ./recipes.",
}


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    parser = argparse.ArgumentParser(prog="rlhf", description="Learning from preferences.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    selected, args = parser.parse_known_args()
    with handle_user_errors():
        module = importlib.import_module(f"rlhf.cli.{selected.command}")
        module.main(parse_arguments(module.Arguments, args, prog=f"rlhf {selected.command}"))
