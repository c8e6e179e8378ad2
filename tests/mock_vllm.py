"""A loopback server with the endpoints of vLLM 0.35 that TRL's client calls.

It samples from a plain transformers model. The client is TRL's own, except that a queue replaces
its NCCL weight transport, and that it accepts a CPU.
"""

import logging
import queue
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
from flask import Flask, request
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM
from trl.generation import vllm_client
from werkzeug.serving import make_server

TIMEOUT_SECONDS = 60


class MockVLLM:
    """Serves the checkpoint at `path`. `model_config` overrides entries of `/server_info`."""

    def __init__(self, path, served_name=None, **model_config):
        self.model = self.updated_model = AutoModelForCausalLM.from_pretrained(path)
        self.weights = load_file(Path(path) / "model.safetensors")
        self.served_name, self.transport = served_name or path, queue.Queue()
        self.config = {
            "weight_transfer_config": {"backend": "nccl"},
            "model_config": {
                "dtype": "torch.float32",
                "logprobs_mode": "processed_logprobs",
                "max_model_len": 512,
                "quantization": None,
                **model_config,
            },
        }
        self.is_dev_mode, self.logit_scale, self.max_tokens = True, 1.0, 512
        self.error_status = None
        """If set, the HTTP status of every completion request."""
        self.requests, self.update_count = [], 0
        self._is_updating, self._lock = False, threading.Lock()

    def create_app(self):
        app = Flask(__name__)
        routes = {
            ("GET", "health"): lambda: "",
            ("GET", "v1/models"): lambda: {"data": [{"id": self.served_name}]},
            ("GET", "server_info"): self._get_server_info,
            ("GET", "get_world_size"): lambda: {"world_size": 1},
            ("POST", "init_weight_transfer_engine"): dict,
            ("POST", "start_weight_update"): self._start_weight_update,
            ("POST", "update_weights"): self._update_weights,
            ("POST", "finish_weight_update"): self._finish_weight_update,
            ("POST", "reset_prefix_cache"): self._reset_prefix_cache,
            ("POST", "v1/completions"): self._create_completions,
        }
        for (method, name), handler in routes.items():
            app.add_url_rule(f"/{name}", name, lambda handler=handler: handler(), methods=[method])
        return app

    def send_weights(self, iterator, group, src, post_iter_func):
        """Replaces `packed_nccl_broadcast_producer`. Like NCCL, it sends bytes with no names."""
        for item in iterator:
            self.transport.put(post_iter_func(item).view(-1).view(torch.uint8).clone())

    def _get_server_info(self):
        return {"vllm_config": self.config} if self.is_dev_mode else ("Not Found", 404)

    def _start_weight_update(self):
        self._is_updating = True
        return {}

    def _update_weights(self):
        update = request.json["update_info"]
        columns = update["names"], update["dtype_names"], update["shapes"]
        weights = {
            name: self.transport.get(timeout=TIMEOUT_SECONDS).view(getattr(torch, dtype)).view(size)
            for name, dtype, size in zip(*columns, strict=True)
        }
        shapes = [{name: x.shape for name, x in side.items()} for side in (weights, self.weights)]
        if not self._is_updating or shapes[0] != shapes[1]:
            return "the update does not match the checkpoint", 400
        self.weights = weights
        return {}

    def _finish_weight_update(self):
        dtype = getattr(torch, self.config["model_config"]["dtype"].removeprefix("torch."))
        state = {name: weight.to(dtype).float() for name, weight in self.weights.items()}
        self.updated_model = type(self.model).from_pretrained(
            None, config=self.model.config, state_dict=state, dtype=torch.float32
        )
        self._is_updating, self.update_count = False, self.update_count + 1
        return {}

    def _reset_prefix_cache(self):
        """Until this request, the previous weights affect the samples, as a stale cache would."""
        self.model = self.updated_model
        return {"success": True}

    def _create_completions(self):
        body = request.json
        if self.error_status:
            return "the engine is dead", self.error_status
        with self._lock:
            self.requests.append(body)
            return {"choices": [x for ids in body["prompt"] for x in self._sample(ids, body)]}

    @torch.no_grad()
    def _sample(self, prompt_ids, body):
        stop_ids = {*body.get("stop_token_ids", ())}
        stop_ids |= set() if body.get("ignore_eos") else {self.model.config.eos_token_id}
        generators = [torch.Generator().manual_seed(body["seed"] + k) for k in range(body["n"])]
        rows, steps = torch.tensor([prompt_ids] * body["n"]), []
        for _ in range(min(body["max_tokens"], self.max_tokens)):
            logits = self.logit_scale * self.model(rows, use_cache=False).logits[:, -1]
            log_probs = (logits / body["temperature"]).log_softmax(-1)
            pairs = zip(log_probs.exp(), generators, strict=True)
            token_ids = torch.stack([x.multinomial(1, generator=seeded) for x, seeded in pairs])
            rows = torch.cat([rows, token_ids], 1)
            steps.append(log_probs.gather(1, token_ids))
        completions = rows[:, len(prompt_ids) :].tolist()
        for token_ids, values in zip(completions, torch.cat(steps, 1).tolist(), strict=True):
            end = next((i + 1 for i, x in enumerate(token_ids) if x in stop_ids), len(token_ids))
            tokens = [f"token_id:{token_id}" for token_id in token_ids[:end]]
            top = [{token: value} for token, value in zip(tokens, values[:end], strict=True)]
            yield {
                "prompt_token_ids": prompt_ids,
                "token_ids": token_ids[:end],
                "logprobs": {"tokens": tokens, "token_logprobs": values[:end], "top_logprobs": top},
            }


@contextmanager
def serve_mock(mock):
    """Serve `mock` on a free loopback port, connect TRL's transport to it, and yield its URL."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, mock.create_app(), threaded=True)
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    check_transfer = vllm_client.VLLMClient._check_weight_transfer
    transport = {
        "is_vllm_available": lambda: True,
        "_HAS_STATEFUL_TRAINER_ENGINE": True,
        "get_ip": lambda: "127.0.0.1",
        "open_trainer_endpoint": lambda _: None,
        "packed_nccl_broadcast_producer": mock.send_weights,
    }
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(vllm_client, create=True, **transport))
        stack.enter_context(
            patch.object(
                vllm_client.VLLMClient,
                "_check_weight_transfer",
                lambda client, _: check_transfer(client, "cuda"),
            )
        )
        thread.start()
        stack.callback(thread.join)
        stack.callback(server.shutdown)
        yield f"http://127.0.0.1:{server.port}"
