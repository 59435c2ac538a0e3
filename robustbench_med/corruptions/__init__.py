"""Image corruptions as batched torch code. Importing this package registers the built-in ones.

What is done to the pixels:
    imagenet_c/, medmnist_c/   the two published benchmarks
    acquisition/               the faults of real cameras and scanners
    gaussian_sweep             noise of any σ
    custom                     users' own corruptions
    reference                  the published packages themselves, as a second back end
    processing/                the filters and arithmetic that corruptions share

How a corruption is chosen and run: `suites` turns a user's options into conditions, `registry` knows each
corruption by name, and `corruptor` applies one condition to a batch. On a dataset, `before_resizing` takes
the decoded images through each `fault_step`, and `on_data` checks that they suit it and moves their masks.
"""

from robustbench_med.corruptions import acquisition, imagenet_c, medmnist_c

__all__ = ["acquisition", "imagenet_c", "medmnist_c"]
