"""The stored formats: the version of each, and the way from an older version to today's.

To change a format, append a function to its ``migrations``, which raises its version. A new config
key with a default needs none. `tests/released` holds what each release has stored.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ntk2st.errors import InputError

Record = dict[str, Any]


@dataclass(frozen=True)
class Format:
    """One kind of stored record.

    Attributes:
        name: What a message calls it.
        migrations: The first takes a record from version 1 to 2, the second on to 3, and so on.
    """

    name: str
    migrations: tuple[Callable[[Record], Record], ...] = ()

    @property
    def version(self) -> int:
        return 1 + len(self.migrations)

    def stamped(self, record: Mapping[str, Any]) -> Record:
        """The record to store."""
        return {"format_version": self.version, **record}

    def upgraded(self, stored: Mapping[str, Any]) -> Record:
        """A stored record in today's form, without its version."""
        record = dict(stored)
        version = record.pop("format_version")
        if version not in range(1, self.version + 1):
            raise InputError(
                f"the {self.name} has format version {version}, but this ntk2st reads up to "
                f"version {self.version}; upgrade ntk2st"
            )
        for migrate in self.migrations[int(version) - 1 :]:
            record = migrate(record)
        return record


def _rename_compression(checkpoint: Record) -> Record:
    """Version 1 calls the compression of a column's tails its taming."""
    if scaling := checkpoint["scaling"]:
        scaling["compression"] = scaling.pop("taming")
    return checkpoint


def _as_begun(config: Record) -> Record:
    """A job of version 1 goes on with the defaults of its day.

    A run lacks one callback and one analysis, and a study of ``auto`` has `FirstAuto`.
    """
    if config.get("power", {}).get("method") == "auto":
        config["found"] = {**config.get("found", {}), "first_auto": True}
    if config.get("command") == "train":
        for group, name in [("callbacks", "moving_kernel"), ("theory", "feature_learning")]:
            config[group] = {**config[group], name: config[group].get(name)}
    return config


# Of config.yaml, which speaks for the CSV files too.
RUN_FOLDER = Format("run folder", (_as_begun,))
RESULT = Format("result")
CHECKPOINT = Format("checkpoint", (_rename_compression,))
ANALYSIS = Format("analysis")
STUDY = Format("study result")
