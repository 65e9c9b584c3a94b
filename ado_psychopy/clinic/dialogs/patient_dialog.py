"""The patient entry dialog, and the reminder shown before a test."""

from collections.abc import Mapping
from datetime import datetime

from PyQt6.QtWidgets import QCheckBox, QLineEdit

from ado_psychopy.analysis.eye_order import OCCLUDER_COVARIATE, OPAQUE, TRANSLUCENT
from ado_psychopy.clinic.dialogs.widgets import (
    Dialog,
    create_combo_box,
    create_heading,
    create_label,
    create_notice,
    create_small_label,
    create_text_field,
)
from ado_psychopy.clinic.intake import LOW_VISION, MEASURE, REFERENCE, SCREEN, Patient
from ado_psychopy.clinic.norms_progress import NormsProgress
from ado_psychopy.clinic.site import Site
from ado_psychopy.display.presentation.texts import Texts
from ado_psychopy.reports.disclaimers import RESEARCH_USE_NOTICE
from ado_psychopy.session.protocol.protocol import Protocol
from ado_psychopy.study.records import SessionRecord

_CORRECTIONS = ("none", "glasses", "contact lenses", "trial lenses")
_EYES_BY_LABEL = {
    "Right, then left": ("right", "left"),
    "Left, then right": ("left", "right"),
    "Right only": ("right",),
    "Left only": ("left",),
    "Both together": ("both",),
}
_LABEL_BY_EYES = {eyes: label for label, eyes in _EYES_BY_LABEL.items()}
_TEST_BY_LABEL = {
    "Screen: a quick pass or refer": SCREEN,
    "Measure: the whole curve, in 50 trials": MEASURE,
    "Low vision: measure with large patterns, from near by": LOW_VISION,
    "Healthy volunteer, for the reference group": REFERENCE,
}

_LABEL_BY_TEST = {test: name for name, test in _TEST_BY_LABEL.items()}


def add_patient_fields(dialog: Dialog, entries: Mapping[str, str]) -> QLineEdit:
    """Add the code, age, correction and occluder fields, and return the code field."""
    code = create_text_field(entries.get("code"), "A code, not a name")
    code.selectAll()
    dialog.add_field("code", "Patient &code", code)
    dialog.add_field("age", "&Age in years", create_text_field(entries.get("age")))
    optical_correction = entries.get("correction", _CORRECTIONS[0])
    dialog.add_field(
        "correction",
        "C&orrection worn",
        create_combo_box([*_CORRECTIONS, optical_correction], optical_correction),
    )
    occluder = entries.get(OCCLUDER_COVARIATE, TRANSLUCENT)
    occluders = create_combo_box([TRANSLUCENT, OPAQUE, occluder], occluder)
    dialog.add_field(OCCLUDER_COVARIATE, "Occlu&der", occluders)
    return code


def add_visit_fields(dialog: Dialog, entries: Mapping[str, str]) -> None:
    for name, title, hint in (
        ("examiner", "E&xaminer", "Optional, as are those below"),
        ("acuity", "Acu&ity", "Such as R 6/6, L 6/12"),
        ("visit", "&Visit label", "Such as baseline, or month 6"),
        ("note", "&Note", ""),
    ):
        dialog.add_field(name, title, create_text_field(entries.get(name), hint))


class PatientDialog(Dialog):
    """`show_modal` returns "start", "resume" (for `interrupted`), "earlier", "setup" or "quit"."""

    def __init__(self, site: Site, interrupted: SessionRecord | None, examiner: str) -> None:
        super().__init__("Next patient", 700)
        self._heading = create_heading("")
        self.content_layout.addWidget(self._heading)
        code = add_patient_fields(self, {})
        self.add_field("eyes", "E&yes", create_combo_box(_EYES_BY_LABEL))
        self.add_field("test", "&Test", create_combo_box(_TEST_BY_LABEL))
        add_visit_fields(self, {"examiner": examiner})
        self._prefilled_entries = {
            name: self.get_entries()[name] for name in ("correction", "test", "eyes")
        }
        code.editingFinished.connect(self._prefill_from_last_visit)
        self.add_button("&Start", "start", self.read_patient)
        if interrupted:
            start_time = format_start_time(interrupted)
            text = f"The test of {interrupted.participant} ({start_time}) is unfinished."
            self.content_layout.addWidget(create_notice(text))
            self.add_button("&Resume it", "resume")
        self.add_button("&Earlier tests...", "earlier")
        self.add_button("Set-&up...", "setup")
        self.add_button("&Quit", "quit")
        self._norms_label, self._site_label = create_label(), create_small_label("")
        self.content_layout.addWidget(self._norms_label)
        self.content_layout.addWidget(self._site_label)
        self.update_site(site)

    def update_site(self, site: Site) -> None:
        self._site = site
        self._norms_label.setText(NormsProgress.from_site(site).status_text)
        display, protocol = site.configuration.display, site.configuration.protocol
        self._heading.setText(f"Next patient: {_format_task_name(protocol)}")
        display_notices = display.select_candidate_stimuli(protocol, protocol.conditions[0]).notices
        lines = [
            str(site.study.path),
            " ".join([display.format_description(), *display_notices]),
            RESEARCH_USE_NOTICE,
        ]
        self._site_label.setText("\n".join(lines))

    def _prefill_from_last_visit(self) -> None:
        """Prefill what must stay the same for visits to be comparable. Manual choices are kept."""
        entries = self.get_entries()
        test, optical_correction = self._site.get_previous_settings(entries["code"].strip())
        eyes = self._site.get_previous_eye_order(entries["code"].strip()).eyes
        previous_entries = {
            "eyes": _LABEL_BY_EYES[eyes if len(eyes) == 2 else ("right", "left")],
            "test": _LABEL_BY_TEST[test],
            "correction": optical_correction or _CORRECTIONS[0],
        }
        for name, text in previous_entries.items():
            if entries[name] == self._prefilled_entries[name]:
                self.set_field_text(name, text)
                self._prefilled_entries[name] = self.get_entries()[name]

    def read_patient(self) -> Patient:
        entries = self.get_entries()
        eyes, test = _EYES_BY_LABEL[entries.pop("eyes")], _TEST_BY_LABEL[entries.pop("test")]
        return Patient.from_entries(entries, eyes, test)


def show_reminder_dialog(
    site: Site, texts: Texts, patient: Patient, spoken: bool, warning: str
) -> bool | None:
    """Show the viewing distance and keys. Return whether answers are spoken, or None for Back."""
    protocol, display = site.configuration.resolve_test(patient.test, patient.eyes)
    dialog = Dialog("Before the test")
    dialog.content_layout.addWidget(
        create_heading(f"Eyes {display.distance_cm:g} cm from the screen")
    )
    correction, age = patient.covariates.get("correction"), patient.covariates.get("age")
    patient_details = [
        patient.code,
        age and f"aged {age:g}",
        correction and f"correction: {correction}",
    ]
    dialog.content_layout.addWidget(create_label(", ".join(filter(None, patient_details)) + "."))
    dialog.content_layout.addWidget(
        create_label(f"{_LABEL_BY_TEST[patient.test]}.", "font-weight: bold")
    )
    if warning:
        dialog.content_layout.addWidget(create_notice(warning))
    dialog.content_layout.addWidget(
        create_label("Measure the distance. Keep the room dim and the screen free of reflections.")
    )
    if patient.eyes != ("both",):
        dialog.content_layout.addWidget(create_label(_format_occluder_instruction(patient)))
    spoken_checkbox = QCheckBox("The patient &speaks the answers, and I press the keys")
    spoken_checkbox.setChecked(spoken)
    dialog.content_layout.addWidget(spoken_checkbox)
    keys = {name: texts.get_key_label(key) for name, key in protocol.task.key_bindings.items()}
    help_template = (
        "{undo} takes back a slip. {pause} pauses. {quit} stops, and the test can be resumed."
    )
    dialog.content_layout.addWidget(create_small_label(help_template.format(**keys)))
    dialog.add_button("&Begin", "begin")
    dialog.add_button("Back", None)
    return spoken_checkbox.isChecked() if dialog.show_modal() else None


def _format_task_name(protocol: Protocol) -> str:
    return "letters" if protocol.task.kind == "letters" else "gratings"


def _format_occluder_instruction(patient: Patient) -> str:
    covered_eye = "left" if patient.eyes[0] == "right" else "right"
    subject = f"{'First cover' if len(patient.eyes) > 1 else 'Cover'} the {covered_eye} eye"
    if patient.covariates.get(OCCLUDER_COVARIATE) == OPAQUE:
        return f"{subject}. An opaque patch can lower the second eye: a translucent one is better."
    return f"{subject} with a translucent (frosted) occluder, not a dark patch or a hand."


def ask_resume_or_new(unfinished: SessionRecord) -> str | None:
    dialog = Dialog("Unfinished test")
    start_time = format_start_time(unfinished)
    text = f"The last test of {unfinished.participant} ({start_time}) is unfinished."
    dialog.content_layout.addWidget(create_label(text))
    dialog.add_button("&Resume it", "resume")
    dialog.add_button("Start a &new test", "new")
    dialog.add_button("Back", None)
    return dialog.show_modal()


def format_start_time(record: SessionRecord) -> str:
    if not record.started:
        return "undated"
    return datetime.fromisoformat(record.started).strftime("%Y-%m-%d %H:%M")
