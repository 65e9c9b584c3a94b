import gc
import io
import os
import shlex
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.robot.fixtures"]

# Tests run in parallel processes, and the arrays are too small to benefit from BLAS threads.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

# Importing PsychoPy creates directories under HOME, which is a race between test workers.
_home_directory = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
os.environ["HOME"] = os.environ["APPDATA"] = _home_directory.name

# Window tests start about 80 processes, each with an empty HOME. Let them share the caches of
# bytecode, fonts and shaders, and collect garbage less often, as this process does.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["MPLCONFIGDIR"] = os.path.join(_home_directory.name, "matplotlib")
os.environ["MESA_SHADER_CACHE_DIR"] = _home_directory.name
_startup_directory = str(Path(__file__).with_name("startup"))
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [_startup_directory, os.environ.get("PYTHONPATH")])
)
gc.set_threshold(200_000)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The directory that holds `data/`, `reference/` and `psychopy_files/`."""
    default_directory = Path(__file__).parents[2] / "shared"
    data_directory = Path(os.environ.get("ADO_PSYCHOPY_PUBLIC_DATA", default_directory))
    if not (data_directory / "data").is_dir():
        pytest.skip("The public data are absent: set ADO_PSYCHOPY_PUBLIC_DATA to their directory.")
    return data_directory


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """A function that runs `ado-psychopy` in `tmp_path` and returns its exit code and output."""
    from ado_psychopy.cli import main

    monkeypatch.chdir(tmp_path)

    def run_command(command_line, typed=""):
        monkeypatch.setattr(sys, "argv", ["ado-psychopy", *shlex.split(command_line)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, "".join(capsys.readouterr())

    return run_command


@pytest.fixture
def study(tmp_path):
    from ado_psychopy import Study

    with Study(tmp_path / "study.db", create=True) as open_study:
        yield open_study
