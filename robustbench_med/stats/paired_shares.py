"""The confidence bound of a paired difference of shares, such as two models' sensitivities."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from robustbench_med.core.arrays import Floats
from robustbench_med.stats.intervals import NEGLIGIBLE, TAIL


class Changes(NamedTuple):
    """The groups' changes in one direction: their sum, and the sum of their squares, for any test sets."""

    total: Floats
    squares: Floats

    @classmethod
    def of(cls, sizes: Floats) -> "Changes":
        return cls(np.asarray(sizes.sum()), np.asarray(np.square(sizes).sum()))


def largest_rise(changes: Floats, group_share: float) -> float:
    """The 97.5% upper bound of the change in a share, from the groups in which it rose and fell.

    The rises get an exact upper bound and the falls an exact lower one, and MOVER joins the two (Newcombe,
    1998). Groups of unequal weight are counted in their effective number, as by Fay and Feuer (1997).

    Args:
        changes: each lesion's or patient's part of the change. Their sum is the change in the share.
        group_share: the part of the share that one typical group has: 1/n for n independent images.

    Example:
        Where nothing changed among n independent images, the bound is 1 − 0.025^(1/n).

        >>> round(largest_rise(np.zeros(12), group_share=1 / 12), 3)
        0.265
    """
    rises = changes[changes > NEGLIGIBLE]
    # A fall counts for one typical group at most, so that a larger fall can never raise the bound.
    falls = np.minimum(-changes[changes < -NEGLIGIBLE], group_share)
    return float(bound_of_changes(Changes.of(rises), Changes.of(falls), group_share))


def bound_of_changes(rises: Changes, falls: Changes, group_share: float) -> Floats:
    """The bound of `largest_rise`, for many test sets at once. The rises and the falls are broadcast."""
    rise, fall = rises.total, falls.total
    unrisen, unfallen = np.maximum(1 - rise, NEGLIGIBLE), np.maximum(1 - fall, NEGLIGIBLE)

    # The exact bound allows for one more group that rises than was seen. A step is the size of a typical
    # group's change, so a total over its step is the effective number of groups that changed.
    with_one_more = rise + group_share
    rise_step = (rises.squares + group_share**2) / with_one_more
    room_above = betaincinv(with_one_more / rise_step, unrisen / rise_step, 1 - TAIL) - rise
    with np.errstate(divide="ignore", invalid="ignore"):  # where nothing fell
        fall_step = falls.squares / fall
        room_below = np.where(
            fall > 0, fall - betaincinv(fall / fall_step, unfallen / fall_step + 1, TAIL), 0
        )

    # A group that rose cannot also have fallen, so the two errors tend to add up.
    correlation = np.minimum(1.0, np.sqrt(rise * fall / (unrisen * unfallen)))
    room = np.sqrt(room_above**2 + room_below**2 + 2 * correlation * room_above * room_below)
    return np.where(rise > 1 - NEGLIGIBLE, 1.0, rise - fall + room)
