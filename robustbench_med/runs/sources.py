"""Opens what a user gives as runs: run folders, a study's folder, predictions files, masks or loaded runs."""

import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from robustbench_med.core.classes import are_consecutive_integers
from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.options.files import FileOptions
from robustbench_med.runs.fold_matching import check_complete, with_folds_pooled
from robustbench_med.runs.folder import RunFolder
from robustbench_med.runs.predictions.importing import import_file
from robustbench_med.runs.predictions.mask_folder import holds_masks
from robustbench_med.runs.predictions.matching import OtherImagesError, on_images_of
from robustbench_med.runs.run import Run
from robustbench_med.tasks import task_named

RunSource = str | os.PathLike[str] | Run
ENSEMBLES = "ensembles"  # the folder of a study that has them
EXTERNAL = "external-"  # begins the name of a study's run on other data


def open_runs(
    sources: Iterable[RunSource],
    files: FileOptions | None = None,
    *,
    external: bool = False,
    for_validation: bool = False,
) -> list[Run]:
    """Open each source once. The folds of a cross-validation are pooled into one run.

    Args:
        files: how to read those that are predictions files.
        external: a study's folder also stands for its runs on external data.
        for_validation: the runs are only to be fitted on, so several folds may have the same image.
    """
    runs: dict[object, list[Run]] = {}
    for source in sources:
        if isinstance(source, Run):
            runs[id(source)] = (
                [replace(source, siblings=()), *source.siblings] if source.siblings else [source]
            )
        elif not isinstance(source, str | os.PathLike):
            raise InputError(f"A run is a path or what load_run returns, not {type(source).__name__}.")
        elif not Path(source).exists():
            raise InputError(
                f"{source} does not exist. Give a run folder, a study's folder or a predictions file."
            )
        elif not Path(source).is_dir() or holds_masks(Path(source)):
            runs[Path(source).resolve()] = import_file(Path(source), files or FileOptions())
        else:
            runs |= {run.path.resolve(): [run] for run in _runs_of_folder(Path(source), external)}
    if not runs:
        raise InputError("Give at least one run.")
    opened = [run for of_source in runs.values() for run in of_source]
    opened = with_folds_pooled(opened, may_overlap=for_validation)
    return list(map(_with_grades, opened)) if files and files.ordinal else opened


def _with_grades(run: Run) -> Run:
    """The run with its classes taken for grades. A sweep sorts them by name, which says nothing."""
    protocol = run.manifest.protocol
    if protocol.origin == "sweep" and not (protocol.ordinal or are_consecutive_integers(protocol.classes)):
        raise InputError(
            f"The classes of {run.path} ({listing(protocol.classes)}) are not consecutive integers, so their "
            "order as grades is not known. Give it to `evaluate`, lowest first: --grades A,B,C"
        )
    return run.with_protocol(ordinal=True)


def is_predictions(path: Path) -> bool:
    """Whether a path is a predictions file or a folder of predicted masks, and so no run folder."""
    return path.is_file() or holds_masks(path)


def check_has_files(sources: Iterable[RunSource], files: FileOptions) -> None:
    """Refuse options for reading predictions where there are only run folders. They would do nothing."""
    paths = (source.path if isinstance(source, Run) else Path(source) for source in sources)
    if files.reading_flags and not any(map(is_predictions, paths)):
        flags = listing(files.reading_flags)
        raise InputError(f"A run has been read already. Leave out what is for predictions files: {flags}")


def on_the_same_images(runs: Sequence[Run], *, external: bool = False) -> list[Run]:
    """The runs, with each predictions file taken on the images of the first run folder, so that they pair.

    Args:
        external: a file that has none of those images is of another test set, and no error.
    """
    _check_all_have_probabilities_or_none(runs)
    folder = next((run for run in runs if not is_predictions(run.path)), None)
    matched = list(runs)
    for place, run in enumerate(runs):
        if folder and is_predictions(run.path):
            with suppress(OtherImagesError) if external else nullcontext():
                matched[place] = on_images_of(folder, run)
    return matched


def _check_all_have_probabilities_or_none(runs: Sequence[Run]) -> None:
    """Were the two kinds set side by side, a gate could pass without a word on calibration."""
    by_kind = {
        task_named(run.manifest.protocol.task).headlines(ordinal=False).calibration is not None: run.path
        for run in runs
    }
    if len(by_kind) > 1:
        raise InputError(
            f"{by_kind[True]} has probabilities and {by_kind[False]} has none, so their metrics differ. Give "
            "both as folders of masks, or both as tables with: --outputs scores"
        )


def _runs_of_folder(path: Path, external: bool) -> list[Run]:
    """The run in a folder, or those of a study. A study must have all its folds, even if it has just one."""
    runs = [RunFolder(folder).load() for folder in _run_folders(path, external)]
    data = [run.manifest.dataset for run in runs if run.path != path]
    folds = [record.spec.fold for record in data if record and record.spec.fold]
    if folds:
        check_complete(folds, f"The study {path}")
    return runs


def _run_folders(path: Path, external: bool) -> list[Path]:
    """The folder itself or, if it is a study's, its seeds' runs on the test split, and its ensembles."""
    if RunFolder(path).manifest_path.exists():
        return [path]
    fold = "fold-*/" if any(path.glob("seed-*/fold-*")) else ""
    of_seeds = _runs_in(path, f"seed-*/{fold}*")
    if not of_seeds:
        return [path]
    on_external_data = [folder for folder in of_seeds if folder.name.startswith(EXTERNAL)]
    on_own_data = [folder for folder in of_seeds if folder not in on_external_data] or on_external_data
    names = sorted({folder.name for folder in on_own_data})
    if len(names) > 1 and "test" not in names:
        raise InputError(
            f"The study {path} has the runs {listing(names)}. Choose: {path}/seed-*/{fold}{names[0]}"
        )
    name = "test" if "test" in names else names[0]
    chosen = [folder for folder in on_own_data if folder.name == name]
    chosen += _runs_in(path, f"{ENSEMBLES}/{fold}{name}")
    if external and name == "test":
        chosen += on_external_data + sorted(_runs_in(path, f"{ENSEMBLES}/{fold}{EXTERNAL}*"))
    note(f"{path} is a study: reading {listing(folder.relative_to(path) for folder in chosen)}.")
    return chosen


def _runs_in(study: Path, pattern: str) -> list[Path]:
    """The run folders that match a pattern, with seed-9 before seed-10."""
    folders = (manifest.parent for manifest in study.glob(f"{pattern}/manifest.json"))
    return sorted(folders, key=lambda folder: (len(str(folder)), folder))
