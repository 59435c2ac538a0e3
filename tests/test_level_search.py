"""The search for an envelope, on outcomes that are given as functions of the level."""

import math

import numpy as np
import pytest
from envelope import LADDER, World, simulate

from robustbench_med.stats.level_search import Ladder, Outcome, Reach, search, steps_between


def falling(bound_fails_at, estimate_fails_at):
    return lambda level: Outcome(level < bound_fails_at, (estimate_fails_at - level,))


@pytest.mark.parametrize("ladder", [LADDER, Ladder(1, (1.5, 2, 4, 8, 16)), Ladder(0, (0.16, 0.32, 0.8))])
def test_a_sudden_break_is_found_within_5_per_cent_wherever_it_is(ladder):
    lowest = ladder.harmless + (ladder.rungs[0] - ladder.harmless) / 15
    for point in np.random.default_rng(0).uniform(lowest, ladder.rungs[-1], 200):

        def evaluate(level, point=point):
            return Outcome(level < point, (0.01 if level < point else -0.9,))

        reach, tried = search(ladder, evaluate)
        assert reach.crosses_at == pytest.approx(point, rel=0.05)
        assert reach.holds_to < point
        assert reach.holds_to <= reach.crosses_at
        assert len(tried) <= 17


def test_testing_stops_at_the_first_failure_though_higher_levels_would_pass():
    reach, _ = search(LADDER, lambda level: Outcome(level not in (0.7, 1), (1,)))
    assert reach == Reach(0.6, 3, holds_throughout=False, never_crosses=True)


def test_a_level_that_passes_while_the_crossing_is_narrowed_does_not_raise_holds_to():
    reach, tried = search(LADDER, falling(0.79, 0.79))
    assert tried[0.75].bounds_pass
    assert reach.holds_to == 0.7


@pytest.mark.parametrize(
    ("bound_fails_at", "estimate_fails_at", "expected", "levels"),
    [
        (-1, -1, Reach(None, None, False, False), 1),
        (-1, 1.2, Reach(None, 1.2, False, False), 8),
        (0.01, 9, Reach(0, 3, False, True), 7),
        (9, 9, Reach(3, 3, True, True), 6),
    ],
)
def test_the_ends_of_the_ladder(bound_fails_at, estimate_fails_at, expected, levels):
    reach, tried = search(LADDER, falling(bound_fails_at, estimate_fails_at))
    assert (reach, len(tried)) == (expected, levels)


def test_severities_have_nothing_between_them():
    reach, tried = search(Ladder(0, (1, 2, 3, 4, 5), is_continuous=False), falling(1.5, 2.5))
    assert (reach.holds_to, reach.crosses_at, list(tried)) == (1, 3, [0, 1, 2, 3])


def test_the_first_of_several_limits_counts_and_an_undefined_figure_fails():
    reach, _ = search(LADDER, lambda level: Outcome(False, (1.32 - level, 1.31 - level)))
    assert reach.crosses_at == 1.31
    reach, _ = search(LADDER, lambda level: Outcome(False, (1 if level < 1.2 else math.nan,)))
    assert reach.crosses_at == pytest.approx(1.2, rel=0.05)


def test_a_crossing_at_the_clean_images_ends_the_search():
    reach, tried = search(LADDER, falling(0, 0))
    assert (reach.crosses_at, len(tried)) == (0, 11)


def test_steps_are_round_and_few():
    for low, width in np.random.default_rng(1).lognormal(0, 2, (200, 2)):
        steps = steps_between(low, low + width)
        assert 4 <= len(steps) <= 13
        assert low < steps[0] <= steps[-1] < low + width


@pytest.mark.parametrize("settings", [{}, {"is_a_cliff": True, "draws_anew": True}])
def test_holds_to_is_beyond_the_true_point_at_most_5_per_cent_of_the_time(settings):
    figures = simulate(World(patients=300, true_point=0.59, **settings), trials=1000)
    assert 0 < figures["beyond"] <= 0.05
    assert figures["median holds_to"] >= 0.3
