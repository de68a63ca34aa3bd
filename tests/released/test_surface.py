"""A program written against a release keeps working: its names, arguments, flags and keys."""

import json
from pathlib import Path
from pkgutil import resolve_name

import pytest

from tests.released.record import arguments, composed, flags, members

# Defaults that now depend on alpha, and are as they were wherever the test could reject.
DEPENDENT = ("n_permutations",)


@pytest.fixture(
    params=sorted(Path(__file__).parent.glob("*/surface.json")), ids=lambda path: path.parent.name
)
def surface(request):
    return json.loads(request.param.read_text("utf-8"))


def test_every_call_still_binds(surface):
    for name, released in surface["arguments"].items():
        before, now = (
            [
                each.partition("=")[0] + "=" if each.lstrip("*").startswith(DEPENDENT) else each
                for each in spelt
            ]
            for spelt in (released, arguments(resolve_name(name)))
        )
        positional = [each for each in before if not each.startswith("*")]
        assert now[: len(positional)] == positional, name
        assert set(before) <= set(now), name
        assert all("=" in each for each in set(now) - set(before)), name


def test_every_attribute_is_still_there(surface):
    for name, released in surface["members"].items():
        assert set(released) <= set(members(resolve_name(name))), name


def test_every_flag_is_still_there(surface):
    for command, released in surface["flags"].items():
        assert set(released) <= set(flags(command))


@pytest.mark.slow
def test_every_group_and_key_still_composes_to_its_value(surface):
    for choice, config in composed(surface["config"]):
        for key, value in surface["config"][choice].items():
            assert key in config, (choice, key)
            assert key.endswith(DEPENDENT) or config[key] == value, (choice, key)
