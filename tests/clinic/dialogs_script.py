"""Opens each clinic dialog offscreen, and prints a snapshot of each as JSON.

Arguments: a study that contains participant P, and optionally a directory for screenshots.
"""

import json
import re
import sys

from PyQt6.QtWidgets import QAbstractButton, QApplication, QLabel, QWidget

from ado_psychopy.clinic.dialogs import setup_dialog, widgets, workflow
from ado_psychopy.clinic.dialogs.settings import SiteSettings
from ado_psychopy.display.calibration import profile_store
from experiments.example_clinic import DISPLAY

application, snapshots = QApplication(["test", "-platform", "offscreen"]), []
font = QApplication.font()
font.setPointSize(13)
QApplication.setFont(font)
steps = iter(
    [
        ({}, None),  # Escape opens the quit confirmation
        ({}, "Back"),
        ({"code": "P", "age": "six", "note": "kept"}, "&Start"),
        ({"age": "20"}, "&Start"),
        ({}, "Back"),
        ({}, "Set-&up..."),
        ({"low_vision_cm": "near"}, "&Save"),
        ({"low_vision_cm": "", "study": f"{sys.argv[1]}.new", "task": "Letters"}, "&Save"),
        ({}, "Back"),
        ({}, "&Measure the screen..."),
        ({}, "Cancel"),
        ({}, "Cancel"),
        ({}, "&Earlier tests..."),
        ({}, "&Open"),
        ({}, "Save as P&DF..."),
        ({}, "&OK"),
        ({}, "&Correct..."),
        ({"code": "R00", "reason": "slip"}, "&Save"),
        ({}, "Back"),
        ({}, "Cancel"),
        ({}, "&Event or exclusion..."),
        ({"Left eye: Exclude": True}, "&Save"),  # rejected without a reason
        ({"Left eye: Event since the previous visit": "laser", "reason": "no glasses"}, "&Save"),
        ({}, "&Next patient"),
        ({}, "&Quit"),
    ]
)


def run_steps(dialog):
    dialog.show()
    while dialog.isVisible():
        application.processEvents()
        buttons = {widget.text(): widget for widget in dialog.findChildren(QAbstractButton)}
        labels = [widget for widget in dialog.findChildren(QLabel) if widget.isVisible()]
        mnemonic_texts = [*buttons, *(widget.text() for widget in labels if widget.buddy())]
        snapshots.append(
            {
                "title": dialog.windowTitle().partition(" - ")[0],
                "keys": re.findall("&(.)", " ".join(mnemonic_texts).lower()),
                "text": " ".join([*buttons, *(widget.text() for widget in labels)]),
                "entries": dialog.get_entries(),
                "marked": [
                    name
                    for name, (_, error_label) in dialog._fields.items()
                    if error_label.isVisible()
                ],
            }
        )
        for directory in sys.argv[2:]:
            dialog.grab().save(f"{directory}/{len(snapshots):02}.png")
        entries, button = next(steps)
        named_widgets = {widget.accessibleName(): widget for widget in dialog.findChildren(QWidget)}
        for name, text in entries.items():
            if widget := named_widgets.get(name):
                widget.click() if text is True else widget.setText(text)
                continue
            dialog.set_field_text(name, text)
            if name == "code":
                dialog._fields[name][0].editingFinished.emit()
        buttons[button].click() if button else dialog.reject()


widgets.Dialog.exec = run_steps
widgets.QFileDialog.getSaveFileName = lambda parent, title, path, name_filter: (path, name_filter)
setup_dialog.list_screens = list
profile_store.resolve_profile = lambda name: DISPLAY
sys.modules["ado_psychopy.display.presenter"] = type(sys)("presenter")
sys.modules["ado_psychopy.display.presenter"].open_observer = None  # no step starts a test
workflow.Clinic(SiteSettings(study=sys.argv[1], display="room-1").open()).run()
print(json.dumps(snapshots))
