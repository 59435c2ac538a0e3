"""Tests and measures one device, with no download, and writes a page of figures. `make gpu` runs it."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import robustbench_med as rm
from robustbench_med.analysis.measure import measure_cell
from robustbench_med.compute.allocator import freed_memory_kept
from robustbench_med.compute.devices import check_precision, device_name, inference, pick_device
from robustbench_med.corruptions.corruptor import NO_CORRUPTION, Corruptor, create_corruptor
from robustbench_med.corruptions.registry import CORRUPTIONS, Operation
from robustbench_med.corruptions.suites import OF_THE_DATASET, SUITES
from robustbench_med.data.layouts.synthetic import draw_fundus
from robustbench_med.evaluation.prepare import prepare_command
from robustbench_med.evaluation.sweep import Sweep
from robustbench_med.formats.cell_file import write_cell
from robustbench_med.metrics import DEFAULT_BINS
from robustbench_med.models.checkpoint import header_of
from robustbench_med.options.sweep import SweepOptions

ROOT = Path(__file__).resolve().parents[1]
TESTS = [
    "test_device.py",
    "test_randomness.py",
    "test_corruptions.py::TestEveryCorruption::test_does_not_depend_on_batch_or_order",
]
SHARE_TARGETS = {"fp32": 0.9, "bf16": 0.8}  # of the bare network's throughput
SIMPLEX_TARGET = 1.15  # times the baseline's time
SECONDS_A_CELL = 1.0  # at most, so that a slow card gets fewer images


@dataclass
class Bench:
    """One device's trial. On the CPU it is a rehearsal, with few images."""

    device: torch.device
    folder: Path
    failures: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.rehearsal = self.device.type == "cpu"
        self.count, self.batch_size = (60, 4) if self.rehearsal else (3072, 64)
        self.precisions = [
            each for each in SHARE_TARGETS if _works(lambda p=each: check_precision(p, self.device))
        ]
        named = {each.operation: name for name, each in reversed(CORRUPTIONS.items())}
        usable = {
            op: name for op, name in named.items() if _works(lambda name=name: create_corruptor(name, 3))
        }
        self.corruptors = {operation: create_corruptor(name, 3) for operation, name in usable.items()}
        self.left_out = sorted(set(named.values()) - set(usable.values()))
        drawn = [draw_fundus(index % 2 * 4, np.random.default_rng(index), 224) for index in range(64)]
        for index in range(self.count):
            (label := self.folder / "data" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.roll(drawn[index % 64], index // 64, 0)).save(label / f"{index}.jpg")

    def judged(self, what: str, passed: bool) -> str:
        if not passed:
            self.failures.append(what)
        return "passed" if passed else "**FAILED**"

    def tests(self) -> Iterator[str]:
        paths = [str(ROOT / "tests" / each) for each in TESTS]
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--device", str(self.device), *paths]
        done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=ROOT)
        lines = (done.stdout + done.stderr).strip().splitlines()
        print(*lines[-200:], sep="\n", file=sys.stderr)
        yield f"The device tests {self.judged('tests', done.returncode == 0)}.\n"
        yield from [
            "```",
            *(line for line in lines if line.startswith(("FAILED", "ERROR"))),
            lines[-1],
            "```",
        ]

    def training(self) -> Iterator[str]:
        precision = self.precisions[-1]
        yield f"One epoch of ResNet-50 at 224 px, in {precision} and batches of {self.batch_size // 2}.\n"
        yield "| Method | Stage | Images/s | Loss |\n|---|---|--:|--:|"
        for method, own in (("baseline", {}), ("simplex", {"head_epochs": 1, "cached_views": 1})):
            keys = {"pretrained": False, "batch_size": self.batch_size // 2, "learning_rate": 3e-4, **own}
            options = {
                "backbone": "resnet50",
                "epochs": 1,
                "device": str(self.device),
                "precision": precision,
            }
            header = header_of(
                rm.train(method, self.folder / "data", self.folder / method, set=keys, **options)
            )
            images = len(self.sweep(method, "fp32", split="train").rows)
            for epoch in header.history:
                yield f"| {method} | {epoch.stage} | {images / epoch.seconds:.0f} | {epoch.loss:.3f} |"

    def sweep(self, method: str, precision: str, **options: object) -> Sweep:
        usual = {"split": "all", "device": self.device, "batch_size": self.batch_size}
        return prepare_command(
            [self.folder / method], None, SweepOptions.of(usual | {"precision": precision} | options)
        )

    def agreement(self) -> Iterator[str]:
        yield "| What | Largest difference | Limit | |\n|---|--:|--:|---|"
        images, shares = torch.from_numpy(self.sweep("baseline", "fp32").data.images(np.arange(4))), {}
        for each in self.corruptors.values():
            host, device = (each.apply(images.to(on), "abcd", 0).cpu() for on in ("cpu", self.device))
            shares[each.condition.corruption] = float(((host.int() - device).abs() > 1).float().mean())
        worst = max(shares, key=shares.__getitem__)
        what = f"Share of pixels over one grey level from the CPU's ({worst})"
        yield f"| {what} | {shares[worst]:.1e} | 1e-3 | {self.judged('pixels', shares[worst] <= 1e-3)} |"
        for method in ("baseline", "simplex"):

            def predicted(precision: str, method: str = method, **options: object) -> np.ndarray:
                sweep = self.sweep(
                    method, precision, limit=4 if self.rehearsal else 64, sigma=0.05, **options
                )
                return np.stack([cell.probabilities for cell in sweep.cells()])

            gap = np.abs(predicted("fp32") - predicted("fp32", device="cpu", batch_size=8)).max()
            outcome = self.judged(method, gap <= 1e-2)
            yield f"| {method}'s probabilities from the CPU's | {gap:.1e} | 1e-2 | {outcome} |"
            for precision in self.precisions:
                gap = np.abs(predicted(precision) - predicted(precision, batch_size=3)).max()
                yield f"| {method}'s in {precision}, from those in batches of 3 | {gap:.1e} | | |"

    def throughput(self) -> Iterator[str]:
        yield (
            "The share of the bare ResNet-50's throughput that a sweep keeps, with reading, scoring and "
            "storing. Each corruption's code is timed once, at severity 3; a suite's time is their sum.\n"
        )
        for precision in self.precisions:
            yield from self._throughput_in(precision)

    def _throughput_in(self, precision: str) -> Iterator[str]:
        each = self._bare_seconds(self.sweep("baseline", precision))
        limit = self.batch_size * int(
            np.clip(SECONDS_A_CELL / each / self.batch_size, 1, self.count // self.batch_size)
        )
        baseline, simplex = (self.sweep(method, precision, limit=limit) for method in ("baseline", "simplex"))
        clean = [
            min(self._cell_seconds(sweep, NO_CORRUPTION) for _ in range(2)) for sweep in (baseline, simplex)
        ]
        seconds = {operation: self._cell_seconds(baseline, own) for operation, own in self.corruptors.items()}
        noise = self._cell_seconds(baseline, create_corruptor("gaussian_sweep", 0.1))
        shares, target = {}, SHARE_TARGETS[precision]
        for name, suite in SUITES.items():
            operations: list[Operation] = [CORRUPTIONS[each].operation for each in suite.corruptions]
            if times := [seconds[op] for op in operations if op in seconds] + [noise] * len(suite.sigmas):
                shares[name] = each * limit / np.mean(times)
        lowest = min((name for name in shares if name.startswith(OF_THE_DATASET)), key=shares.__getitem__)
        slowest = max(seconds, key=seconds.__getitem__)
        yield f"| {precision}: {1 / each:.0f} images/s bare, {limit} a cell | Figure | Target | |"
        yield "|---|--:|--:|---|"
        for name in (name for name in shares if name == lowest or not name.startswith(OF_THE_DATASET)):
            title = f"{name}, the lowest of MedMNIST-C's" if name == lowest else name
            yield f"| {title} | {shares[name]:.0%} | {target:.0%} | {self._met(shares[name] >= target)} |"
        name, share = self.corruptors[slowest].condition.corruption, each * limit / seconds[slowest]
        yield f"| {name}, the slowest corruption | {share:.0%} | | |"
        outcome = self._met((ratio := clean[1] / clean[0]) <= SIMPLEX_TARGET)
        yield f"| simplex's time over the baseline's | {ratio:.2f}× | {SIMPLEX_TARGET}× | {outcome} |\n"

    def _met(self, reached: bool) -> str:
        return "for a GPU" if self.rehearsal else "met" if reached else "**missed**"

    @freed_memory_kept()
    def _bare_seconds(self, sweep: Sweep) -> float:
        """The network alone, for each image of a batch that is on the device already."""
        classifier, times = sweep.models[0].base, []
        inputs = classifier.inputs(sweep.batch(NO_CORRUPTION, slice(self.batch_size)).images)
        repeats = 1 if self.rehearsal else 8
        for _ in range(4):
            started = time.perf_counter()
            with inference(self.device, sweep.options.precision):
                [classifier.network(inputs) for _ in range(repeats)][-1].cpu()
            times.append(time.perf_counter() - started)
        return min(times) / repeats / len(inputs)

    def _cell_seconds(self, sweep: Sweep, corruptor: Corruptor) -> float:
        sweep.corruptors, started = [corruptor], time.perf_counter()
        for cell in sweep.cells():
            write_cell(self.folder / "cell.parquet", cell, "")
            measure_cell(cell, DEFAULT_BINS)
        return time.perf_counter() - started


def _works(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except rm.InputError:
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N or mps; cpu for a rehearsal")
    parser.add_argument("--out", type=Path, default=Path("build/gpu.md"))
    options, started = parser.parse_args(), time.monotonic()
    try:
        device = pick_device(options.device)
    except rm.InputError as error:
        parser.error(f"{error} For a rehearsal: make gpu DEVICE=cpu")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter(
        "ignore", rm.RobustmedWarning
    )  # these models learn nothing, and are tested on all images
    with (
        tempfile.TemporaryDirectory() as folder,
        options.out.open("w", encoding="utf-8", buffering=1) as page,
    ):
        os.environ |= {"ROBUSTMED_CACHE": folder, "HF_HUB_OFFLINE": "1"}
        bench = Bench(device, Path(folder))

        def say(text: str) -> None:
            for file in (page, sys.stdout):
                print(text, file=file, flush=True)

        say(f"# robustmed {rm.__version__} on {device_name(device)}\n")
        say(f"torch {torch.__version__}, {os.cpu_count()} CPU cores, {bench.count:,} synthetic images.")
        if bench.rehearsal:
            say("A rehearsal: the CPU is compared with itself, and no figure says anything of a GPU.")
        if bench.left_out:
            say(f"Left out since OpenCV does not load: {', '.join(bench.left_out)}.")
        for section in (bench.tests, bench.training, bench.agreement, bench.throughput):
            say(f"\n## {section.__name__.capitalize()}\n")
            for line in section():
                say(line)
        say(
            f"It took {(time.monotonic() - started) / 60:.1f} minutes. "
            f"Failed: {', '.join(bench.failures) or 'nothing'}."
        )
    sys.exit(bool(bench.failures))


if __name__ == "__main__":
    main()
