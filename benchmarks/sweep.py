"""The CPU time of a whole sweep: today's, the release's, and the published package's in a plain loop.

Each side is a process with one thread, and its time includes its children's, such as the compiler's. The
compiler's cache starts empty. The time between a side's first and last finished condition gives its steady
rate, and all the rest is its start-up. The limit is the network's operations at the rate of a large matrix
product, which is timed again and again while the sides run.
"""

import argparse
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

ROOT = Path(__file__).parents[1]
RELEASE = "b0f2dfa"
SIZE, SEVERITY = 224, 3
LONG_SWEEP = 16_000  # passes: 1,000 images, clean and under 15 corruptions
NETWORKS = {
    "resnet50": ("timm", "timm.create_model('resnet50', num_classes=2)"),
    "vit-b": ("timm", "timm.create_model('vit_base_patch16_224', num_classes=2)"),
    "u-net": ("segmentation_models_pytorch as smp", "smp.Unet('resnet18', encoder_weights=None, classes=2)"),
}


class Timing(NamedTuple):
    """One side's CPU time."""

    start_up: float  # seconds
    steady: float  # seconds for one image under one condition

    def of(self, passes: int) -> float:
        return self.start_up + passes * self.steady


def cpu_seconds() -> float:
    """Of this process since it began, and of its finished children."""
    return sum(os.times()[:4])


def network(folder: Path) -> torch.nn.Module:
    return runpy.run_path(str(folder / "net.py"))["net"]()


def plain_loop(folder: Path, corruptions: list[str], batch_size: int) -> tuple[list[float], int]:
    """The CPU time at the end of each condition, and the number of images. One batch is enough for a rate."""
    import imagecorruptions
    from torchvision import transforms

    model, marks = network(folder), []
    to_input = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.5] * 3)])
    pictures = [np.array(Image.open(path)) for path in sorted(folder.glob("images/**/*.png"))[:batch_size]]
    if "glass_blur" in corruptions:  # numba compiles it at its first call, which is start-up
        imagecorruptions.corrupt(pictures[0], SEVERITY, "glass_blur")
    for name in (None, *corruptions):
        batch = [imagecorruptions.corrupt(image, SEVERITY, name) if name else image for image in pictures]
        with torch.no_grad():
            model(torch.stack([to_input(image) for image in batch])).softmax(1)
        marks.append(cpu_seconds())
    return marks, len(pictures)


def command(folder: Path, corruptions: list[str], options: list[str]) -> tuple[list[float], int]:
    """The same for `robustmed evaluate`, whose condition ends when its cell's file is put in place."""
    from robustbench_med.cli import main as robustmed

    marks, run = [], folder / f"run{os.getpid()}"

    def mark_cells(event: str, arguments: tuple[object, ...]) -> None:
        if event == "os.rename" and Path(str(arguments[1])).is_relative_to(run / "cells"):
            marks.append(cpu_seconds())

    sys.addaudithook(mark_cells)
    data = ["--data", folder / "images"]
    if (folder / "masks").exists():
        data = ["--data", folder, "--task", "segmentation", "--classes", "background,foreground"]
    usual = f"--size {SIZE} --mean 0.5,0.5,0.5 --std 0.5,0.5,0.5 --outputs logits --split all --device cpu"
    conditions = ["--corruption", ",".join(corruptions), "--severity", SEVERITY]
    arguments = [
        "--model",
        f"{folder}/net.py:net",
        *data,
        *usual.split(),
        *conditions,
        "--out",
        run,
        *options,
    ]
    robustmed(["evaluate", *map(str, arguments)], standalone_mode=False)
    return marks, len(list(folder.glob("images/**/*.png")))


def run_side(folder: Path, corruptions: list[str], kind: str, options: list[str]) -> None:
    """Be one side, and print its timing on the last line."""
    if kind == "loop":
        marks, images = plain_loop(folder, corruptions, batch_size=int(options[0]))
    else:
        marks, images = command(folder, corruptions, options)
    assert len(marks) == 1 + len(corruptions), marks
    of_a_condition = (marks[-1] - marks[0]) / len(corruptions)
    print(json.dumps(Timing(cpu_seconds() - len(marks) * of_a_condition, of_a_condition / images)))


def timed(folder: Path, corruptions: list[str], kind: str, options: list[str]) -> Timing:
    """Run one side in a process of its own, with empty caches."""
    caches = tempfile.mkdtemp(dir=folder.parent)
    environment = os.environ | {
        "PYTHONPATH": str(folder.parent / "release" if kind == "release" else ROOT),
        "OMP_NUM_THREADS": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # the time of a pool's workers would not be counted
        **dict.fromkeys(["TORCHINDUCTOR_CACHE_DIR", "XDG_CACHE_HOME", "ROBUSTMED_CACHE", "TMPDIR"], caches),
    }
    side = json.dumps([str(folder), corruptions, kind, options])
    done = subprocess.run(
        [sys.executable, __file__, "--side", side],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode or "runs without compiling" in done.stderr:
        raise SystemExit(f"{kind} {options} failed:\n{done.stderr}")
    return Timing(*json.loads(done.stdout.splitlines()[-1]))


def write_inputs(folder: Path, name: str, images: list[Path]) -> None:
    """The network's file, and the images, with made-up classes or masks."""
    library, call = NETWORKS[name]
    folder.mkdir()
    source = (
        f"import torch\nimport {library}\n\ndef net():\n    torch.manual_seed(0)\n    return {call}.eval()\n"
    )
    (folder / "net.py").write_text(source)
    for index, path in enumerate(images):
        image = Image.open(path).convert("RGB").resize((SIZE, SIZE))
        files = {f"images/{'ab'[index % 2]}/{index}.png": image}
        if name == "u-net":
            disc = np.hypot(*(np.indices((SIZE, SIZE)) - SIZE / 2)) < 30 + index % 40
            files = {
                f"images/{index}.png": image,
                f"masks/{index}.png": Image.fromarray(disc * np.uint8(255)),
            }
        for file, picture in files.items():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            picture.save(folder / file)


def flops_of(model: torch.nn.Module) -> int:
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    # The CPU's fused attention would not be counted.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, 3, SIZE, SIZE))
    return counter.get_total_flops()


def matrix_product_rates(side: int = 1536) -> list[float]:
    """Operations a second of CPU time, by torch's BLAS and by oneDNN. The CPU decides which is faster."""
    matrix, rates = torch.rand(side, side), []
    for operand in (matrix, matrix.to_mkldnn()):
        started = time.process_time()
        torch.nn.functional.linear(operand, operand)
        rates.append(2 * side**3 / (time.process_time() - started))
    return rates


def main() -> None:
    if sys.argv[1:2] == ["--side"]:
        folder, corruptions, kind, side_options = json.loads(sys.argv[2])
        run_side(Path(folder), corruptions, kind, side_options)
        return
    from robustbench_med.core.names import IMAGENET_C

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path, help="RGB images; 64 fill the release's batch")
    parser.add_argument("--network", choices=NETWORKS, default="resnet50")
    parser.add_argument("--corruptions", nargs="+", default=list(IMAGENET_C))
    parser.add_argument("--loop-batches", nargs="+", default=["4", "8", "16"], help="the plain loop's sizes")
    parser.add_argument("--jobs", type=int, default=1, help="how many sides run at once")
    options = parser.parse_args()
    sides = {
        "the release": ("release", []),
        "`--no-compile`": ("today", ["--no-compile"]),
        "`--compile`": ("today", ["--compile"]),
    } | {f"plain loop, batches of {size}": ("loop", [size]) for size in options.loop_batches}

    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(options.jobs) as pool:
        folder, release = Path(temporary, "inputs"), Path(temporary, "release")
        write_inputs(folder, options.network, options.images)
        release.mkdir()
        archive = subprocess.check_output(["git", "archive", RELEASE, "robustbench_med"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
        running = {
            name: pool.submit(timed, folder, options.corruptions, *side) for name, side in sides.items()
        }
        flops, rates = flops_of(network(folder)), [matrix_product_rates()]
        while not all(side.done() for side in running.values()):
            time.sleep(10)
            rates.append(matrix_product_rates())
        timings = {name: side.result() for name, side in running.items()}

    rate = max(map(statistics.median, zip(*rates, strict=True)))
    print(f"{options.network}, {len(options.images)} images, {len(options.corruptions)} corruptions.")
    print(f"The limit: {flops / 1e9:.1f} GFLOP at {rate / 1e9:.0f} GFLOP/s, {1000 * flops / rate:.0f} ms.")
    print(f"In brackets: computed for {LONG_SWEEP:,} passes, with the start-up.\n")
    print_table(timings, Timing(0, flops / rate))


def print_table(timings: dict[str, Timing], limit: Timing) -> None:
    loops = [timing for name, timing in timings.items() if name.startswith("plain loop")]
    best_loop = min(loops, key=lambda timing: timing.steady)
    print("| Side | Start-up, s | Steady, ms | Against the release | Against the best loop | Of the limit |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, timing in timings.items():
        ratios = [
            f"{form.format(other.steady / timing.steady)} "
            f"({form.format(other.of(LONG_SWEEP) / timing.of(LONG_SWEEP))})"
            for other, form in (
                (timings["the release"], "{:.2f}×"),
                (best_loop, "{:.2f}×"),
                (limit, "{:.0%}"),
            )
        ]
        print(f"| {name} | {timing.start_up:.0f} | {1000 * timing.steady:.0f} | {' | '.join(ratios)} |")


if __name__ == "__main__":
    main()
