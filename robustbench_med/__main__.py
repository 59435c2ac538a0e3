"""`python -m robustbench_med` is the `robustmed` command."""

from robustbench_med.cli import run

run()
