"""Opens what a user gives as runs: run folders, a study's folder, predictions files or loaded runs."""

import os
from collections.abc import Iterable
from pathlib import Path

from robustbench_med.core.console import note
from robustbench_med.core.errors import InputError, listing
from robustbench_med.runs.folder import RunFolder
from robustbench_med.runs.predictions.importing import import_file
from robustbench_med.runs.predictions.matching import on_images_of
from robustbench_med.runs.predictions.reading import NOTHING_SAID, FileOptions
from robustbench_med.runs.run import Run

RunSource = str | os.PathLike[str] | Run
ENSEMBLES = "ensembles"  # the folder of a study that has them
EXTERNAL = "external-"  # begins the name of a study's run on other data


def open_runs(
    sources: Iterable[RunSource],
    *,
    files: bool = False,
    options: FileOptions = NOTHING_SAID,
    external: bool = False,
) -> list[Run]:
    """The runs, each of them once. With `files`, predictions files are taken too, as `options` say.

    With `external`, a study's folder also stands for its runs on external data.
    """
    runs: dict[object, list[Run]] = {}
    for source in sources:
        if isinstance(source, Run):
            runs[id(source)] = [source]
        elif not isinstance(source, str | os.PathLike):
            raise InputError(f"A run is a path or what load_run returns, not {type(source).__name__}.")
        elif files and not Path(source).is_dir():
            runs[Path(source).resolve()] = import_file(Path(source), options)
        else:
            runs |= {
                path.resolve(): [RunFolder(path).load()] for path in _run_folders(Path(source), external)
            }
    if not runs:
        raise InputError("Give at least one run.")
    return [run for each in runs.values() for run in each]


def open_runs_and_files(sources: Iterable[RunSource]) -> list[Run]:
    """Runs and predictions files. Beside a run folder, a file is taken on its images."""
    runs = open_runs(sources, files=True)
    first = next((run for run in runs if not run.path.is_file()), None)
    return [on_images_of(first, run) if first and run.path.is_file() else run for run in runs]


def _run_folders(path: Path, external: bool) -> list[Path]:
    """The folder itself or, if it is a study's, its seeds' runs on the test split, and its ensembles."""
    manifests = [] if RunFolder(path).manifest_path.exists() else list(path.glob("seed-*/*/manifest.json"))
    if not manifests:
        return [path]
    folders = sorted((each.parent for each in manifests), key=lambda each: (len(str(each)), each))
    elsewhere = [each for each in folders if each.name.startswith(EXTERNAL)]
    folders = [each for each in folders if each not in elsewhere] or elsewhere
    if len(names := sorted({each.name for each in folders})) > 1 and "test" not in names:
        raise InputError(f"The study {path} has the runs {listing(names)}. Choose: {path}/seed-*/{names[0]}")
    chosen = [each for each in folders if len(names) == 1 or each.name == "test"]
    chosen += [each.parent for each in path.glob(f"{ENSEMBLES}/{chosen[0].name}/manifest.json")]
    if external and chosen[0].name == "test":
        chosen += [
            *elsewhere,
            *(each.parent for each in sorted(path.glob(f"{ENSEMBLES}/{EXTERNAL}*/manifest.json"))),
        ]
    note(f"{path} is a study: reading {listing(each.relative_to(path) for each in chosen)}.")
    return chosen
