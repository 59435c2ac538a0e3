"""How often `monitor` raises a false alarm, how often the intervals of shift cover, and a million rows' time.

python benchmarks/monitor.py alarms camelyon17-predictions/id_val_outputs.csv
python benchmarks/monitor.py coverage
python benchmarks/monitor.py speed
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, softmax

import robustbench_med as rm
from robustbench_med.metrics import metric_named
from robustbench_med.metrics.scoring import compute
from robustbench_med.metrics.shift import ConfidenceShift
from robustbench_med.monitoring.options import MonitorOptions
from robustbench_med.stats.two_samples import Side, interval_of_share, ks_distance, permutation_test


def patients_of(logits, images_each, rng):
    """Deal real images to made-up patients, as patients×images risks. One patient's images are much alike."""
    alike = logits[np.argsort(logits + rng.normal(0, logits.std() / 3, len(logits)))]
    return expit(alike[: len(alike) // images_each * images_each].reshape(-1, images_each))


def false_alarms(logits, images_each, sizes, trials, rng):
    """Shares of random splits of one hospital's patients: with an alarm, with p < 0.05, and so by image.

    `images_each` and `sizes` give the images a patient, and the patients, of either side.
    """
    from scipy.stats import ks_2samp

    defaults, outcomes = MonitorOptions(), []
    patients = patients_of(logits, max(images_each), rng)
    for _ in range(trials):
        drawn = np.split(rng.permutation(patients)[: sum(sizes)], [sizes[0]])
        first, second = (
            Side(rng.permuted(risks, axis=1)[:, :each].reshape(-1, 1), np.arange(len(risks)).repeat(each))
            for risks, each in zip(drawn, images_each, strict=True)
        )
        p = permutation_test(first, second, defaults.alpha).p
        risks = first.values[:, 0], second.values[:, 0]
        is_alarm = p < defaults.alpha and ks_distance(*risks) > defaults.tolerance
        outcomes.append((is_alarm, p < 0.05, ks_2samp(*risks, method="asymp").pvalue < 0.05))
    return np.mean(outcomes, axis=0)


def shift_auroc_coverage(n_patients, images_each, drop, noise, trials, rng):
    """How often the interval has the true AUROC, where a corruption lowers a normal score and adds noise."""
    metric, groups = metric_named("classification", "shift_auroc"), np.arange(n_patients).repeat(images_each)
    truth, covered = ndtr(drop / np.sqrt(2 + noise**2)), 0
    for _ in range(trials):
        clean, change = (
            0.8 * rng.normal(size=n_patients)[groups] + 0.6 * rng.normal(size=len(groups)) for _ in "ab"
        )
        shift = ConfidenceShift(clean - drop + noise * change, clean, groups, (), np.array([]))
        low, high = compute(shift, [metric])["shift_auroc"].interval()
        covered += low <= truth <= high
    return covered / trials


def flag_rate_coverage(n_patients, images_each, cut, trials, rng):
    """How often the interval has the true share of normal scores above a cut."""
    groups, covered = np.arange(n_patients).repeat(images_each), 0
    for _ in range(trials):
        scores = 0.8 * rng.normal(size=n_patients)[groups] + 0.6 * rng.normal(size=len(groups))
        low, high = interval_of_share(scores > cut, groups)
        covered += low <= ndtr(-cut) <= high
    return covered / trials


def print_alarms(path, trials, rng):
    table = pd.read_csv(path)
    logits = (table.logit1 - table.logit0).to_numpy()
    print("images a patient, patients: alarms; p < 0.05; p < 0.05 by a plain KS test")
    equal_halves = [
        ((images_per_patient, images_per_patient), (patients, patients))
        for images_per_patient in (1, 4)
        for patients in (100, len(logits) // images_per_patient // 2)
    ]
    unequal_halves = ((1, 4), (100, 2000))
    for images_each, sizes in (*equal_halves, unequal_halves):
        shares = false_alarms(logits, images_each, sizes, trials, rng)
        print(f"{images_each}, {sizes}: {'; '.join(f'{share:.1%}' for share in shares)}")


def print_coverage(trials, rng):
    print("shift_auroc, for a corruption that is faint, random, moderate and severe")
    for n_patients, images_each in ((30, 1), (30, 4), (300, 1), (300, 4)):
        shares = [
            shift_auroc_coverage(n_patients, images_each, drop, noise, trials, rng)
            for drop, noise in ((0.01, 0.01), (0, 0.5), (0.7, 0.5), (3.5, 1))
        ]
        of_rates = [flag_rate_coverage(n_patients, images_each, cut, trials, rng) for cut in (0.5, 1.8)]
        print(f"{n_patients} × {images_each}: {np.round(shares, 3)}; rates 31%, 4%: {np.round(of_rates, 3)}")


def print_speed(rows, rng):
    def predictions(count):
        table = pd.DataFrame(softmax(2 * rng.normal(size=(count, 7)), axis=1).round(6)).add_prefix("prob_")
        return table.assign(
            id=[f"image{number}" for number in range(count)], site=rng.integers(5, size=count)
        )

    reference, new = predictions(20_000).assign(label=rng.integers(7, size=20_000)), predictions(rows)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        paths = Path(folder, "new.csv"), Path(folder, "reference.csv")
        for has_patients in (False, True):
            for table, path in zip((new, reference), paths, strict=True):
                patients = {"patient": [f"p{row // 4}" for row in range(len(table))]} if has_patients else {}
                table.assign(**patients).to_csv(path, index=False)
            started = time.process_time()
            rm.monitor(*paths, by="site" if has_patients else None)
            what = "four images a patient, by site" if has_patients else "no patients"
            print(f"{rows:,} rows of 7 classes, {what}: {time.process_time() - started:.0f} s of CPU")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["alarms", "coverage", "speed"])
    parser.add_argument(
        "predictions", nargs="?", type=Path, help="for alarms: Camelyon17's id_val_outputs.csv"
    )
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--rows", type=int, default=1_000_000)
    given, rng = parser.parse_args(), np.random.default_rng(0)
    if given.what == "alarms":
        print_alarms(given.predictions or parser.error("alarms needs the predictions"), given.trials, rng)
    elif given.what == "coverage":
        print_coverage(given.trials, rng)
    else:
        print_speed(given.rows, rng)


if __name__ == "__main__":
    main()
