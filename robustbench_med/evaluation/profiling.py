"""What a model costs: latency, throughput, FLOPs, parameters and peak memory."""

import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from robustbench_med.compute.allocator import freed_memory_kept
from robustbench_med.compute.devices import check_precision, device_name, inference, pick_device
from robustbench_med.core.console import progress
from robustbench_med.core.errors import InputError
from robustbench_med.data.images.fit import UsersFit, create_fit
from robustbench_med.evaluation.loaded_model import LoadedModel, Target, load_models
from robustbench_med.evaluation.model_sources import ModelSource
from robustbench_med.formats.run import Cost
from robustbench_med.models.classifier import Batch
from robustbench_med.models.foreign.torchscript import unfused
from robustbench_med.options.data import FITS, DataOptions
from robustbench_med.options.sweep import ComputeOptions
from robustbench_med.runs.folder import RunFolder
from robustbench_med.tasks import task_named

FLOP_CONVENTION = "torch's FlopCounterMode: 2 per multiply-add, in convolutions and matrix products"


def profile_command(
    sources: Sequence[ModelSource],
    reading: DataOptions,
    compute: ComputeOptions,
    batch_size: int,
    rounds: int,
    out: Path | None,
) -> list[Cost]:
    """Measure what the command asks for. The run `out` gets the costs, and tells the size and the classes."""
    device, precision = pick_device(compute.device), compute.precision
    check_precision(precision, device)
    manifest = RunFolder(out).load().manifest if out else None
    stored = manifest.protocol if manifest else None
    transform = next((each.transform for each in sources if each.transform), None)
    name = reading.given().get("fit") or (stored.fit if stored and stored.fit in FITS else None)
    size = reading.size or (stored.size if stored else None)
    fit = UsersFit.of(transform, "transform") if transform and not name else create_fit(name, size)
    if isinstance(fit, UsersFit) and fit.shape is None:
        if not size:
            raise InputError(f"{fit.pipeline.label} does not fix the images' size. Give it: --size N")
        fit = replace(fit, shape=(size, size))
    target = Target(fit, stored.classes, task_named(stored.task)) if stored else Target(fit)
    loaded = load_models(sources, target, device, precision)
    held = {model.weights for model in manifest.models} if manifest else None
    if strangers := [
        each.record.name for each in loaded if held is not None and each.record.weights not in held
    ]:
        raise InputError(f"The run {out} holds no results of {', '.join(strangers)}. Evaluate first.")
    costs = profile(loaded, device, precision, batch_size, rounds)
    if out:
        RunFolder(out).add_costs(costs)
    return costs


@freed_memory_kept()
def profile(
    models: Sequence[LoadedModel], device: torch.device, precision: str, batch_size: int, rounds: int
) -> list[Cost]:
    """The cost of each model, from uint8 images at its input size, on the device, to probabilities.

    The models take turns in each round, so that a drift in the machine's speed hits them alike.

    Args:
        models: already on the device.
        device: where they are timed.
        precision: "fp32" or "bf16".
        batch_size: for the throughput and the peak memory. The latency is that of one image.
        rounds: of timing, after one that warms up. The median counts.
    """

    def run(model: LoadedModel, count: int) -> None:
        batch = Batch(images[model.base.input_shape][:count], [str(index) for index in range(count)])
        with inference(device, precision):
            model.classifier.infer(batch)
        if device.type != "cpu":
            torch.accelerator.synchronize(device)

    generator = torch.Generator().manual_seed(0)
    most = max(batch_size, *(model.base.batch_sizes[0] for model in models))
    images = {
        shape: torch.randint(256, (most, 3, *shape), generator=generator).to(device, torch.uint8)
        for shape in {model.base.input_shape for model in models}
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
    for model, image_seconds, batch_seconds in zip(models, alone, batched, strict=True):
        gflops = parameters = memory = None
        weights = model.base.weights()
        if weights is not None:
            held = sum(tensor.nbytes for tensor in (*weights, *model.base.network.buffers()))
            parameters = sum(tensor.numel() for tensor in weights)
            at_once = model.base.batch_sizes[0]  # or a graph's filler would be counted for the one image
            with unfused(model.base.network):
                gflops = count_flops(partial(run, model, at_once)) / at_once / 1e9
            memory = (held + peak_bytes(partial(run, model, batch_size), device)) / 2**20
        costs.append(
            Cost(
                model=model.record.name,
                seed=model.record.seed,
                weights=model.record.weights,
                latency_ms=1000 * statistics.median(image_seconds[1:]),
                images_per_second=batch_size / statistics.median(batch_seconds[1:]),
                gflops=gflops,
                parameters=parameters,
                peak_memory_mb=memory,
                input_size=min(model.base.input_shape),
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
    allocations = [event for event in events if event.get("name") == "[memory]"]
    for event in sorted(allocations, key=lambda event: event["ts"]):
        held += event["args"]["Bytes"]
        peak = max(peak, held)
    return peak
