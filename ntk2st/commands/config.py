"""Make objects from the sections of a resolved config."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pkgutil import resolve_name
from typing import Any

from ntk2st.errors import InputError, lack_of_memory

Config = dict[str, Any]


@contextmanager
def config_errors(section: str) -> Iterator[None]:
    """Report whatever goes wrong while building from a section as a fault in that section."""
    try:
        yield
    except (InputError, OSError):
        raise
    except Exception as error:
        if lack_of_memory(error):
            raise
        raise InputError(f"bad {section} config: {' '.join(str(error).split())}") from None


def factory(section: Config) -> partial[Any]:
    """The section's ``_target_`` with its other keys bound as arguments.

    This is Hydra's convention, applied to plain values: Hydra's own ``instantiate`` resolves
    strings a second time, and so would read a ``${`` in a file name as an interpolation.
    """
    arguments = {key: resolve(value) for key, value in section.items()}
    arguments.pop("_partial_", None)
    return partial(resolve_name(arguments.pop("_target_")), **arguments)


def resolve(value: Any) -> Any:
    """The value, with every nested section that has a ``_target_`` built."""
    if isinstance(value, list):
        return [resolve(item) for item in value]
    if isinstance(value, dict) and "_target_" in value:
        return factory(value) if value.get("_partial_") else factory(value)()
    return value


def build(config: Config, name: str, **extra: Any) -> Any:
    """The object that ``config[name]`` describes."""
    with config_errors(name):
        return factory(config[name])(**extra)
