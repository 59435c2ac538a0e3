"""What a model costs: latency, throughput, FLOPs, parameters and peak memory."""

import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from robustbench_med.compute.allocator import freed_memory_kept
from robustbench_med.compute.devices import device_name, inference
from robustbench_med.core.console import progress
from robustbench_med.evaluation.model_sources import LoadedModel
from robustbench_med.models.classifier import Batch
from robustbench_med.runs.schema import Cost

FLOP_CONVENTION = "torch's FlopCounterMode: 2 per multiply-add, in convolutions and matrix products"


@freed_memory_kept()
def profile(
    models: Sequence[LoadedModel], device: torch.device, precision: str, batch_size: int, rounds: int
) -> list[Cost]:
    """The cost of each model, from uint8 images at its input size, on the device, to probabilities.

    The models take turns in each round, so that a drift in the machine's speed hits them alike.
    """

    def run(model: LoadedModel, count: int) -> None:
        side = model.network_classifier.preprocessing.input_size
        with inference(device, precision):
            model.classifier.infer(Batch(images[side][:count], [str(index) for index in range(count)]))
        if device.type != "cpu":
            torch.accelerator.synchronize(device)

    generator = torch.Generator().manual_seed(0)
    images = {
        side: torch.randint(256, (batch_size, 3, side, side), generator=generator).to(device, torch.uint8)
        for side in {model.network_classifier.preprocessing.input_size for model in models}
    }
    alone: list[list[float]] = [[] for _ in models]
    batched: list[list[float]] = [[] for _ in models]
    with progress("Timing", rounds + 1) as advance:
        for _ in range(rounds + 1):  # the first warms up
            for index, model in enumerate(models):
                alone[index].append(statistics.median(_seconds(partial(run, model, 1)) for _ in range(3)))
                batched[index].append(_seconds(partial(run, model, batch_size)))
            advance(1)

    costs = []
    for model, single, whole in zip(models, alone, batched, strict=True):
        network = model.network_classifier.network
        weights = sum(tensor.nbytes for tensor in (*network.parameters(), *network.buffers()))
        costs.append(
            Cost(
                model=model.record.name,
                seed=model.record.seed,
                weights=model.record.weights,
                latency_ms=1000 * statistics.median(single[1:]),
                images_per_second=batch_size / statistics.median(whole[1:]),
                gflops=count_flops(partial(run, model, 1)) / 1e9,
                parameters=sum(tensor.numel() for tensor in network.parameters()),
                peak_memory_mb=(weights + peak_bytes(partial(run, model, batch_size), device)) / 2**20,
                input_size=model.network_classifier.preprocessing.input_size,
                batch_size=batch_size,
                precision=precision,
                device=device_name(device),
                flop_convention=FLOP_CONVENTION,
            )
        )
    return costs


def _seconds(work: Callable[[], None]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def count_flops(work: Callable[[], object]) -> int:
    """Count the FLOPs of `work`, with fused attention off, since the counter cannot see into it."""
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            work()
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
    return int(counter.get_total_flops())


def peak_bytes(work: Callable[[], object], device: torch.device) -> int:
    """The most that torch has allocated at once during `work`, above what it had before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler writes to stderr
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as trace:
        work()
    with tempfile.TemporaryDirectory() as folder:
        trace.export_chrome_trace(f"{folder}/trace.json")
        events = json.loads(Path(folder, "trace.json").read_bytes())["traceEvents"]
    held = peak = 0
    for event in sorted((e for e in events if e.get("name") == "[memory]"), key=lambda e: e["ts"]):
        held += event["args"]["Bytes"]
        peak = max(peak, held)
    return peak
