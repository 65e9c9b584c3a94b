"""The dialog that marks an event, starts a new baseline, or excludes a visit from follow-up."""

from PyQt6.QtWidgets import QCheckBox, QGridLayout

from ado_psychopy.clinic.dialogs.widgets import (
    Dialog,
    create_heading,
    create_label,
    create_small_label,
    create_text_field,
)
from ado_psychopy.errors import InputError
from ado_psychopy.reports.labels import EYE_NAMES, format_session_date
from ado_psychopy.study.records import SessionRecord
from ado_psychopy.study.store import Study

_HEADERS = ("Event since the previous visit", "New baseline", "Exclude")


class _EyeRow:
    """The widgets for the marks of one eye's `records` in one visit."""

    def __init__(self, eye_name: str, records: list[SessionRecord]) -> None:
        self.records = records
        event = next((record.event for record in records if record.event), None)
        self.event = create_text_field(event, "none")
        self.new_baseline, self.excluded = QCheckBox(), QCheckBox()
        self.new_baseline.setChecked(any(record.new_baseline for record in records))
        self.excluded.setChecked(any(record.excluded for record in records))
        self.widgets = self.event, self.new_baseline, self.excluded
        for widget, header in zip(self.widgets, _HEADERS, strict=True):
            widget.setAccessibleName(f"{eye_name}: {header}")
        self._initial_values = self._read_values()

    def read_changes(self) -> dict:
        """Omit unchanged marks, so that a repeated test does not acquire its predecessor's."""
        return dict(self._read_values().items() - self._initial_values.items())

    def _read_values(self) -> dict:
        return {
            "event": self.event.text().strip(),
            "new_baseline": self.new_baseline.isChecked(),
            "excluded": self.excluded.isChecked(),
        }


def show_marks_dialog(study: Study, visit: str) -> None:
    records, dialog, grid = study.sessions(visit=visit), Dialog("Follow-up", 760), QGridLayout()
    title = f"{records[0].participant}, visit of {format_session_date(records[0])}"
    dialog.content_layout.addWidget(create_heading(title))
    dialog.content_layout.addLayout(grid)
    grid.setColumnStretch(1, 1)
    grid.setHorizontalSpacing(16)
    for column_index, header in enumerate(_HEADERS, 1):
        label = create_label(header)
        label.setWordWrap(False)
        grid.addWidget(label, 0, column_index)
    rows: list[_EyeRow] = []
    for eye, eye_name in EYE_NAMES.items():
        if eye_records := [record for record in records if record.eye == eye]:
            rows.append(row := _EyeRow(eye_name, eye_records))
            for column_index, widget in enumerate([create_label(eye_name), *row.widgets]):
                grid.addWidget(widget, len(rows), column_index)
    dialog.add_field("reason", "&Reason", create_text_field(hint="required to exclude a visit"))
    dialog.content_layout.addWidget(
        create_small_label(
            "An event, such as cataract surgery, is shown on the progression page. After an "
            "operation, also start a new baseline: later visits are then compared with this one, "
            "and not with earlier ones. An excluded visit stays on file, but is not compared. "
            "Each change is kept in the study's audit trail, and can be undone here."
        )
    )

    def save_marks() -> None:
        reason = dialog.get_entries()["reason"].strip() or None
        if not reason and any(row.read_changes().get("excluded") for row in rows):
            raise InputError("Give the reason for excluding this visit.")
        with study.begin_write():
            for row in rows:
                code, eye = row.records[0].participant, row.records[0].eye
                study.mark_visit(code, visit, eye=eye, reason=reason, **row.read_changes())

    dialog.add_button("&Save", "save", save_marks)
    dialog.add_button("Cancel", None)
    dialog.show_modal()
