"""A ready W&B dashboard for training runs."""

from typing import Any

from ntk2st.errors import InputError

_CURVES = {
    "Statistics": {
        "Statistics": ["stat/train", "stat/test", "stat/pop"],
        "Measured and predicted": ["stat/pop", "theory/zero_time"],
        "Loss": ["loss"],
    },
    "Kernel drift": {
        "Drift": ["ntk/drift_op", "ntk/drift_fro"],
        "Relative drift": ["ntk/drift_rel"],
    },
}


def make_workspace(entity: str, project: str) -> Any:
    """The curves against training time, and the verdict. Making it contacts no server."""
    try:
        from wandb_workspaces import workspaces
        from wandb_workspaces.reports import v2 as reports
    except ImportError:
        raise InputError(
            'this needs an extra; in the clone, run: pip install ".[workspace]"'
        ) from None

    panels: dict[str, list[Any]] = {
        section: [
            reports.LinePlot(title=title, x="time", y=[*keys]) for title, keys in plots.items()
        ]
        for section, plots in _CURVES.items()
    }
    panels["Verdict"] = [
        reports.BarPlot(title=key, metrics=[key]) for key in ("pvalue", "statistic")
    ]
    return workspaces.Workspace(
        name="ntk2st",
        entity=entity,
        project=project,
        sections=[
            workspaces.Section(name=name, panels=each, is_open=True)
            for name, each in panels.items()
        ],
    )


def save_workspace(path: str) -> str:
    """Save the dashboard as a view of the project ``ENTITY/PROJECT``, and return its address."""
    entity, _, project = path.partition("/")
    if not entity or not project or "/" in project:
        raise InputError(f"give the project as ENTITY/PROJECT, got {path!r}")
    workspace = make_workspace(entity, project)

    import wandb

    try:
        if not wandb.login(prompt=False, verify=False):
            raise InputError("you are not logged in to W&B; run: wandb login")
        return str(workspace.save().url)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"W&B did not save the workspace: {error}") from None
