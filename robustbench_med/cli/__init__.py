"""The `robustmed` command. Commands import the library late, which keeps `--help` quick."""

import traceback
import warnings
from typing import Any, NoReturn

import click

from robustbench_med.cli import (
    audit,
    calibrate,
    compare,
    corrupt,
    demo,
    evaluate,
    explain,
    gate,
    listing,
    profile,
    report,
    score,
    study,
    summary,
    train,
)
from robustbench_med.core.errors import InputError, LostRankError, RobustmedWarning, is_out_of_memory
from robustbench_med.core.version import __version__

_RESUME = "Finished work is kept: run the same command to resume."


class _Commands(click.Group):
    """Turns errors into messages and exit codes. Code 1 is kept for a failed gate."""

    def invoke(self, ctx: click.Context) -> Any:
        from robustbench_med.core.console import notes_on_stderr

        try:
            with warnings.catch_warnings(), notes_on_stderr():
                warnings.simplefilter("always", RobustmedWarning)
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except InputError as error:
            _stop(f"Error: {error}", 2)
        except OSError as error:
            _stop(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}", 2)
        except KeyboardInterrupt:
            _stop(f"Interrupted. {_RESUME}", 130)
        except LostRankError as error:
            _stop(f"{error}. {_RESUME}", 130)
        except Exception as error:
            if is_out_of_memory(error):
                _stop("Error: the device is out of memory. Lower the batch size, or use --device cpu.", 2)
            _stop(f"{traceback.format_exc()}Error: this is a fault in robustmed, not in your input.", 70)


def _stop(message: str, code: int) -> NoReturn:
    click.echo(message, err=True)
    raise click.exceptions.Exit(code)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    from robustbench_med.core.console import note

    note(f"Warning: {message}", "yellow")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="robustmed")
def main() -> None:
    """Does a medical image classifier stay accurate and calibrated when the images get worse?"""


for _module in (
    demo,
    audit,
    train,
    evaluate,
    study,
    score,
    summary,
    compare,
    gate,
    report,
    calibrate,
    corrupt,
    explain,
    profile,
    listing,
):
    main.add_command(_module.command)
