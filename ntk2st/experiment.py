"""Compose a command's config with Hydra, and hand it on as plain values."""

import argparse
import os
import re
import sys
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any, cast
from unittest import mock

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from ntk2st.errors import InputError, InterruptedRun
from ntk2st.run.signals import on_stop_signal

_PATH_KEYS = ("data.x", "data.y", "images.folder", "output_dir")
_SWEEPS: list[Path] = []  # Begun, and not yet reported on. Hydra tells only its callbacks.


class _PastHydra(BaseException):
    """Carries an error past Hydra, which would add its own lines or turn it into a warning."""


def launch(command: str, arguments: list[str]) -> None:
    """Run ``conf/<command>.yaml`` with these overrides, once or as a sweep."""
    sweep = [argument for argument in arguments if argument in ("-m", "--multirun")]
    # Hydra wants the overrides in one unbroken row.
    rest = [_keep_path(argument, bool(sweep)) for argument in arguments if argument not in sweep]

    @hydra.main("pkg://ntk2st.conf", command, version_base="1.3")
    def task(config: DictConfig) -> None:
        try:
            _run(command, config)
        except Exception as error:
            # In a sweep the other jobs go on, and Hydra names the one that failed.
            if HydraConfig.get().mode == RunMode.MULTIRUN and not isinstance(error, InterruptedRun):
                raise
            raise _PastHydra(error) from None

    def stop(number: int, frame: object) -> None:
        raise _PastHydra(InterruptedRun(number, "during a sweep"))

    with (
        # A launcher ends its workers on an exception, but not if a signal kills this process.
        on_stop_signal(stop) if any("hydra/launcher" in each for each in rest) else nullcontext(),
        mock.patch.object(sys, "argv", [sys.argv[0], *sweep, *rest]),
        # Errors come here, to get one line and exit status 2.
        mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
        # Python 3.14 checks help strings in a way that Hydra 1.3's lazy ones fail.
        mock.patch.object(argparse.ArgumentParser, "_check_help", lambda *_: None, create=True),
    ):
        try:
            task()
        except _PastHydra as carrier:
            raise carrier.args[0] from None
        except (HydraException, OmegaConfBaseException, YAMLError) as error:
            raise InputError(_explain(error)) from None
        finally:
            while _SWEEPS:
                _report_sweep(_SWEEPS.pop(), command)


def _report_sweep(folder: Path, command: str) -> None:
    if command != "spectrum" and any(folder.glob("*/config.yaml")):
        from ntk2st.report import write_report

        write_report(folder)
        print(f"\nThe sweep's report is {folder / 'report.html'}")


def _run(command: str, config: DictConfig) -> None:
    try:
        plain = cast(
            dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        )
    except OmegaConfBaseException as error:
        raise InputError(_explain(error)) from None
    hydra_config = HydraConfig.get()
    if plain["output_dir"] in (None, ""):
        raise InputError("output_dir must name a folder")
    plain["output_dir"] = str(Path(str(plain["output_dir"])).expanduser())
    if hydra_config.mode == RunMode.MULTIRUN:
        plain["output_dir"] = hydra_config.runtime.output_dir
        if "group" in plain["logger"] and not plain["logger"]["group"]:
            plain["logger"]["group"] = "-".join(Path(plain["output_dir"]).parts[-3:-1])
    import_module(f"ntk2st.run.{command}").main({"command": command, **plain})


class GuardSweep(Callback):
    """Stop a sweep before Hydra writes into the folder of an earlier one."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        folder = Path(str(config.hydra.sweep.dir))
        used = any((folder / name).exists() for name in ("multirun.yaml", "config.yaml"))
        if used and not config.resume:
            remedy = "choose another output_dir, or add resume=true"
            raise _PastHydra(InputError(f"{folder} already holds a run or a sweep; {remedy}"))
        _SWEEPS.append(folder)


def _keep_path(argument: str, sweep: bool) -> str:
    """Quote a path, whose brackets, commas or accents Hydra's grammar would otherwise read."""
    key, _, value = argument.partition("=")
    if key.lstrip("+") not in _PATH_KEYS or not value:
        return argument
    if not os.path.lexists(value):
        is_syntax = (
            value[0] in "'\"" or "${" in value or value == "null" or (sweep and "," in value)
        )
        if is_syntax:
            return argument
    literal = re.sub(r"(\\*)\$\{", lambda match: match[1] * 2 + r"\${", value)
    return f"{key}={QuotedString(literal, Quote.single).with_quotes()}"


def _explain(error: Exception) -> str:
    """Hydra's complaint, without its search path and links."""
    text = str(error)
    if unknown := re.match(r"Could not override '([^'@]+)'", text):
        return (
            f"there is no config key '{unknown[1]}'; --help lists the keys, "
            f"and +{unknown[1]}=... adds a new one"
        )
    if missing := re.match(r"Missing mandatory value: (\S+)", text):
        key = getattr(error, "full_key", missing[1])
        return f"{key} needs a value: add {key}=..."
    text = re.split(r"\n(?:Config search path|See https|\s+full_key)", text)[0]
    return " ".join(text.split())
