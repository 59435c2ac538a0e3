"""`robustmed demo`."""

from pathlib import Path

import click

from robustbench_med.cli import evaluate, train
from robustbench_med.cli.options import overwrite_option

# A network of 0.3 million weights, trained from scratch, so that nothing is downloaded.
_TRAIN = (
    "baseline --backbone test_resnet --input-size 64 --epochs 12 --set pretrained=false --set batch_size=32"
)
_EVALUATE = "--corruption shot,defocus,contrast --severity 1,3,5 --sigma 0.02,0.05,0.1"


@click.command("demo")
@click.option("--out", type=Path, default="demo", metavar="DIR", help="Gets the checkpoint and the run.")
@click.option("--data", default="synthetic", metavar="PATH", help="Your data, in place of drawn images.")
@overwrite_option
@click.pass_context
def command(ctx: click.Context, out: Path, data: str, overwrite: bool) -> None:
    """Train a tiny classifier and evaluate it under corruption. Nothing is downloaded."""
    import shlex

    from robustbench_med.console import note

    model = str(out / "baseline.safetensors")
    steps = [
        (train.command, [*_TRAIN.split(), "--data", data, "--out", model]),
        (evaluate.command, ["--model", model, *_EVALUATE.split(), "--out", str(out / "run")]),
    ]
    for step, args in steps:
        args += ["--overwrite"] * overwrite
        note(f"$ robustmed {step.name} {shlex.join(args)}", "bold")
        with step.make_context(step.name, args, ctx) as step_context:
            step.invoke(step_context)
    if data == "synthetic":
        note("These images are synthetic: the figures show the tool at work, and say nothing about patients.")
