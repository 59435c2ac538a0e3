"""How far a checkpoint's predictions move with the batch size, in each precision."""

import argparse
import tempfile
import warnings

import numpy as np

import robustbench_med as rm


def predictions(options: argparse.Namespace, precision: str, batch_size: int) -> np.ndarray:
    with tempfile.TemporaryDirectory() as run, warnings.catch_warnings(action="ignore"):
        sweep = {"corruption": ["shot", "motion"], "severity": 3, "limit": options.limit}
        rm.evaluate(
            options.model, device=options.device, precision=precision, batch_size=batch_size, out=run, **sweep
        )
        return rm.load_run(run).predictions().filter(like="prob_").to_numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--limit", type=int, default=500)
    options = parser.parse_args()
    usual = {precision: predictions(options, precision, 64) for precision in ("fp32", "bf16")}
    pairs = {
        f"{name}, batches of {size} and 64": (predictions(options, name, size), usual[name])
        for name in usual
        for size in (1, 7)
    }
    print("| Between | Largest change | Changes over 0.01 | Changed decisions |\n|---|--:|--:|--:|")
    for name, (first, second) in (pairs | {"bf16 and fp32": (usual["bf16"], usual["fp32"])}).items():
        changes, flips = np.abs(first - second).max(axis=1), (first.argmax(1) != second.argmax(1)).sum()
        print(f"| {name} | {changes.max():.1e} | {(changes > 0.01).sum()} | {flips} of {len(first):,} |")


if __name__ == "__main__":
    main()
