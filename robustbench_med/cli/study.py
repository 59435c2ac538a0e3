"""`robustmed study`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from robustbench_med.cli import options
from robustbench_med.cli.command import Command
from robustbench_med.core.errors import InputError
from robustbench_med.core.keywords import given, one_value_each
from robustbench_med.reports.console.printing import print_json, print_table

if TYPE_CHECKING:
    from robustbench_med.studies.seed_plan import SeedPlan


@click.command("study", cls=Command)
@click.argument("file", type=Path, metavar="FILE.toml")
@click.option("--data", "location", metavar="PATH", help="Folder, table, .npz or name. Default: the file's.")
@click.option("--out", type=Path, metavar="DIR", help="Gets the models, runs and report. Default: runs/FILE.")
@click.option(
    "--seeds", metavar="42,123", help="Run only these.", **options.comma_list(click.IntRange(0, 2**32 - 1))
)
@click.option("--dry-run", is_flag=True, help="List the work and what is done, and do none of it.")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="For each recipe with that key.")
@click.option("--split", type=click.Choice(["test", "val"]), help="Default: the file's, or test.")
@options.limit_option
@options.batch_size_option
@options.plugin_option
@options.splitting_options
@options.data_options
@options.compute_options
@options.overwrite_option
@options.json_option
def command(
    file: Path,
    out: Path | None,
    seeds: tuple[int, ...] | None,
    dry_run: bool,
    settings: tuple[str, ...],
    split: str | None,
    limit: int | None,
    batch_size: int,
    plugin: tuple[Path, ...],
    device: str,
    precision: str,
    overwrite: bool,
    as_json: bool,
    **data: Any,
) -> None:
    """Train, calibrate, evaluate and report all that a file defines. The same command resumes it."""
    from robustbench_med.studies.spelling import check_spelling

    check_spelling(file, corruptions=not plugin)

    from robustbench_med.compute.ranks import joined
    from robustbench_med.corruptions.custom import load_plugins
    from robustbench_med.evaluation.options import EvaluationOptions
    from robustbench_med.studies.definition import load_study
    from robustbench_med.studies.runner import report, run_seeds
    from robustbench_med.studies.seed_plan import open_study_data, plan_seed, seeds_in
    from robustbench_med.training.recipe_file import parse_setting

    load_plugins(plugin)
    study = load_study(
        file,
        data=given(**data),
        settings=one_value_each(map(parse_setting, settings)),
        evaluate=given(split=split, limit=limit),
    )
    if (out := out or Path("runs", file.stem)).is_file():
        raise InputError(f"{out} is a file, but a study needs a folder. Choose another --out.")
    with joined() as ranks:
        evaluation = EvaluationOptions(
            ranks.device(device),
            study.plan,
            **study.evaluate.model_dump(include={"split", "seed", "limit"}),
            batch_size=batch_size,
            precision=precision,
            ranks=ranks,
        )
        dataset, external = open_study_data(study, evaluation)
        known = dict.fromkeys([*study.seeds, *(seeds or ()), *seeds_in(out)])
        plans = {seed: plan_seed(study, seed, dataset, evaluation, out, external) for seed in known}
        chosen = [plans[seed] for seed in dict.fromkeys(seeds or study.seeds)]
        if not dry_run:
            run_seeds(study, chosen, evaluation, out, overwrite)
    if ranks.leads and not dry_run:
        report(study, list(plans.values()), evaluation, out)
    if ranks.leads and (dry_run or as_json):
        _print_work(chosen, as_json)


def _print_work(plans: Sequence["SeedPlan"], as_json: bool) -> None:
    rows = [
        {"seed": plan.seed, "step": step.kind, "name": step.name, "needs": step.needs and step.needs.name}
        | {"state": status.state, "detail": status.detail, "path": str(step.out)}
        for plan in plans
        for step, status in plan.statuses()
    ]
    if as_json:
        print_json(rows)
        return
    shown = {"seed": "Seed", "step": "Step", "name": "Of", "needs": "From", "state": "State", "detail": ""}
    lines = [["" if row[key] is None else str(row[key]) for key in shown] for row in rows]
    done = sum(row["state"] == "done" for row in rows)
    print_table(f"{done} of {len(rows)} steps are done.", list(shown.values()), lines, left=len(shown))
