"""`robustmed demo`."""

import shlex
from pathlib import Path

import click

from robustbench_med.cli import flags, main
from robustbench_med.core.console import note
from robustbench_med.core.references import Reference

# A network of 0.3 million weights, trained from scratch, so that nothing is downloaded.
_TINY = "--backbone test_resnet --input-size 64 --epochs 8 --set pretrained=false --set batch_size=32"
_HEAD = "--set local_backbone=test_resnet --set fusion_width=64 --set denoiser_width=48"
_HEAD += " --set head_epochs=8 --set head_learning_rate=0.005"
_CONDITIONS = "--corruption brightness,pixelate,jpeg --severity 1,3,5 --sigma 0.02,0.04"


@click.option(
    "--out",
    type=Path,
    default="demo",
    metavar="DIR",
    help="The folder for the models, the run and the report.",
)
@click.option("--data", default="synthetic", metavar="PATH", help="Your own data, in place of drawn images.")
@flags.overwrite
def command(out: Path, data: str, overwrite: bool) -> None:
    """\b
    Example:
      robustmed demo --data retinamnist
    """
    baseline, diffmic, simplex = (
        str(out / f"{name}.safetensors") for name in ("baseline", "diffmic", "simplex")
    )
    run, replacing = str(out / "run"), ["--overwrite"] if overwrite else []
    training = [*_TINY.split(), "--data", data, *replacing]
    _run("train", "baseline", *training, "--out", baseline)
    _run("train", "diffmic", *training, *_HEAD.split(), "--out", diffmic)
    _run("train", "simplex", *training, *_HEAD.split(), "--encoder", diffmic, "--out", simplex)
    testing = [*_CONDITIONS.split(), *(["--data", data] if Reference.parse(data) else []), *replacing]
    _run("evaluate", "--model", baseline, diffmic, simplex, *testing, "--out", run)
    _run("report", run, "--out", str(out / "report"))
    if data == "synthetic":
        note("These images are synthetic: the figures show the tool at work, and say nothing about patients.")


def _run(name: str, *args: str) -> None:
    """Show a command as a user would type it, and run it."""
    note(f"$ robustmed {name} {shlex.join(args)}", "bold")
    context = click.get_current_context()
    step = main.get_command(context, name)
    assert step is not None
    with step.make_context(name, list(args), context) as step_context:
        step.invoke(step_context)
