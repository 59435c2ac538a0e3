"""Runs a study's parts, on one rank or many, and reports on those that are finished."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import NamedTemporaryFile

import filelock

from robustbench_med.console import note, voice
from robustbench_med.errors import InputError, listing, warn
from robustbench_med.evaluation.job import Job
from robustbench_med.ranks import Ranks
from robustbench_med.reports.build import build_report
from robustbench_med.studies.definition import Study
from robustbench_med.studies.part import Part, run_name
from robustbench_med.studies.steps import DONE, Calibrate, Train


def run_parts(parts: Sequence[Part], job: Job, out: Path) -> None:
    """Alone, seed by seed. Ranks take the steps of all seeds in turns, and share each evaluation's images."""
    ranks = job.ranks
    _check_shared(out, ranks)
    work = [(p.seed, s.out.name, s.needs and s.needs.out.name) for p in parts for s in p.steps]
    jobs = [step.own.job for p in parts for step in p.steps if isinstance(step, Train)]
    ranks.agree((work, jobs), "another study or dataset")
    if ranks.leads and not job.overwrite:
        _refuse_conflicts(parts)
    left = [parts[i] for i in ranks.leaders([i for i, p in enumerate(parts) if ranks.leads and not p.done()])]
    for group in [left] if ranks.size > 1 else [[part] for part in left]:
        for depth in range(3):  # own encoders, heads on them, calibrations of those
            _run_wave([(p.seed, step) for p in group for step in p.steps if _depth(step) == depth], job)
        for part in group:
            note(f"Seed {part.seed}: evaluate", "bold")
            part.evaluation.run()


def _depth(step: Train | Calibrate) -> int:
    return _depth(step.needs) + 1 if step.needs else 0


def _run_wave(steps: Sequence[tuple[int, Train | Calibrate]], job: Job) -> None:
    ranks = job.ranks
    left = ranks.leaders([i for i, (_, step) in enumerate(steps) if ranks.leads and step.status() != DONE])
    with voice(f"[rank {ranks.rank}] " if ranks.size > 1 else ""):
        for seed, step in (steps[index] for index in left[ranks.rank :: ranks.size]):
            note(f"Seed {seed}: {step.kind} {step.name}", "bold")
            step.run(job)
    ranks.wait()
    for folder in {step.out.parent for _, step in steps}:
        list(folder.iterdir())  # or NFS may go on saying that another node's new file is not there


def _check_shared(out: Path, ranks: Ranks) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=out, prefix=".") as mark:
        sees = ranks.gather((out / ranks.leaders(Path(mark.name).name)).exists())
    if apart := [rank for rank, each in enumerate(sees) if not each]:
        raise InputError(f"Rank {listing(apart)} does not see rank 0's {out}. Put --out on a shared disk.")


def _refuse_conflicts(parts: Sequence[Part]) -> None:
    """Before any training, so that hours of it do not end in a refusal."""
    found = [
        (step.out, each.detail) for p in parts for step, each in p.statuses() if each.state == "conflict"
    ]
    if found:
        raise InputError(
            "This study would replace other work. Choose another --out, or pass --overwrite to redo only "
            "what conflicts." + "".join(f"\n  {path}: {detail}" for path, detail in found)
        )


def report(study: Study, parts: Sequence[Part], job: Job, out: Path) -> None:
    """On every finished seed in `out`, whichever machine it came from."""
    name = run_name(job)
    folder = out / ("report" if name == "test" else f"report-{name}")
    with filelock.FileLock(out / ".lock"):  # parts that run side by side may end together
        finished = {part.seed: part.evaluation for part in parts if part.done()}
        if missing := [part.seed for part in parts if part.seed not in finished]:
            warn(
                f"The report lacks seed {listing(missing)}, which {out} does not hold for this study in full."
            )
        slots = [slot for evaluation in finished.values() for slot in evaluation.slots()]
        build_report([each.out for each in finished.values()], folder, study.against, only=slots)
    note(f"Wrote {folder / 'report.html'}, with results.csv, tables/ and figures/ beside it.")
