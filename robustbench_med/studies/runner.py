"""Runs a study's seeds, on one rank or many, and reports on those that are finished."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import NamedTemporaryFile

import filelock

from robustbench_med.analysis.measure import measure, say_caveats
from robustbench_med.analysis.sources import analyse_chosen
from robustbench_med.compute.ranks import Ranks
from robustbench_med.core.console import note, notes_prefixed
from robustbench_med.core.errors import InputError, listing, warn
from robustbench_med.evaluation.options import EvaluationOptions
from robustbench_med.runs.folder import RunFolder
from robustbench_med.runs.run import Run
from robustbench_med.runs.schema import Slot
from robustbench_med.runs.sources import ENSEMBLES
from robustbench_med.runs.writer import store_run
from robustbench_med.studies.definition import Study
from robustbench_med.studies.evaluation import Evaluate
from robustbench_med.studies.seed_plan import SeedPlan, run_name
from robustbench_med.studies.steps import DONE, Load, Status, Step, Train, statuses_of
from robustbench_med.views.ensemble import ensemble_of


def run_seeds(plans: Sequence[SeedPlan], options: EvaluationOptions, out: Path, overwrite: bool) -> None:
    """Do what is left, seed by seed. Ranks take all seeds' steps in turns, and share each evaluation."""
    ranks = options.ranks
    _check_shared(out, ranks)
    work = [(p.seed, s.out.name, s.needs and s.needs.out.name) for p in plans for s in p.steps]
    trainings = [step.own.job for p in plans for step in p.steps if isinstance(step, Train)]
    ranks.agree((work, trainings), "another study or dataset")
    statuses = [plan.statuses() for plan in plans] if ranks.leads else []
    if not overwrite:
        _refuse_conflicts([pair for each in statuses for pair in each])
    left = [plans[i] for i in ranks.broadcast([i for i, each in enumerate(statuses) if not _all_done(each)])]
    for plan in left:
        plan.evaluation.check()
    for group in [left] if ranks.size > 1 else [[plan] for plan in left]:
        for depth in range(3):  # own encoders, heads on them, calibrations of those
            wave = [(plan.seed, step) for plan in group for step in plan.steps if _depth(step) == depth]
            _run_wave(wave, options, overwrite)
        for plan in group:
            note(f"Seed {plan.seed}: evaluate", "bold")
            plan.evaluation.run(overwrite)


def _all_done(statuses: Sequence[tuple[Step | Evaluate, Status]]) -> bool:
    return all(status.state == "done" for _, status in statuses)


def _depth(step: Step) -> int:
    return _depth(step.needs) + 1 if step.needs else 0


def _run_wave(steps: Sequence[tuple[int, Step]], options: EvaluationOptions, overwrite: bool) -> None:
    """Run steps that do not need each other. An earlier wave may have made some of them stale."""
    ranks = options.ranks
    found = statuses_of(step for _, step in steps) if ranks.leads else {}
    left = ranks.broadcast([i for i, (_, step) in enumerate(steps) if found.get(step.out) != DONE])
    with notes_prefixed(f"[rank {ranks.rank}] " if ranks.size > 1 else ""):
        for seed, step in [steps[index] for index in left][ranks.rank :: ranks.size]:
            note(f"Seed {seed}: {step.kind} {step.name}", "bold")
            step.run(options, overwrite)
    ranks.wait()
    for folder in {step.out.parent for _, step in steps if not isinstance(step, Load)}:
        list(folder.iterdir())  # or NFS may go on saying that another node's new file is not there


def _check_shared(out: Path, ranks: Ranks) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=out, prefix=".") as mark:
        sees = ranks.gather((out / ranks.broadcast(Path(mark.name).name)).exists())
    if apart := [rank for rank, each in enumerate(sees) if not each]:
        raise InputError(f"Rank {listing(apart)} does not see rank 0's {out}. Put --out on a shared disk.")


def _refuse_conflicts(statuses: Sequence[tuple[Step | Evaluate, Status]]) -> None:
    """Stop before any training, so that hours of it do not end in a refusal."""
    found = [(step.out, status.detail) for step, status in statuses if status.state == "conflict"]
    if found:
        raise InputError(
            "This study would replace other work. Choose another --out, or pass --overwrite to redo only "
            "what conflicts." + "".join(f"\n  {path}: {detail}" for path, detail in found)
        )


def report(study: Study, plans: Sequence[SeedPlan], options: EvaluationOptions, out: Path) -> None:
    """Report on every finished seed in `out`, whichever machine it came from."""
    from robustbench_med.reports.build import write_report  # it loads seaborn, which a dry run can spare

    name = run_name(options)
    with filelock.FileLock(out / ".lock"):  # seeds that run side by side may end together
        finished = {plan.seed: plan.evaluation for plan in plans if _all_done(plan.statuses())}
        if missing := [plan.seed for plan in plans if plan.seed not in finished]:
            warn(
                f"The report lacks seed {listing(missing)}, which {out} does not hold for this study in full."
            )
        runs = [RunFolder(each.out).load().only(each.slots()) for each in finished.values()]
        runs += _store_ensembles(study, runs, out / ENSEMBLES / name)
        results = measure(runs, names_are_methods=True)
        say_caveats([results])
        rename = {old: new for old, new in study.report.rename.items() if results.method_named(old)}
        write_report(
            analyse_chosen(results, study.against, replace(study.report, rename=rename)),
            out / ("report" if name == "test" else f"report-{name}"),
        )


def _store_ensembles(study: Study, runs: Sequence[Run], folder: Path) -> list[Run]:
    """Make the ensembles anew, of the seeds that are finished, and give their run if there are any."""
    stored = RunFolder(folder)
    for path in (*stored.cell_paths(), stored.manifest_path):
        path.unlink(missing_ok=True)
    slots: list[Slot] = []
    for name, methods in study.ensembles.items():
        parts = [run.only([slot for slot in run.manifest.planned if slot.model in methods]) for run in runs]
        if sum(len(part.manifest.models) for part in parts) < 2:
            warn(f"The report lacks the ensemble '{name}', which needs two seeds or two methods.")
            continue
        store_run(combined := ensemble_of(parts, name), folder, overwrite=False)
        slots += combined.manifest.planned
    return [stored.load().only(slots)] if slots else []
