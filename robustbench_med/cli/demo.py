"""`robustmed demo`."""

from pathlib import Path

import click

from robustbench_med.cli import evaluate, report, train
from robustbench_med.cli.command import Command
from robustbench_med.cli.options import overwrite_option

# A network of 0.3 million weights, trained from scratch, so that nothing is downloaded.
_TINY = "--backbone test_resnet --input-size 64 --epochs 8 --set pretrained=false --set batch_size=32"
_HEAD = "--set local_backbone=test_resnet --set fusion_width=64 --set denoiser_width=48"
_HEAD += " --set head_epochs=8 --set head_learning_rate=0.005"
_CONDITIONS = "--corruption brightness,pixelate,jpeg --severity 1,3,5 --sigma 0.02,0.04"


@click.command("demo", cls=Command)
@click.option("--out", type=Path, default="demo", metavar="DIR", help="Gets the models, run and report.")
@click.option("--data", default="synthetic", metavar="PATH", help="Your data, in place of drawn images.")
@overwrite_option
@click.pass_context
def command(ctx: click.Context, out: Path, data: str, overwrite: bool) -> None:
    """Train three tiny classifiers, compare them under corruption, and write the report."""
    import shlex

    from robustbench_med.core.console import note

    baseline, diffmic, simplex = (
        str(out / f"{name}.safetensors") for name in ("baseline", "diffmic", "simplex")
    )
    run, replacing = str(out / "run"), ["--overwrite"] if overwrite else []
    common = [*_TINY.split(), "--data", data, *replacing]
    steps = [
        (train.command, ["baseline", *common, "--out", baseline]),
        (train.command, ["diffmic", *common, *_HEAD.split(), "--out", diffmic]),
        (train.command, ["simplex", *common, *_HEAD.split(), "--encoder", diffmic, "--out", simplex]),
        (
            evaluate.command,
            ["--model", baseline, diffmic, simplex, *_CONDITIONS.split(), *replacing, "--out", run],
        ),
        (report.command, [run, "--out", str(out / "report")]),
    ]
    for step, args in steps:
        note(f"$ robustmed {step.name} {shlex.join(args)}", "bold")
        with step.make_context(step.name, args, ctx) as step_context:
            step.invoke(step_context)
    if data == "synthetic":
        note("These images are synthetic: the figures show the tool at work, and say nothing about patients.")
