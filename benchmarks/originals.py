"""What keeping decoded images saves, and the peak memory of a fault on 4,000×3,000 px images, in one run."""

import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from robustbench_med.corruptions.corruptor import create_corruptor
from robustbench_med.data.dataset import open_dataset
from robustbench_med.data.layouts.synthetic import draw_fundus
from robustbench_med.data.spec import DataSpec
from robustbench_med.evaluation.batches import CorruptedBatches

COUNT, SIZE = 8, (4000, 3000)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ROBUSTMED_CACHE"] = str(Path(folder, "cache"))
        for index in range(COUNT):
            path = Path(folder, "data", "ab"[index % 2], f"{index}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            drawn = Image.fromarray(draw_fundus(2, np.random.default_rng(index)))
            drawn.resize(SIZE).save(path, compress_level=1)
        data = open_dataset(DataSpec(location=str(Path(folder, "data"))))

        seconds = []
        for _ in range(2):
            started = time.process_time()
            for _ in data.originals.read(range(COUNT)):
                pass
            seconds.append(time.process_time() - started)
        print(
            f"Reading a kept image takes {seconds[1] / seconds[0]:.2f} of the CPU time of its first reading."
        )

        batches = CorruptedBatches(data, create_corruptor("camera/underexposure", 3), 0, torch.device("cpu"))
        peaks = []
        for count in (2, COUNT):
            list(batches.of([np.arange(count)]))
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
        print(
            f"Peak memory: {peaks[0]:,.0f} MB for a batch of 2, and {peaks[1]:,.0f} MB for {COUNT}: "
            f"{peaks[1] / peaks[0]:.2f}×"
        )


if __name__ == "__main__":
    main()
