"""A mock OpenAI-compatible server on the loopback interface."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


def create_completion(top_logprobs=(("2", -0.2), ("1", -2.0)), prompt_tokens=999):
    entries = [{"token": token, "logprob": log_prob} for token, log_prob in top_logprobs]
    logprobs = {"content": [entries[0] | {"top_logprobs": entries}]} if entries else None
    choice = {"message": {"role": "assistant", "content": "Because."}, "logprobs": logprobs}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": prompt_tokens}}


def create_error(status, message):
    return status, {"error": {"message": message}}


@pytest.fixture
def judge_server():
    """Answers with `server.respond(request)`: a status and a body, or None to disconnect."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            mock.requests.append(request | {"path": self.path, "headers": self.headers.items()})
            if response := mock.respond(request):
                status, body = response
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Retry-After-Ms", "1")
                self.end_headers()
                self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        def log_message(self, *arguments):
            """Suppress the access log."""

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as mock:
        mock.requests, mock.respond = [], lambda _: create_completion()
        mock.url = f"http://127.0.0.1:{mock.server_port}/v1"
        threading.Thread(target=mock.serve_forever, args=[0.01]).start()
        yield mock
        mock.shutdown()
