"""A clinic's saved settings: study file, display, protocol, norms and instruction texts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from ado_psychopy.clinic.intake import run_field_checks
from ado_psychopy.clinic.site import Site, SiteConfiguration, load_screening_protocol
from ado_psychopy.display.calibration import profile_store
from ado_psychopy.display.presentation.keys import check_keys
from ado_psychopy.display.presentation.texts import Texts
from ado_psychopy.errors import InputError
from ado_psychopy.session.display_profile import DisplayProfile
from ado_psychopy.session.protocol.protocol import Protocol
from ado_psychopy.study.store import Study
from ado_psychopy.utils.settings import Settings


class SiteSettings(Settings):
    """File paths and a display profile's name. An empty string selects the default."""

    format_version: int = 3
    study: str = ""
    display: str = ""
    protocol: str = ""
    task: Literal["", "letters"] = ""  # by default the protocol's, which is gratings
    texts: str = ""
    norms: str = ""  # another site's prior file
    low_vision_cm: float | None = None

    @classmethod
    def load(cls) -> "SiteSettings":
        if not (path := _get_settings_path()).is_file():
            return cls()
        return cls.parse_values(path.read_text(encoding="utf-8-sig", errors="replace"), path)

    def save(self) -> None:
        (path := _get_settings_path()).parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(".part")
        temporary_path.write_text(self.model_dump_json(indent=2), encoding="utf-8")
        temporary_path.replace(path)

    def open(self, display: DisplayProfile | None = None) -> "SiteContext":
        """Validate all settings, then open or create the study. Raises `EntryError` by field."""
        loaded = run_field_checks(
            {
                "protocol": partial(load_clinic_protocol, self.protocol, self.task),
                "texts": partial(Texts.load, self.texts),
                "display": lambda: display or profile_store.resolve_profile(self.display),
            }
        )
        protocol = loaded["protocol"]
        configuration = SiteConfiguration(loaded["display"], protocol, self.low_vision_cm)
        checks: dict[str, Callable[[], object]] = {
            "display": partial(
                loaded["display"].select_candidate_stimuli, protocol, protocol.conditions[0]
            ),
            "low_vision_cm": lambda: (
                self.low_vision_cm is None or configuration.resolve_low_vision_test()
            ),
            "norms": partial(self._apply_norms, configuration),
        }
        configuration = run_field_checks(checks)["norms"]
        study = run_field_checks({"study": self._open_study})["study"]
        return SiteContext(self, Site(study, configuration), loaded["texts"])

    def _apply_norms(self, configuration: SiteConfiguration) -> SiteConfiguration:
        configuration = replace(
            configuration, protocol=load_screening_protocol(self.protocol, self.norms, self.task)
        )
        configuration.check_norms()
        return configuration

    def _open_study(self) -> Study:
        if not self.study:
            raise InputError("Choose the study file, which keeps every patient's results.")
        return Study(self.study, create=True)


class SiteContext(NamedTuple):
    settings: SiteSettings
    site: Site
    texts: Texts


def load_clinic_protocol(path: str, task: str = "") -> Protocol:
    """Load a screening protocol, and check that its keys exist on this system."""
    protocol = load_screening_protocol(path, task=task)
    check_keys(protocol.task)
    return protocol


def save_calibration(display: DisplayProfile, name: str) -> str:
    """Save `display` and return its name, by which norms are matched.

    A recalibration within tolerance overwrites `name`. Otherwise the profile gets a new name, so
    that the existing profile and its norms are kept.
    """
    if name in profile_store.list_profile_names():
        renamed_profile = display.model_copy(update={"name": name})
        if not renamed_profile.is_same_display(profile_store.load_profile(name)):
            name = profile_store.find_available_name()
    return profile_store.save_profile(display, name, overwrite=True).stem


def _get_settings_path() -> Path:
    return profile_store.get_config_directory() / "clinic.json"
