"""The error and the warning that users see, and helpers that word them."""

import difflib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Unusable input. The message names the cause and the fix; the command line exits with 2."""


class DamagedError(InputError):
    """A file that robustmed stored is no longer whole."""


class LostRankError(Exception):
    """Another process of a torchrun job has stopped, so this one cannot go on."""


class RobustmedWarning(UserWarning):
    """The work goes on, but its result may not mean what the user expects."""


def warn(message: str) -> None:
    warnings.warn(message, RobustmedWarning, stacklevel=2)


def listing(items: Iterable[object], most: int = 10) -> str:
    """Join items with commas, and count those past the first `most`."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def unknown(kind: str, name: str, known: Iterable[str], see: str | None = None) -> InputError:
    """The error for a name that is not among `known`, with the nearest one as a suggestion."""
    choices = list(known)
    near = difflib.get_close_matches(name.lower(), choices, n=1)
    suggestion = f" Did you mean '{near[0]}'?" if near else ""
    rest = see or f"Choose from: {listing(choices, 20)}."
    return InputError(f"Unknown {kind} '{name}'.{suggestion} {rest}")


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a device has run out of memory. CUDA has a class for it; MPS only has words."""
    return type(error).__name__ == "OutOfMemoryError" or "out of memory" in str(error)


def first_line(error: BaseException) -> str:
    """The first line of another library's message, which may run to a page."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn the failed import of an optional package into an error that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs the `{extra}` extra, which is missing. "
            f"In robustmed's checkout, run: pip install '.[{extra}]'"
        ) from error


@contextmanager
def within(place: str) -> Iterator[None]:
    """Begin any error's message with the place, such as a file, that it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
