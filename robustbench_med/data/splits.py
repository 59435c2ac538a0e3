"""Stratified splits that keep groups whole.

Groups are ordered by a hash, not by a library's generator, so a split is the same on every machine, in every
version and for any order of the rows. A changed split would test a checkpoint on its own training images.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from robustbench_med.core.caveats import caveat
from robustbench_med.core.storage import digest

TEST_SHARE = 0.3
VAL_SHARE = 0.1  # of what is not test
LEAK = "leak"  # the attribute that `leak_of_each` gives
_FEWEST_TO_VALIDATE = 100


def check_validation_size(count: int) -> None:
    """Warn of a validation split on which a choice or a fit is mostly chance."""
    if 0 < count < _FEWEST_TO_VALIDATE:
        caveat(
            f"{count} validation images are too few to choose an epoch or to calibrate on, and figures on "
            "them flatter.",
            f"Have {_FEWEST_TO_VALIDATE} or more: data with no val split gives a tenth of its training part.",
        )


def leak_of_each(groups: Sequence[str], splits: NDArray[np.str_]) -> list[str]:
    """Where each image's group has its other images, if it has any.

    Example:
        >>> leak_of_each(["p", "p", "q"], np.array(["train", "test", "test"]))
        ['others held out', 'others in train', 'only image']
    """
    sizes = Counter(group for group, split in zip(groups, splits, strict=True) if split)
    in_training = Counter(group for group, split in zip(groups, splits, strict=True) if split == "train")

    def where_others_are(group: str, split: str) -> str:
        others_in_training = in_training[group] - (split == "train")
        if others_in_training:
            return "others in train"
        return "others held out" if sizes[group] > 1 else "only image"

    return [where_others_are(group, split) for group, split in zip(groups, splits.tolist(), strict=True)]


def make_splits(
    labels: Sequence[str], groups: Sequence[str], seed: int, own: Sequence[str] | None = None
) -> NDArray[np.str_]:
    """Each image's split: `train`, `val` or `test`.

    Args:
        labels: each image's stratum. Every split gets its share of each.
        groups: each image's group, which stays in one split.
        seed: chooses among the possible splits.
        own: the split that the data brings. Only a missing validation part is then made here.

    Example:
        >>> splits = make_splits(["mel"] * 100, [f"patient {number}" for number in range(100)], seed=0)
        >>> sorted(Counter(splits.tolist()).items())
        [('test', 30), ('train', 63), ('val', 7)]
    """
    splits = np.array(["train"] * len(labels) if own is None else own, dtype="U5")
    if "val" in splits:
        return splits
    rows = np.flatnonzero(splits == "train")
    places = _places(np.array(labels)[rows].tolist(), np.array(groups)[rows].tolist(), seed)
    test_share = TEST_SHARE if own is None else 0.0
    splits[rows[places < test_share + (1 - test_share) * VAL_SHARE]] = "val"
    splits[rows[places < test_share]] = "test"
    return splits


def _places(labels: Sequence[str], groups: Sequence[str], seed: int) -> NDArray[np.float64]:
    """Line up each class's groups in a seeded order; an image's place, 0 to 1, is its group's middle.

    A group with several labels counts under its rarest, which most needs to reach every split.
    """
    frequency = dict(zip(*np.unique(labels, return_counts=True), strict=True))
    members = defaultdict(list)
    for row, group in enumerate(groups):
        members[group].append(row)
    strata = defaultdict(list)
    for group in sorted(members, key=lambda name: digest(seed, name)):
        _, rarest = min((frequency[labels[row]], labels[row]) for row in members[group])
        strata[rarest].append(members[group])
    places = np.empty(len(labels))
    for stratum in strata.values():
        sizes = np.array([len(rows) for rows in stratum])
        middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
        places[np.concatenate(stratum)] = np.repeat(middles, sizes)
    return places
