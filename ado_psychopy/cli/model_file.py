"""The option `--model-file`, which supplies the code that a study never stores."""

import runpy
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ado_psychopy.errors import InputError

if TYPE_CHECKING:
    from ado_psychopy.models.base import PsychometricModel

ModelFileOption = Annotated[
    Path | None, typer.Option(help="A Python file of yours that constructs a model. It is run.")
]


def load_model_file(path: Path | None) -> "list[PsychometricModel]":
    """Import the file at `path`, and return the models among its global variables."""
    if path is None:
        return []
    from ado_psychopy.models.base import PsychometricModel

    if not path.is_file() or path.suffix.lower() != ".py":
        raise InputError(f"--model-file must be an existing .py file; got {path}.")
    sys.path.insert(0, str(path.resolve().parent))  # as for a script, which imports its neighbors
    try:
        namespace = runpy.run_path(str(path), run_name="ado_psychopy_model_file")
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} failed with {type(error).__name__}: {error}") from None
    models = [value for value in namespace.values() if isinstance(value, PsychometricModel)]
    if not models:
        raise InputError(
            f"{path} has no model in a global variable. Construct the model at the top level, and "
            'run the experiment under `if __name__ == "__main__":`.'
        )
    return list(dict.fromkeys(models))
