"""`python -m robustbench_med` is the `robustmed` command."""

from robustbench_med.cli import main

main(prog_name="robustmed")
