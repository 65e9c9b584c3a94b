"""The set-up dialog and the display calibration dialog."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from platformdirs import user_data_path
from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QFileDialog, QGridLayout, QPushButton

from ado_psychopy.clinic.dialogs.settings import (
    SiteContext,
    SiteSettings,
    load_clinic_protocol,
    save_calibration,
)
from ado_psychopy.clinic.dialogs.widgets import (
    Dialog,
    ask_confirmation,
    ask_output_path,
    create_combo_box,
    create_heading,
    create_label,
    create_notice,
    create_small_label,
    create_text_field,
    report_errors,
    show_message,
)
from ado_psychopy.clinic.intake import EntryError, run_field_checks
from ado_psychopy.clinic.norms_progress import NormsProgress
from ado_psychopy.clinic.site import Site
from ado_psychopy.display.calibration import profile_store
from ado_psychopy.display.calibration.profile_builder import Calibration
from ado_psychopy.display.calibration.profile_store import get_config_directory
from ado_psychopy.display.presentation.texts import format_default_texts
from ado_psychopy.display.screens import list_screens
from ado_psychopy.errors import InputError

_TOML_FILTER, _JSON_FILTER = "TOML (*.toml)", "Prior (*.json)"
_LABEL_BY_TASK = {"": "Gratings, or the protocol file's task", "letters": "Letters"}
_GAMMA_METHODS = ("Match it by eye", "Measure it with a photometer", "Assume 2.2")


def show_setup_dialog(
    settings: SiteSettings, site: Site | None, error_message: str = ""
) -> SiteContext | None:
    """Edit, validate and save the settings. Return the opened site, or None on Cancel."""
    dialog = _SetupDialog(settings, NormsProgress.from_site(site) if site else None)
    if error_message:
        dialog.show_error(error_message)
    while (choice := dialog.show_modal()) in ("measure", "share"):
        # The modal dialog is closed at this point, so it does not capture keyboard input.
        with report_errors(dialog.show_error):
            if choice == "share":
                dialog.export_norms()
            elif name := _show_calibration_dialog(dialog.read_settings()):
                dialog.refresh_displays(name)
    return dialog.context if choice else None


class _SetupDialog(Dialog):
    context: SiteContext

    def __init__(self, settings: SiteSettings, progress: NormsProgress | None) -> None:
        super().__init__("Set-up", 760)
        self._progress, self._display_combo_box = progress, create_combo_box([])
        self._display_combo_box.setPlaceholderText("None yet: press Measure the screen")
        self.refresh_displays(settings.display)
        self.content_layout.addWidget(create_heading("Set-up"))
        self.content_layout.addWidget(
            create_label(
                "Norms belong to one display, task and protocol. Changing any starts them anew."
            )
        )
        # Not Documents or the desktop, which are often synced to a cloud.
        directory = user_data_path("ado_psychopy", appauthor=False, roaming=False)
        study = settings.study or str(directory / "screening.db")
        self._add_path_field("study", "Study &file", study, "", self._browse_study)
        self.add_field("display", "&Display", self._display_combo_box)
        tasks = create_combo_box(_LABEL_BY_TASK.values(), _LABEL_BY_TASK[settings.task])
        self.add_field("task", "&Task", tasks)
        browse_protocol, browse_norms = (
            partial(self._browse_file, "", file_filter)
            for file_filter in (_TOML_FILTER, _JSON_FILTER)
        )
        self._add_path_field(
            "protocol", "&Protocol", settings.protocol, "The standard test", browse_protocol
        )
        self._add_path_field(
            "texts", "&Instructions", settings.texts, "English", self._browse_texts
        )
        hint = "Optional, for provisional verdicts"
        self._add_path_field("norms", "Another site's &norms", settings.norms, hint, browse_norms)
        low_vision_distance = create_text_field(
            f"{settings.low_vision_cm or '':}".removesuffix(".0"),
            "50, or nearer if the screen needs it",
        )
        self.add_field("low_vision_cm", "&Low-vision distance in cm", low_vision_distance)
        self.add_button("&Save", "save", self._open_and_save)
        self.add_button("&Measure the screen...", "measure")
        if progress:
            self._show_progress(progress)
        self.add_button("Cancel", None)

    def read_settings(self) -> SiteSettings:
        entries = self.get_entries()
        low_vision_distance, display = entries.pop("low_vision_cm"), entries.pop("display")
        task_label = entries.pop("task")
        task = next(name for name, label in _LABEL_BY_TASK.items() if label == task_label)
        values = run_field_checks(
            {
                "low_vision_cm": lambda: (
                    _parse_length_cm("distance", low_vision_distance)
                    if low_vision_distance.strip()
                    else None
                )
            }
        )
        for name, text in entries.items():
            # Absolute, because a desktop shortcut has a different working directory.
            path = text.strip().strip('"')
            values[name] = path and str(Path(path).expanduser().resolve())
        return SiteSettings.parse_values(values | {"display": display, "task": task}, "The set-up")

    def refresh_displays(self, selected_name: str) -> None:
        self._display_combo_box.clear()
        self._display_combo_box.addItems(
            dict.fromkeys(filter(None, [selected_name, *profile_store.list_profile_names()]))
        )
        self._display_combo_box.setCurrentIndex(0)

    def export_norms(self) -> None:
        if self._progress and (path := ask_output_path("Save the norms", Path("norms.json"))):
            self._progress.save(path, overwrite=True)
            show_message(f"The norms are in {path}. The file holds no code and no trial.", "Saved")

    def _show_progress(self, progress: NormsProgress) -> None:
        self.content_layout.addWidget(
            create_label(progress.status_text, "font-weight: bold; padding-top: 8px")
        )
        table = QGridLayout()
        for column, cells in enumerate([("Age", "People"), *progress.count_by_age_group.items()]):
            for row, cell in enumerate(cells):
                table.addWidget(
                    create_small_label(str(cell)), row, column, Qt.AlignmentFlag.AlignHCenter
                )
        self.content_layout.addLayout(table)
        for line in progress.detail_lines:
            self.content_layout.addWidget(create_notice(line))
        if progress.is_complete:
            self.add_button("Save the n&orms...", "share")

    def _add_path_field(
        self, name: str, title: str, path: str, hint: str, browse: Callable[[], str]
    ) -> None:
        field, button = create_text_field(path, hint), QPushButton("Browse...")
        button.setAutoDefault(False)
        button.clicked.connect(lambda: field.setText(browse() or field.text()))
        self.add_field(name, title, field, button)

    def _open_and_save(self) -> None:
        settings = self.read_settings()
        if not settings.display:
            raise EntryError({"display": "Press Measure the screen. It has not been measured."})
        self.context = settings.open()
        if (message := self._describe_norms_loss()) and not ask_confirmation(
            "Norms", message, "&Save anyway"
        ):
            self.context.site.study.close()
            raise InputError("Nothing was saved. Press Cancel to keep the set-up as it was.")
        settings.save()

    def _describe_norms_loss(self) -> str:
        current_count = self._progress.norms.n_people if self._progress else 0
        if (
            not current_count
            or (new_count := NormsProgress.from_site(self.context.site).norms.n_people)
            >= current_count
        ):
            return ""
        return (
            f"The norms have {current_count} reference people. With this study file, display, task "
            f"and protocol they would have {new_count}. Restoring the old set-up brings them back."
        )

    def _browse_study(self) -> str:
        # An existing study is appended to, so Qt's overwrite confirmation does not apply.
        options = QFileDialog.Option.DontConfirmOverwrite
        entries = self.get_entries()["study"]
        return QFileDialog.getSaveFileName(self, "Study file", entries, options=options)[0]

    def _browse_texts(self) -> str:
        """Browse the config directory, after writing the default texts.toml if it is missing."""
        if not (texts_path := get_config_directory() / "texts.toml").exists():
            texts_path.parent.mkdir(parents=True, exist_ok=True)
            texts_path.write_text(format_default_texts(), encoding="utf-8")
        return self._browse_file(str(get_config_directory()), _TOML_FILTER)

    def _browse_file(self, directory: str, file_filter: str) -> str:
        return QFileDialog.getOpenFileName(self, "Choose a file", directory, file_filter)[0]


def _show_calibration_dialog(settings: SiteSettings) -> str | None:
    """Calibrate and save a display profile. Return its name, or None on Cancel."""
    dialog = Dialog("Measure the screen")
    dialog.content_layout.addWidget(create_heading("Measure the screen"))
    gamma, screen = create_combo_box(_GAMMA_METHODS), create_combo_box([])
    screen.addItems(connected.format_description() for connected in list_screens())
    card = "Leave it empty to match a bank card instead"
    dialog.add_field("width", "&Width of the picture in cm", create_text_field(hint=card))
    distance_field = create_text_field(hint="About 120 for a 24-inch screen")
    dialog.add_field("distance", "&Distance from the eyes in cm", distance_field)
    dialog.add_field("gamma", "G&amma", gamma)
    dialog.add_field("screen", "S&creen", screen)
    current_name = (
        settings.display if settings.display in profile_store.list_profile_names() else None
    )
    name = create_text_field(current_name or profile_store.find_available_name())
    dialog.add_field("name", "&Name", name)

    def build_calibration() -> Calibration:
        width, distance = (dialog.get_entries()[key].strip() for key in ("width", "distance"))
        checks: dict[str, Callable[[], object]] = {
            "width": lambda: _parse_length_cm("width", width) if width else None,
            "distance": lambda: _parse_length_cm("distance", distance),
        }
        if name.text().strip() != current_name:
            checks["name"] = lambda: profile_store.check_name_available(name.text().strip())
        values = run_field_checks(checks)
        return Calibration(
            screen=screen.currentIndex(),
            width_cm=values["width"],
            card=not width,
            distance_cm=values["distance"],
            by_eye=gamma.currentIndex() == 0,
            photometer=gamma.currentIndex() == 1,
        )

    dialog.add_button("&Go on", "go", build_calibration)
    dialog.add_button("Cancel", None)
    while dialog.show_modal():
        with report_errors(dialog.show_error):
            display = build_calibration().run()
            protocol = load_clinic_protocol(settings.protocol, settings.task)
            display.select_candidate_stimuli(protocol, protocol.conditions[0])
            return save_calibration(display, name.text().strip())
    return None


def _parse_length_cm(quantity: str, text: str) -> float:
    try:
        return float(text.lower().removesuffix("cm").replace(",", "."))
    except ValueError:
        raise InputError(f"Type the {quantity} as a number of centimetres.") from None
