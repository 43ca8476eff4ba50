"""The exception for invalid input, and the validators that raise it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any


class FseiError(ValueError):
    """Invalid input. The message names the cause and, where there is one, the fix."""


def require_number(name: str, value: Any, low: float, high: float) -> None:
    """Raise FseiError for the parameter `name` unless `value` is a real number in [`low`, `high`]."""
    if isinstance(value, bool) or not isinstance(value, (float, int, Real)) or not low <= float(value) <= high:
        raise FseiError(f"{name} must be a number from {low:g} to {high:g}, not {value!r:.60}")


def require_integer(name: str, value: Any, low: int, high: int) -> None:
    """Raise FseiError for the parameter `name` unless `value` is an integer in [`low`, `high`]."""
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or not low <= int(value) <= high:
        raise FseiError(f"{name} must be an integer from {low:,} to {high:,}, not {value!r:.60}")


def require_choice(name: str, value: Any, choices: Collection[str]) -> None:
    """Raise FseiError for the parameter `name` unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise FseiError(f"{name} must be one of {', '.join(choices)}, not {value!r:.60}")


@contextmanager
def wrap_errors(prefix: str) -> Iterator[None]:
    """Re-raise any exception as an FseiError with the one-line message "`prefix`: cause".

    Third-party parsers raise arbitrary exception types on corrupt input, so all are caught.
    """
    try:
        yield
    except OSError as error:
        raise FseiError(f"{prefix}: {error.strerror or error}") from error
    except KeyError as error:
        raise FseiError(f"{prefix}: {error} is missing") from error
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        raise FseiError(f"{prefix}: {first_line or type(error).__name__}") from error
