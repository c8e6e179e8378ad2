"""The labelling page's latency while a run trains, with a script that presses keys in Chromium.

python benchmarks/page_speed.py atari_pong
"""

import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import tyro
from playwright.sync_api import Page, sync_playwright

RECIPES_DIRECTORY = Path(__file__).resolve().parents[1] / "recipes"
ANSWER_COUNT = 30
RECORD_LATENCIES = """() => {
    window.latencies = [];
    let keyTime = null;
    addEventListener("keydown", event => { keyTime = event.timeStamp; }, true);
    new MutationObserver(() => {
        // The state "appearing" begins when every clip of the next query is playing.
        if (keyTime === null || document.body.dataset.state !== "appearing") return;
        latencies.push(performance.now() - keyTime);
        keyTime = null;
    }).observe(document.body, {attributeFilter: ["data-state"]});
}"""


def answer_pairs(page: Page, delay_seconds: float) -> float:
    """Answer `ANSWER_COUNT` pairs, each after `delay_seconds`. Return the mean seconds per pair."""
    start_time = time.perf_counter()
    for _ in range(ANSWER_COUNT):
        page.wait_for_selector("body[data-state=ready]", timeout=120_000)
        time.sleep(delay_seconds)
        page.keyboard.press("ArrowLeft")
    return (time.perf_counter() - start_time) / ANSWER_COUNT


def measure_page(page: Page) -> dict[str, float]:
    answer_pairs(page, 0)  # This starts the training, and empties the queue of rendered pairs.
    seconds_per_pair = answer_pairs(page, 0)
    time.sleep(10)
    page.evaluate(RECORD_LATENCIES)
    answer_pairs(page, max(0.8, seconds_per_pair))
    latencies = page.evaluate("latencies")
    return {
        "seconds_per_pair": seconds_per_pair,
        "median_ms": median(latencies),
        "worst_ms": max(latencies),
    }


def main(recipe: str, /) -> None:
    with TemporaryDirectory() as output_directory, sync_playwright() as playwright:
        flags = ["--labeller", "human", "--port", "0", "--out", output_directory]
        command = [sys.executable, RECIPES_DIRECTORY / f"{recipe}.py", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                matches = (re.match("Label at (.*)", line) for line in process.stdout)
                page = browser.new_page()
                page.goto(next(filter(None, matches))[1])
                print(json.dumps(measure_page(page)))
            finally:
                process.kill()


if __name__ == "__main__":
    tyro.cli(main)
