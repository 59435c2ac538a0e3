"""How a fold of a cross-validation is written: `2/5` is the fold numbered 2, of five."""

import re
from typing import NamedTuple

from robustbench_med.core.errors import InputError

FOLD = "fold"  # the column that has each image's fold, in a label table or a predictions file
FOLD_COLUMNS = (
    FOLD,
    "kfold",
    "k_fold",
    "cv_fold",
    "fold_id",
)  # its usual names; the first that is there counts
MOST_FOLDS = 20


class Fold(NamedTuple):
    """One fold. Those that robustmed makes are numbered from 1; a user's own may be numbered from 0.

    Example:
        >>> Fold.parse("2/5")
        Fold(number=2, of=5)
    """

    number: int
    of: int

    @classmethod
    def parse(cls, text: str) -> "Fold":
        """Read `K/N`."""
        match = re.fullmatch(r"\s*([0-9]{1,3})\s*/\s*([0-9]{1,3})\s*", text)
        if not match or int(match[1]) > int(match[2]) or not 2 <= int(match[2]) <= MOST_FOLDS:
            raise InputError(
                f"'{text}' is no fold K of N, with N from 2 to {MOST_FOLDS}. Write it as in: --fold 1/5"
            )
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"
