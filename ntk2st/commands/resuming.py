"""Whether a folder holds the job that a config describes."""

import inspect
from contextlib import nullcontext, suppress
from pkgutil import resolve_name
from typing import Any, cast

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

from ntk2st.commands.config import Config
from ntk2st.io.folder import flatten

# Keys that say where and how a job executes, or what is made of it afterwards.
_FREE = (
    *("output_dir", "resume", "logger.", "checkpoint.", "theory.", "images.download"),
    "found.warnings",
    *("images.folder", "power.memory_budget", "power.chunk", "trainer.accelerator"),
    *("trainer.devices", "trainer.num_nodes", "trainer.strategy", "trainer.enable_progress_bar"),
)


def first_change(stored: Config, config: Config) -> str | None:
    """The first setting that would make ``config`` another job, as "key=old, not new".

    A key that came with a later release is not stored, and counts as having had its default.
    """
    before, now = flatten(stored), flatten(config)
    for key in sorted(before.keys() | now.keys()):
        if key.startswith(_FREE) or (key.startswith("found.") and key not in before):
            continue
        old = before[key] if key in before else _default(key, stored)
        if old != now.get(key):
            return f"{key}={old}, not {now.get(key)}"
    return None


def _default(key: str, stored: Config) -> Any:
    """That of the section's ``_target_`` if it has one, or else that of the command."""
    section, _, name = key.rpartition(".")
    if target := flatten(stored).get(f"{section}._target_"):
        with suppress(ImportError, AttributeError, KeyError):
            default = inspect.signature(resolve_name(target)).parameters[name].default
            return list(default) if isinstance(default, tuple) else default
        return None
    return flatten(default_config(stored["command"], stored.get("trainer", {}))).get(key)


def default_config(command: str, trainer: Config | None = None) -> Config:
    """A command's config with no override, but for the ``trainer``, to which other keys refer."""
    running = GlobalHydra.instance().is_initialized()
    with nullcontext() if running else initialize_config_module("ntk2st.conf", version_base="1.3"):
        defaults = compose(command)
    OmegaConf.set_struct(defaults, False)
    defaults.merge_with({"trainer": trainer or {}, "output_dir": ""})
    return cast(Config, OmegaConf.to_container(defaults, resolve=True))
