"""Notes and progress bars. They go to stderr, which keeps stdout for results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_stderr = Console(stderr=True, markup=False, highlight=False, emoji=False)
_prefixes: list[str | None] = [""]


@contextmanager
def voice(prefix: str | None) -> Iterator[None]:
    """For processes that share a terminal: notes begin with `prefix`, or are dropped if it is None."""
    _prefixes.append(prefix)
    try:
        yield
    finally:
        _prefixes.pop()


def note(message: str, style: str | None = None) -> None:
    if (prefix := _prefixes[-1]) is not None:
        _stderr.print(prefix + message, style=style, soft_wrap=True)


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
