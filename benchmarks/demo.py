"""The CPU time of `robustmed demo` beside an earlier commit's, and how its baseline degrades for each seed.

Run it in a git checkout. Both demos run at once, so that they meet the same load. Each has a process of its
own with one thread, a fresh copy of its package and an empty cache. Start-up is included.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = "robustbench_med"


def run_demo(folder: Path) -> tuple[float, list[str]]:
    """Run the demo of the package in a folder, and give its CPU seconds and the lines that it printed."""
    settings = {"PYTHONPATH": str(folder), "ROBUSTMED_CACHE": str(folder / "cache"), "OMP_NUM_THREADS": "1"}
    log = folder / "console.txt"
    with log.open("w") as console:
        process = subprocess.Popen(
            [sys.executable, "-m", PACKAGE, "demo"],
            cwd=folder,
            env=os.environ | settings | {"CUDA_VISIBLE_DEVICES": ""},
            stdout=console,
            stderr=console,
        )
        _, status, usage = os.wait4(process.pid, 0)
    printed = log.read_text(encoding="utf-8")
    if status:
        raise SystemExit(f"The demo in {folder} failed:\n{printed}")
    return usage.ru_utime + usage.ru_stime, printed.splitlines()


def print_degradation(folder: Path, printed: list[str], seeds: list[int]) -> None:
    """Repeat the demo's first command with other seeds, and print each baseline's QWK under shot noise."""
    import robustbench_med as rm
    from robustbench_med.cli import main as robustmed

    training = next(line for line in printed if line.startswith("$ robustmed train baseline"))
    *arguments, _ = shlex.split(training)[2:]  # it ends with --out and a path
    for seed in seeds:
        checkpoint = str(folder / f"seed{seed}.safetensors")
        robustmed([*arguments, checkpoint, "--seed", str(seed)], standalone_mode=False)
        table = rm.evaluate(checkpoint, corruption="shot", severity=[1, 3, 5])
        print(f"Seed {seed}, QWK when clean and at severities 1, 3 and 5: {table.qwk.round(2).tolist()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="b0f2dfa", help="the earlier commit; by default release 0.1.0")
    parser.add_argument("--seeds", type=int, nargs="*", default=[], help="train the baseline with these too")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        earlier, present = Path(temporary, "earlier"), Path(temporary, "present")
        archive = Path(temporary, "earlier.tar")
        subprocess.run(["git", "archive", "-o", archive, options.against, PACKAGE], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, earlier)
        shutil.copytree(ROOT / PACKAGE, present / PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
        with ThreadPoolExecutor() as pool:
            (earlier_seconds, earlier_lines), (seconds, lines) = pool.map(run_demo, [earlier, present])
        print(*lines, sep="\n")
        print(f"\n{options.against}: {earlier_seconds:.0f} s of CPU, {len(earlier_lines)} lines")
        print(f"This checkout: {seconds:.0f} s of CPU, {len(lines)} lines")
        print(f"{earlier_seconds / seconds:.2f}× as fast")
        if options.seeds:
            print_degradation(present, lines, options.seeds)


if __name__ == "__main__":
    main()
