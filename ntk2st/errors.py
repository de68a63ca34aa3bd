"""Errors that are the user's to fix, and the argument checks that raise them."""

import math
from collections.abc import Collection
from numbers import Integral, Real


class InputError(ValueError):
    """Bad data or settings. The command line prints the message alone and exits with 2."""


class DivergenceError(InputError):
    """Training blew up, so there is no p-value."""


class InterruptedRun(Exception):
    """A signal stopped a run, which saved its state first."""

    def __init__(self, signal: int, progress: str) -> None:
        super().__init__(signal, progress)
        self.status, self.progress = 128 + signal, progress

    def __str__(self) -> str:
        return f"interrupted {self.progress}; to go on, add resume=true and the same output_dir"


class LostProcess(Exception):
    """Another process of the job died."""

    status = 1

    def __str__(self) -> str:
        return "another process of this job died; to go on, add resume=true and the same output_dir"


def check_integer(name: str, value: object, minimum: int, maximum: float = math.inf) -> None:
    """Refuse anything but a whole number from ``minimum`` to ``maximum``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, got {value!r}")
    if int(value) > maximum:
        raise InputError(f"{name} must be at most {maximum:,}, got {int(value):,}")


def check_between(name: str, value: object, low: float, high: float = math.inf) -> None:
    """Refuse anything but a number strictly between ``low`` and ``high``."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low < float(value) < high:
        span = f"above {low}" if high == math.inf else f"between {low} and {high}"
        raise InputError(f"{name} must be a finite number {span}, got {value!r}")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse anything but one of ``choices``."""
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
