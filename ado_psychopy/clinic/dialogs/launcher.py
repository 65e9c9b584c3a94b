"""Starts the clinic's dialogs, from a desktop icon or from `ado-psychopy screen`."""

import os
import signal
import sys
from importlib import import_module

from PyQt6.QtCore import QMessageLogContext, QtMsgType, qInstallMessageHandler
from PyQt6.QtWidgets import QApplication

from ado_psychopy.clinic.dialogs.settings import SiteContext, SiteSettings
from ado_psychopy.clinic.dialogs.setup_dialog import show_setup_dialog
from ado_psychopy.clinic.dialogs.widgets import report_errors
from ado_psychopy.clinic.dialogs.workflow import Clinic
from ado_psychopy.display.screens import get_remedy, list_screens
from ado_psychopy.session.display_profile import DisplayProfile


def main() -> None:
    """The GUI entry point."""
    # A Windows GUI script has no standard streams, and PsychoPy writes to them on import.
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:
            setattr(sys, stream, open(os.devnull, "w"))  # noqa: SIM115
    launch({})


def launch(overrides: dict[str, str], display: DisplayProfile | None = None) -> None:
    """Run the dialogs. `overrides` replace saved settings for this launch only."""
    list_screens()  # raises InputError if there is no screen, where Qt would abort
    # Python cannot handle SIGINT during Qt's event loop. Every response is already committed.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    previous_handler = qInstallMessageHandler(_exit_on_fatal_message)
    application = QApplication.instance() or QApplication(["ado-psychopy"])
    qInstallMessageHandler(previous_handler)
    font = QApplication.font()
    font.setPointSize(max(font.pointSize(), 13))
    QApplication.setFont(font)
    QApplication.setQuitOnLastWindowClosed(False)
    with report_errors():
        if context := _open_site(overrides, display):
            # This import takes seconds, so it is done at startup instead of in the first test.
            import_module("ado_psychopy.display.presenter")
            Clinic(context).run()
    del application


def _exit_on_fatal_message(kind: QtMsgType, context: QMessageLogContext, text: str | None) -> None:
    """Replace Qt's abort, whose messages blame xcb-cursor whichever library is missing."""
    if kind == QtMsgType.QtFatalMsg:
        message = (
            f"Error: Qt cannot load its platform plugin for the dialogs. {get_remedy('dialogs')}"
        )
        print(message, file=sys.stderr, flush=True)
        os._exit(2)  # Qt aborts if the handler returns or raises


def _open_site(overrides: dict[str, str], display: DisplayProfile | None) -> SiteContext | None:
    settings, error_messages = SiteSettings.parse_values(overrides, "The options"), [""]
    with report_errors(error_messages.append):
        settings = SiteSettings.load().model_copy(update=overrides)
        if settings.study:
            return settings.open(display)
    return show_setup_dialog(settings, None, error_messages[-1])
