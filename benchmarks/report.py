"""Time, memory and size of `robustmed report`, as the classes, the methods and the conditions grow.

Each case runs in a process of its own. Name cases to run only those: python benchmarks/report.py methods
"""

import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
from scipy.special import softmax

from robustbench_med.core.conditions import CLEAN, Condition
from robustbench_med.core.names import IMAGENET_C
from robustbench_med.formats.run import Cell, Slot
from robustbench_med.runs.predictions.importing import run_of_cells, store_imported

FEW = [CLEAN, *(Condition(name, step) for name in IMAGENET_C[:3] for step in (1, 3, 5))]
ALL = [CLEAN, *(Condition(name, step) for name in IMAGENET_C for step in range(1, 6))]
# The classes, methods, seeds, conditions and images.
CASES = {
    "classes": [(classes, 4, 1, FEW, 400) for classes in (25, 40, 50, 100)],
    "methods": [(7, methods, 1, FEW, 400) for methods in (12, 25, 50, 100)],
    "study": [(5, 4, 3, ALL, 3005)],
}


def store_run(out, classes, methods, seeds, conditions, images):
    """Simulate methods of nearly equal skill, so that the best one changes from condition to condition."""
    rng = np.random.default_rng(0)
    labels, ids = rng.integers(classes, size=images), [str(index) for index in range(images)]
    names = tuple(f"class {index}" for index in range(classes))
    cells = []
    for method, seed, condition in product(range(methods), range(seeds), conditions):
        logits = rng.normal(size=(images, classes)) + (3 - condition.severity / 3) * np.eye(classes)[labels]
        slot = Slot(model=f"method {method}", seed=seed, **condition._asdict())
        cells.append(Cell(slot, names, ids, ids, labels, softmax(logits, axis=1)))
    run = run_of_cells(Path("simulated"), cells, (), ordinal=False)
    store_imported([run], out, bins=None, overwrite=False)


def measure(case):
    """The seconds, the peak resident megabytes, and the megabytes of HTML."""
    with tempfile.TemporaryDirectory() as folder:
        store_run(Path(folder, "run"), *case)
        started = time.perf_counter()
        command = [
            sys.executable,
            "-m",
            "robustbench_med",
            "report",
            f"{folder}/run",
            "--out",
            f"{folder}/out",
        ]
        _, status, usage = os.wait4(subprocess.Popen(command, stderr=subprocess.DEVNULL).pid, 0)
        if status:
            raise SystemExit(f"The report failed for {case[:3]}.")
        size = Path(folder, "out/report.html").stat().st_size
    return (
        time.perf_counter() - started,
        usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
        size / 1e6,
    )


def main():
    print("| Classes | Methods × seeds | Conditions | Images | Seconds | Peak MB | × the first | HTML, MB |")
    print("|--:" * 8 + "|")
    for name in sys.argv[1:] or CASES:
        first = None
        for case in CASES[name]:
            seconds, peak, size = measure(case)
            first = first or peak
            classes, methods, seeds, conditions, images = case
            about = f"{classes} | {methods} × {seeds} | {len(conditions)} | {images:,}"
            print(f"| {about} | {seconds:.0f} | {peak:.0f} | {peak / first:.2f} | {size:.1f} |", flush=True)


if __name__ == "__main__":
    main()
