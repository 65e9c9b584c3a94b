"""What the runtimes of the Builder Components read from the running experiment."""

import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from psychopy import logging

from ado_psychopy.errors import InputError

# A loop's id, `thisN` and `thisTrialN`.
LoopIteration = tuple[int, int, int]
_PARTICIPANT_FIELDS = ("participant", "subject", "observer")  # as recognized by Builder


def install_error_hook() -> None:
    """Print `InputError` without a traceback."""
    previous_hook = sys.excepthook

    def report_exception(error_type: Any, error: BaseException, traceback: Any) -> None:
        if isinstance(error, InputError):
            print(f"InputError: {error}", file=sys.stderr)
        else:
            previous_hook(error_type, error, traceback)

    sys.excepthook = report_exception


def resolve_path(script: str, path: Any) -> Path:
    """Return `path` relative to `script`. A UNC path is valid only on Windows."""
    if str(path).startswith(("//", "\\\\")) and not Path(path).drive:
        raise InputError(
            f"{path} is a Windows network path. On this system, mount the share and give the path "
            "of its mount point."
        )
    return Path(script).parent / path


def build_session_arguments(experiment: Any, script: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords that all handlers take, from `fields` and the Experiment info."""
    info = {key.strip().lower(): (key, value) for key, value in experiment.extraInfo.items()}
    participant = next((info[key][1] for key in _PARTICIPANT_FIELDS if key in info), None)
    if participant is None:
        raise InputError(
            'The experiment has no participant. Add a field "participant" under Experiment '
            "info, in the experiment's settings."
        )
    covariate_names = (name.strip().lower() for name in str(fields["covariates"] or "").split(","))
    return {
        "participant": participant,
        "study": resolve_path(script, fields["study"] or "study.db"),
        "visit": str(fields["visit"] or "").strip() or None,
        "covariates": dict(info[key] for key in covariate_names if key in info),
        "resume": fields["resume"],
    }


def get_loop_iterations(experiment: Any, loop_names: Collection[str]) -> set[LoopIteration]:
    return {
        (id(loop), getattr(loop, "thisN", 0), getattr(loop, "thisTrialN", 0))
        for loop in experiment.loopsUnfinished
        if loop.name in loop_names
    }


def close_handlers(name: str, handlers: Iterable[Any]) -> None:
    """Close the `handlers` of the Component `name`, and warn of any that is unfinished."""
    for handler in handlers:
        if not handler.finished:
            logging.warning(
                f"{name}: the loop ended before the measurement did, so the session is "
                "unfinished. Increase the loop's number of repeats: the Component ends the "
                "loop when the measurement is finished."
            )
        handler.close()
