"""The dialog sequence: patient entry, reminder, test and result."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from PyQt6.QtCore import QUrl
from PyQt6.QtGui import QDesktopServices
from PyQt6.QtWidgets import QApplication

from ado_psychopy.analysis.visit_summary import VisitSummary, read_visit
from ado_psychopy.clinic.dialogs.marks_dialog import show_marks_dialog
from ado_psychopy.clinic.dialogs.patient_dialog import (
    PatientDialog,
    ask_resume_or_new,
    show_reminder_dialog,
)
from ado_psychopy.clinic.dialogs.records_dialog import (
    show_correction_dialog,
    show_visit_search_dialog,
)
from ado_psychopy.clinic.dialogs.result_dialog import show_result_dialog
from ado_psychopy.clinic.dialogs.settings import SiteContext
from ado_psychopy.clinic.dialogs.setup_dialog import show_setup_dialog
from ado_psychopy.clinic.dialogs.widgets import (
    ask_confirmation,
    ask_output_path,
    report_errors,
    show_message,
)
from ado_psychopy.clinic.intake import (
    MEASURE,
    Patient,
    describe_age_mismatch,
    describe_existing_code,
)
from ado_psychopy.clinic.site import build_patient
from ado_psychopy.reports.file_names import build_file_stem
from ado_psychopy.session.loop import conduct_run
from ado_psychopy.session.run import Run
from ado_psychopy.study.records import SessionRecord

_PAGE_CHOICES = ("print", "pdf", "progression", "progression pdf")


class Clinic:
    def __init__(self, context: SiteContext) -> None:
        self._settings, self._site, self._texts = context
        self._spoken, self._examiner = False, ""
        self._pdf_directory: Path | None = None

    def run(self) -> None:
        """Process patients until the technician quits."""
        try:
            while self._process_next_patient():
                pass
        finally:
            self._site.close()

    def _process_next_patient(self) -> bool:
        """Return False to quit. The dialog keeps its entries until a test has started."""
        interrupted = self._site.find_resumable_session()
        dialog = PatientDialog(self._site, interrupted, self._examiner)
        while (choice := dialog.show_modal()) != "quit":
            with report_errors():
                if choice is None:  # Escape also closes tests and results, so confirm
                    if ask_confirmation("Quit", "Close the program? Every test is saved.", "&Quit"):
                        break
                elif choice == "setup":
                    self._edit_settings()
                    dialog.update_site(self._site)
                elif choice == "earlier":
                    self._review_visit(show_visit_search_dialog(self._site.study))
                elif visit := (
                    self._admit_patient(dialog.read_patient())
                    if choice == "start"
                    else interrupted and self._resume_test(interrupted)
                ):
                    self._review_visit(visit)
                    return True
        return False

    def _edit_settings(self) -> None:
        if context := show_setup_dialog(self._settings, self._site):
            self._site.close()
            self._settings, self._site, self._texts = context

    def _admit_patient(self, patient: Patient) -> str | None:
        study, self._examiner = self._site.study, patient.visit_fields["examiner"]
        if unfinished := self._site.find_resumable_session(patient.code):
            choice = ask_resume_or_new(unfinished)
            if choice != "new":
                return choice and self._resume_test(unfinished)
        mismatch = describe_age_mismatch(study, patient.code, patient.covariates["age"])
        warning = mismatch or describe_existing_code(study, patient.code)
        return self._run_test(patient, partial(self._site.start_run, patient), warning)

    def _resume_test(self, record: SessionRecord) -> str | None:
        return self._run_test(build_patient(record), partial(self._site.resume, record))

    def _run_test(
        self, patient: Patient, create_run: Callable[[], Run], warning: str = ""
    ) -> str | None:
        """Return the visit's id, or None for Back. `create_run` is called only after Begin."""
        from ado_psychopy.display.presenter import open_observer

        spoken = show_reminder_dialog(self._site, self._texts, patient, self._spoken, warning)
        if spoken is None:
            return None
        self._spoken, run = spoken, create_run()
        QApplication.processEvents()  # hide the closed dialog before the test window opens
        display = run.display or self._site.configuration.display
        with (
            report_errors(),
            open_observer(display, run.protocol, texts=self._texts, spoken=spoken) as observer,
        ):
            conduct_run(run, observer, show_closing_screen=False)  # the result dialog follows
        return run.visit

    def _review_visit(self, visit_id: str | None) -> None:
        study, choice = self._site.study, None
        while visit_id:
            if choice not in _PAGE_CHOICES:  # these do not modify the study
                records = study.sessions(visit=visit_id)
                trials = (
                    trial for record in records for trial in study.list_session_trials(record.id)
                )
                has_scored_trial = any(trial.kind == "scored" for trial in trials)
                visit = (
                    read_visit(study, records[0].participant, visit_id)
                    if has_scored_trial
                    else None
                )
            if (choice := show_result_dialog(self._site, records, visit)) is None:
                return
            with report_errors():
                if choice == "correct":
                    visit_id = show_correction_dialog(study, visit_id)
                elif choice == "mark":
                    show_marks_dialog(study, visit_id)
                else:
                    self._handle_result_choice(choice, records, visit)

    def _handle_result_choice(
        self, choice: str, records: list[SessionRecord], visit: VisitSummary | None
    ) -> None:
        site, code, visit_id = self._site, records[0].participant, records[0].visit
        if choice in _PAGE_CHOICES and visit:
            self._output_page(visit, choice.startswith("progression"), choice.endswith("pdf"))
        elif choice == "resume" and (unfinished := site.find_resumable_session(code)):
            self._resume_test(unfinished)
        elif choice == "measure" and visit:
            referred = site.find_extendable_measurements(visit)
            patient = replace(build_patient(referred[0].record), test=MEASURE)
            self._run_test(patient, partial(site.extend_to_measurement, referred))
        else:
            last_record = ([record for record in records if record.eye == choice] or records)[-1]
            patient = build_patient(last_record, (choice,))
            self._run_test(patient, partial(site.start_run, patient, visit_id))

    def _output_page(self, visit: VisitSummary, is_progression: bool, as_pdf: bool) -> None:
        """Save the page as a PDF file that the user selects, or open it in the browser."""
        from ado_psychopy.reports.pages.patient import write_visit_page
        from ado_psychopy.reports.pages.progression import write_progression_report

        path, study = self._site.page_path, self._site.study
        if as_pdf:
            label = "progression" if is_progression else visit.stored.date or "visit"
            name = f"{build_file_stem(visit.participant)}_{label}.pdf"
            directory = self._pdf_directory or study.path.parent
            if not (selected_path := ask_output_path("Save as PDF", directory / name)):
                return
            path, self._pdf_directory = selected_path, selected_path.parent
        if is_progression:
            write_progression_report(study, visit.participant, path, overwrite=True)
        else:
            write_visit_page(visit, path)
        if as_pdf:
            show_message(f"The page is in {path}.", "Saved")
        else:
            _open_in_browser(path)


def _open_in_browser(page: Path) -> None:
    if not QDesktopServices.openUrl(QUrl.fromLocalFile(str(page.resolve()))):
        show_message(
            f"No web browser could be started. Open this file in one, and print it:\n{page}"
        )
