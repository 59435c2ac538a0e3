"""Runs a study's parts, on one rank or many, and reports on those that are finished."""

from collections.abc import Sequence
from contextlib import ExitStack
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
    work = [(p.seed, [(e.name, e.recipe.record()) for e, _ in p.evaluation.models]) for p in parts]
    ranks.agree((work, parts[0].evaluation.data.record.identity()), "another study or dataset")
    if ranks.leads and not job.overwrite:
        _refuse_conflicts(parts)
    for group in [parts] if ranks.size > 1 else [[part] for part in parts]:
        for depth in range(3):  # own encoders, heads on them, calibrations of those
            _run_wave([(p.seed, step) for p in group for step in p.steps if _depth(step) == depth], job)
        for part in group:
            if ranks.leaders(ranks.leads and part.evaluation.status().state != "done"):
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


def _check_shared(out: Path, ranks: Ranks) -> None:
    with ExitStack() as stack:
        name = None
        if ranks.leads:
            out.mkdir(parents=True, exist_ok=True)
            name = Path(stack.enter_context(NamedTemporaryFile(dir=out, prefix=".")).name).name
        sees = ranks.gather((out / ranks.leaders(name)).exists())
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
            "what conflicts. To merge finished parts as they are, use `robustmed report`."
            + "".join(f"\n  {path}: {detail}" for path, detail in found)
        )


def report(study: Study, parts: Sequence[Part], job: Job, out: Path) -> None:
    """On every finished seed in `out`, whichever machine it came from."""
    name = run_name(job)
    folder = out / ("report" if name == "test" else f"report-{name}")
    with filelock.FileLock(out / ".lock"):  # parts that run side by side may end together
        finished = {p.seed: p.evaluation.out for p in parts if p.evaluation.status().state == "done"}
        if missing := [part.seed for part in parts if part.seed not in finished]:
            warn(
                f"The report lacks seed {listing(missing)}. Run it, or copy its folder into {out} and repeat."
            )
        methods = [entry.name for entry in study.entries]
        build_report(list(finished.values()), folder, study.against, models=methods)
    note(f"Wrote {folder / 'report.html'}, with results.csv, tables/ and figures/ beside it.")
