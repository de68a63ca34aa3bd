import pytest

from ntk2st.formats import Format

NOTE = Format(
    "note",
    (lambda old: {"lines": [old["line"]]}, lambda old: old | {"count": len(old["lines"])}),
)


@pytest.mark.parametrize(
    "stored",
    [
        {"format_version": 1, "line": "a"},
        {"format_version": 2, "lines": ["a"]},
        NOTE.stamped({"lines": ["a"], "count": 1}),
    ],
)
def test_every_version_comes_to_the_newest(stored):
    assert NOTE.upgraded(stored) == {"lines": ["a"], "count": 1}


@pytest.mark.parametrize("version", [0, 4, "one", None])
def test_an_unknown_version_is_refused(version):
    with pytest.raises(ValueError, match="reads up to version 3; upgrade"):
        NOTE.upgraded({"format_version": version})
