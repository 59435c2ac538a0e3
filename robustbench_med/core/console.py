"""Notes, which go through `logging`, and progress bars. Both keep stdout free for results."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_logger = logging.getLogger("robustbench_med")


class _Stderr(Console):
    def on_broken_pipe(self) -> None:
        """Work on when nobody reads the notes. rich would exit with 1, which is a failed gate's code."""
        self.quiet = True


_stderr = _Stderr(stderr=True, markup=False, highlight=False, emoji=False)
_prefixes: list[str | None] = [""]


@contextmanager
def notes_prefixed(prefix: str | None) -> Iterator[None]:
    """Begin notes with `prefix`, or drop them if it is None, for processes that share a terminal."""
    _prefixes.append(prefix)
    try:
        yield
    finally:
        _prefixes.pop()


def note(message: str, style: str | None = None) -> None:
    """Log what is being done or was chosen, at the level INFO. `style` is for a terminal."""
    if (prefix := _prefixes[-1]) is not None:
        _logger.info("%s%s", prefix, message, extra={"style": style})


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _stderr.print(record.getMessage(), style=getattr(record, "style", None), soft_wrap=True)


@contextmanager
def notes_on_stderr() -> Iterator[None]:
    """Show every note on stderr and nowhere else, as the command line does."""
    handler, level, propagate = _Terminal(), _logger.level, _logger.propagate
    _logger.addHandler(handler)
    _logger.setLevel(logging.INFO)
    _logger.propagate = False
    try:
        yield
    finally:
        _logger.removeHandler(handler)
        _logger.setLevel(level)
        _logger.propagate = propagate


@contextmanager
def progress(description: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show a bar with the time left, and yield the function that advances it."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=_stderr,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=300,
        disable=_prefixes[-1] != "" or not (_stderr.is_terminal or _stderr.is_jupyter),
    )
    with bar:
        task = bar.add_task(description, total=total, completed=done)
        yield lambda amount: bar.advance(task, amount)


def format_value(value: float | None) -> str:
    """A metric as tables and notes show it."""
    return "n/a" if value is None else f"{value:z.3f}"
