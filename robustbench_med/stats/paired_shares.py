"""The confidence bound of a paired difference of shares, such as two models' sensitivities."""

import numpy as np
from scipy.special import betaincinv

from robustbench_med.core.arrays import Floats
from robustbench_med.stats.intervals import NEGLIGIBLE, TAIL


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
    rise, fall = float(rises.sum()), float(falls.sum())
    if rise > 1 - NEGLIGIBLE:
        return 1.0

    # The exact bound allows for one more group that rises than was seen. A step is the size of a typical
    # group's change, so a total over its step is the effective number of groups that changed.
    with_one_more = rise + group_share
    rise_step = (np.square(rises).sum() + group_share**2) / with_one_more
    room_above = betaincinv(with_one_more / rise_step, (1 - rise) / rise_step, 1 - TAIL) - rise
    if not fall:
        return float(rise + room_above)

    fall_step = np.square(falls).sum() / fall
    unfallen = max(1 - fall, NEGLIGIBLE)
    room_below = fall - betaincinv(fall / fall_step, unfallen / fall_step + 1, TAIL)
    # A group that rose cannot also have fallen, so the two errors tend to add up.
    correlation = min(1.0, np.sqrt(rise * fall / ((1 - rise) * unfallen)))
    room = np.sqrt(room_above**2 + room_below**2 + 2 * correlation * room_above * room_below)
    return float(rise - fall + room)
