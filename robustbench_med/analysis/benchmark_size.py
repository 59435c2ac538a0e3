"""Says where the published benchmarks ran at a size far from the one that they were made for."""

from collections.abc import Sequence

from robustbench_med.core.caveats import OTHER_SIZE
from robustbench_med.core.conditions import Condition, blur_caveat, parts_of
from robustbench_med.core.names import benchmark_corruptions

_PUBLISHED_SIDE = 224  # pixels
_FAR = 1.5  # times smaller or larger
_OF_TONES = ("brightness", "contrast", "gamma", "saturate")  # they do the same to an image of any size


def size_caveats(conditions: Sequence[Condition], side: int) -> list[str]:
    """The caveats for benchmark corruptions on images of this side, in pixels.

    Acquisition faults have none, since they act before the resizing, with lengths relative to the image.

    Example:
        >>> size_caveats([Condition("shot_noise", 3)], 512)[0].partition(". ")[2][:44]
        'At 512 px their noise, blur and patterns are'
        >>> size_caveats([Condition("shot_noise", 3)], 256), size_caveats([Condition("contrast", 3)], 512)
        ([], [])
    """
    applied = {part for condition in conditions for part in parts_of(condition.corruption)}
    published = applied.intersection(benchmark_corruptions())
    depends_on_size = any(not name.rpartition("/")[2].startswith(_OF_TONES) for name in published)
    if not depends_on_size or 1 / _FAR < side / _PUBLISHED_SIDE < _FAR:
        return []
    too_strong = blur_caveat(conditions, side)
    general = (
        f"{OTHER_SIZE} At {side} px their noise, blur and patterns are "
        f"{'coarser' if side < _PUBLISHED_SIDE else 'finer'} or otherwise changed, so a severity is not the "
        "published one."
    )
    return [too_strong or general]
