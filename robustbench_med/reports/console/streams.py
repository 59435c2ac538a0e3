"""Keeps stdout for results. Whatever else a command prints, as a user's model may, goes to stderr."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from typing import TextIO

import click

_for_results: list[TextIO] = []


def results_stream() -> TextIO:
    return _for_results[0] if _for_results else sys.stdout


def echo(text: str, *, nl: bool = True, color: bool | None = None) -> None:
    """Print results, on the process's real stdout."""
    click.echo(text, results_stream(), nl=nl, color=color)


@contextmanager
def results_dropped() -> Iterator[None]:
    """Print no results, for a step of a command that shows them in a shorter form afterwards."""
    _for_results.insert(0, io.StringIO())
    try:
        yield
    finally:
        del _for_results[0]


@contextmanager
def stdout_reserved() -> Iterator[None]:
    """Send all output to stderr but that of `echo`: Python's, compiled code's and other programs'."""
    with ExitStack() as stack:
        stream = sys.stdout
        if not _for_results and stream is sys.__stdout__ and isinstance(stream, io.TextIOWrapper):
            stream = stack.enter_context(_moved_aside(stream))
        _for_results.append(stream)
        stack.callback(_for_results.pop)
        with redirect_stdout(sys.stderr):
            yield


@contextmanager
def _moved_aside(stdout: io.TextIOWrapper) -> Iterator[TextIO]:
    """Point the file descriptor of stdout at stderr, and yield a stream to where it pointed."""
    stdout.flush()
    original = os.fdopen(os.dup(stdout.fileno()), "w", encoding=stdout.encoding, errors=stdout.errors)
    os.dup2(sys.stderr.fileno(), stdout.fileno())
    try:
        yield original
    finally:
        with suppress(OSError):
            stdout.flush()
        os.dup2(original.fileno(), stdout.fileno())
        with suppress(BrokenPipeError):  # its reader has seen enough
            original.close()
