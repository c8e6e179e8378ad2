"""A judge on llama.cpp's server, which must be on PATH. It reuses the previous prompt's prefix."""

import json
import resource
import socket
import subprocess
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import torch
from harness import USES_BFLOAT16, StepTimer, run_case
from inputs import tokenize_judge_prompts
from to_gguf import write_gguf
from transformers import AutoTokenizer

TIMEOUT_SECONDS = 300


def time_judge(timer: StepTimer, model: str, data: str) -> dict[str, float]:
    prompts = tokenize_judge_prompts(AutoTokenizer.from_pretrained(model), data)
    write_gguf(model, Path("judge.gguf"), USES_BFLOAT16)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = f"--model judge.gguf --host 127.0.0.1 --port {port} --parallel 1 --ctx-size 2048"
    server = subprocess.Popen(
        ["llama-server", *flags.split(), "--threads", str(torch.get_num_threads())]
    )
    try:
        while not _is_ready(port):
            if server.poll() is not None:
                raise RuntimeError(f"llama-server exited with status {server.returncode}")
            time.sleep(0.2)
        timer.record(0)
        for prompt in prompts:
            body = {"prompt": prompt, "n_predict": 1, "n_probs": 20, "cache_prompt": True}
            if (status := _send_request(port, "POST", "/completion", json.dumps(body))) != 200:
                raise RuntimeError(f"llama-server answered with status {status}")
        timer.record(len(prompts) / 2)
    finally:
        server.terminate()
        server.wait()
    return {"gib": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20}


def _send_request(port: int, method: str, path: str, body: str | None = None) -> int:
    with closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request(method, path, body, {"Content-Type": "application/json"})
        return connection.getresponse().status


def _is_ready(port: int) -> bool:
    try:
        return _send_request(port, "GET", "/health") == 200
    except ConnectionError:
        return False


if __name__ == "__main__":
    run_case(time_judge)
