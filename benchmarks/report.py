"""Time and size of a report on 4 methods × 3 seeds × 76 conditions × 3,005 images."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.special import softmax
from worlds import CLASSES, World

from robustbench_med.corruptions.suites import Plan
from robustbench_med.runs.importing import run_of_cells, store_imported
from robustbench_med.runs.schema import Cell, Slot


def main() -> None:
    world = World(np.random.default_rng(0), 3005, grouped=True)
    ids, groups = [str(index) for index in range(world.count)], [str(group) for group in world.groups]
    cells = [
        Cell(
            Slot(model=method, seed=seed, corruption=each.corruption, severity=each.severity),
            CLASSES,
            ids,
            groups,
            world.labels,
            softmax(world.logits(0.8) + world.rng.normal(0, rank * each.severity / 4, (3005, 5)), axis=1),
        )
        for rank, method in enumerate(["simplex", "diffmic", "bgdb", "baseline"], 1)
        for seed in (42, 123, 999)
        for each in (corruptor.condition for corruptor in Plan(suites=["imagenet-c"]).corruptors(None))
    ]
    with tempfile.TemporaryDirectory() as folder:
        out = Path(sys.argv[1] if len(sys.argv) > 1 else f"{folder}/report")
        run = run_of_cells(Path("simulated"), cells, ordinal=True)
        store_imported([run], Path(folder, "run"), bins=None, overwrite=False)
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "robustbench_med", "report", f"{folder}/run", "--out", out], check=True
        )
        seconds, size = time.perf_counter() - started, (out / "report.html").stat().st_size
    print(f"{len(cells)} cells: {seconds:.0f} s, and {size / 1e6:.1f} MB of HTML")


if __name__ == "__main__":
    main()
