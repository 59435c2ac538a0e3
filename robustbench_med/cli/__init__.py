"""The `robustmed` command. Commands import the library late, which keeps `--help` quick."""

import codecs
import io
import os
import sys
import traceback
import warnings
from contextlib import suppress
from typing import Any, NoReturn

import click

from robustbench_med.cli import (
    audit,
    calibrate,
    compare,
    corrupt,
    demo,
    ensemble,
    errors,
    evaluate,
    explain,
    gate,
    listing,
    outlines,
    profile,
    report,
    score,
    study,
    summary,
    train,
)
from robustbench_med.core.errors import InputError, LostRankError, is_out_of_memory
from robustbench_med.core.version import __version__

_RESUME = "Finished work is kept: run the same command to resume."
_ASCII = str.maketrans(
    {"→": "->", "−": "-", "–": "-", "±": "+/-", "×": "x", "σ": "sigma", "↑": "^", "↓": "v", "†": "+"}
)


class _Commands(click.Group):
    """Turns errors into messages and exit codes. Code 1 is kept for a failed gate."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="robustmed")
        try:
            return super().main(*args, **kwargs)
        finally:
            _drop_unread_output()

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        try:
            return super().make_context(*args, **kwargs)
        except BrokenPipeError:  # of --help
            raise click.exceptions.Exit(0) from None

    def invoke(self, ctx: click.Context) -> Any:
        from robustbench_med.core.console import notes_on_stderr, show_warning

        try:
            with warnings.catch_warnings(), notes_on_stderr():
                warnings.showwarning = lambda message, *_, **__: show_warning(message)  # of libraries
                return super().invoke(ctx)
        except (click.UsageError, click.exceptions.Exit):
            raise
        except BrokenPipeError:  # the reader has seen enough, as `head` does
            raise click.exceptions.Exit(0) from None
        except SystemExit as error:  # in a user's code, or a library's
            _stop(f"Error: the code that was run called exit({error.code!r}).", 2)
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
                _stop("Error: memory has run out. Free some, or lower the batch size or --size.", 2)
            _stop(f"{traceback.format_exc()}Error: this is a fault in robustmed, not in your input.", 70)


def _spell_in_ascii(error: UnicodeError) -> tuple[str, int]:
    """Stand in for what the output's encoding lacks, such as an arrow in cp1252."""
    assert isinstance(error, UnicodeEncodeError)
    spelled = error.object[error.start : error.end].translate(_ASCII)
    return spelled.encode("ascii", "backslashreplace").decode(), error.end


codecs.register_error("robustmed", _spell_in_ascii)


def _drop_unread_output() -> None:
    """Keep Python's last flush from failing on a closed pipe, which would change the exit code."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _stop(message: str, code: int) -> NoReturn:
    with suppress(OSError):
        click.echo(message, err=True)
    raise click.exceptions.Exit(code)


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
    ensemble,
    gate,
    report,
    errors,
    calibrate,
    corrupt,
    explain,
    outlines,
    profile,
    listing,
):
    main.add_command(_module.command)
