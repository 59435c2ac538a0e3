"""What `score`, `summary` and `compare` do, for the command line and the Python API alike."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from robustbench_med.analysis.comparisons import compare, conditions_named, means_to_test
from robustbench_med.analysis.means import warn_of_unshared
from robustbench_med.analysis.measure import measure, say_caveats
from robustbench_med.analysis.results import Results
from robustbench_med.analysis.rows import Row, comparison_rows
from robustbench_med.analysis.sources import read_results
from robustbench_med.analysis.summaries import Summary, summarise
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing, warn
from robustbench_med.metrics.intervals import FEWEST_GROUPS
from robustbench_med.runs.importing import store_imported
from robustbench_med.runs.run import Run
from robustbench_med.runs.schema import Slot
from robustbench_med.runs.sources import RunSource, open_runs
from robustbench_med.views.options import Views


def score_sources(
    paths: Sequence[Path], views: Views, bins: int | None, ordinal: bool, out: Path | None, overwrite: bool
) -> list[Results]:
    """Score predictions files and runs, each on its own images. `out` stores the files' as one run."""
    if out and (folders := [path for path in paths if path.is_dir()]):
        raise InputError(f"{listing(folders)} is a run already. --out is for predictions files.")
    runs = views(open_runs(paths, files=True, ordinal=ordinal))
    _check_slots_differ(runs)
    scored = [measure([_with_grades(run) if ordinal else run], bins=bins, as_stored=True) for run in runs]
    if empty := [run.path for run, results in zip(runs, scored, strict=True) if not results.models]:
        raise InputError(
            f"The run {listing(empty)} has no finished cell. Repeat the command that started it."
        )
    if out and (kept := store_imported(runs, out, bins=bins, overwrite=overwrite).bins) not in (None, bins):
        scored = [measure([run], bins=kept, as_stored=True) for run in runs]  # as every later command will
    say_caveats(scored)
    return scored


def _with_grades(run: Run) -> Run:
    protocol = run.manifest.protocol.model_copy(update={"ordinal": True})
    return replace(run, manifest=run.manifest.model_copy(update={"protocol": protocol}))


def _check_slots_differ(runs: Sequence[Run]) -> None:
    origins: dict[Slot, Path] = {}
    for run in runs:
        for slot in (each for each in run.manifest.planned if each not in run.unfinished):
            if slot in origins:
                raise InputError(
                    f"{origins[slot]} and {run.path} both hold {slot}. "
                    "Score them apart, or tell them apart with a `model` or `seed` column."
                )
            origins[slot] = run.path


def summarise_runs(
    sources: Sequence[RunSource], views: Views, against: str | None
) -> tuple[Results, list[Summary]]:
    """The results of runs, and each model's means."""
    results = read_results(sources, views, as_stored=True)
    if not results.corruptions:
        raise InputError("There are clean results only. Evaluate with --corruption or --suite first.")
    say_caveats([results])
    warn_of_unshared(results)
    return results, summarise(results, against)


def compare_runs(
    sources: Sequence[RunSource],
    views: Views,
    metrics: Sequence[str],
    against: str | None,
    corruptions: Sequence[str],
) -> tuple[Results, list[Row]]:
    """The results of runs, and the rows of their methods' paired differences."""
    results = read_results(sources, views)
    conditions = conditions_named(results, corruptions) if corruptions else None
    warn_of_unshared(results, conditions)
    if not (comparisons := compare(results, metrics, against, conditions)):
        raise InputError("The methods have no condition in common. Evaluate them under the same ones.")
    if untested := dict.fromkeys(
        each.metric for each in comparisons if each.value is not None and each.p is None
    ):
        warn(
            f"There is no interval or test of {listing(untested)}: that needs {FEWEST_GROUPS} lesions, "
            "patients or images to resample, of each class that the metric rests on."
        )
    elif reason := results.basis.why_no_intervals():
        note(reason)
    if open_questions := sum(each.too_few_seeds for each in comparisons):
        warn(
            f"There are too few seeds to tell in {open_questions} of {len(comparisons)} comparisons: "
            "the models differ there, but by no more than seeds do. Train more seeds."
        )
    if any(each.p is not None and not each.counts_seeds for each in comparisons):
        warn("A method with one seed is compared as that one model: another seed may rank differently.")
    return results, comparison_rows(comparisons, means_to_test(results, conditions))
