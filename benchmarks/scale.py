"""Time and peak memory at HAM10000's number of rows and at ten times that. Linux only."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from memory import make_images, peak_heap_mb

ROWS = 10_016


def main() -> None:
    rng, figures = np.random.default_rng(0), {}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["ROBUSTMED_CACHE"] = f"{folder}/cache"
        for count in (ROWS, 10 * ROWS):
            make_images(Path(str(count)), count, count)
            paths = [path.relative_to(str(count)) for path in Path(str(count)).glob("*/*")]
            table = pd.DataFrame({"id": paths, "label": rng.integers(7, size=count)})
            table["group"] = rng.integers(count, size=count)
            table.to_csv(f"{count}/labels.csv", index=False)
            table.join(pd.DataFrame(rng.dirichlet(np.ones(7), count)).add_prefix("prob_")).to_csv("p.csv")
            for command in (f"audit {count} --size 32", "score p.csv"):
                started = time.perf_counter()
                peak = peak_heap_mb(command)
                figures.setdefault(command.split()[0], []).append((time.perf_counter() - started, peak))
    for name, ((seconds, peak), (more_seconds, more_peak)) in figures.items():
        print(f"{name}: {seconds:.1f} s → {more_seconds:.1f} s ({more_seconds / seconds:.1f}×), ", end="")
        print(f"{peak:.0f} MB → {more_peak:.0f} MB ({more_peak / peak:.1f}×)")


if __name__ == "__main__":
    main()
