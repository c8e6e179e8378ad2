"""Replaying a decoding step as a CUDA graph, which removes the cost of launching its kernels."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

_latest_captures: dict[torch.device, tuple[torch.cuda.Stream, torch.cuda.CUDAGraph]] = {}
"""Each capture reuses the stream and memory pool of the one before, so that memory does not grow.
Only the latest graph of a device may be replayed."""


def run_and_capture(
    function: Callable[[], Tensor], device: torch.device
) -> tuple[Tensor, Callable[[], Tensor]]:
    """Run `function` once, and capture it as a graph.

    Args:
        function: Reads its inputs from tensors whose addresses do not change.
        device: A CUDA device.

    Returns:
        The output, and a function that repeats the computation. That is `function` itself if it
        synchronizes with the host, as some mixtures of experts do, since a graph cannot.
    """
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            output = function()
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
    if any("called a synchronizing" in str(warning.message) for warning in caught):
        return output, function
    stream, previous = _latest_captures.get(device) or (torch.cuda.Stream(device), None)
    graph = torch.cuda.CUDAGraph()
    # `torch.cuda.graph` would also empty the allocator's cache, which training then has to refill.
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        graph.capture_begin(
            previous.pool() if previous else None, capture_error_mode="thread_local"
        )
        try:
            graph_output = function()
        finally:
            graph.capture_end()
    torch.cuda.current_stream(device).wait_stream(stream)
    _latest_captures[device] = stream, graph

    def replay_graph() -> Tensor:
        graph.replay()
        return graph_output

    return output, replay_graph
