"""Shared widgets. Labels use plain text, so markup in a patient code is not interpreted."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import format_exc

from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import (
    QComboBox,
    QDialog,
    QFileDialog,
    QGridLayout,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from ado_psychopy.clinic.intake import EntryError
from ado_psychopy.errors import InputError

_ERROR_STYLE = "color: #900; background: #fee; padding: 4px"


def create_label(text: str = "", style: str = "") -> QLabel:
    widget = QLabel(text)
    widget.setTextFormat(Qt.TextFormat.PlainText)
    widget.setWordWrap(True)
    widget.setStyleSheet(style)
    return widget


def create_heading(text: str) -> QLabel:
    return create_label(text, "font-size: 18pt; font-weight: bold")


def create_small_label(text: str) -> QLabel:
    return create_label(text, "font-size: 10pt")


def create_notice(text: str) -> QLabel:
    return create_label(text, "color: black; background: #ffe9a8; padding: 8px")


def create_text_field(text: str | None = None, hint: str = "") -> QLineEdit:
    field = QLineEdit(text or "")
    field.setPlaceholderText(hint)
    return field


def create_combo_box(options: Iterable[str], selected: str | None = None) -> QComboBox:
    box = QComboBox()
    box.addItems(dict.fromkeys(options))
    if selected is not None:
        box.setCurrentText(selected)
    return box


class Dialog(QDialog):
    """A column of widgets above rows of buttons. Enter presses the first button."""

    def __init__(self, title: str, width: int = 640) -> None:
        super().__init__()
        self.setWindowTitle(f"{title} - ado-psychopy")
        self.setMinimumWidth(width)
        self.content_layout, self._form_layout = QVBoxLayout(), QGridLayout()
        self._fields: dict[str, tuple[QLineEdit | QComboBox, QLabel]] = {}
        self._has_default_button = False
        self._error_label = create_label(style=_ERROR_STYLE)
        self._error_label.hide()
        self._choice: str | None = None
        self._root_layout = root_layout = QVBoxLayout(self)
        root_layout.setContentsMargins(20, 20, 20, 20)
        root_layout.setSpacing(12)
        root_layout.addLayout(self.content_layout)
        root_layout.addWidget(self._error_label)
        self.add_button_row()

    def add_field(
        self,
        name: str,
        title: str,
        field: QLineEdit | QComboBox,
        side_widget: QWidget | None = None,
    ) -> None:
        """Add a labelled field, with a hidden error label below it."""
        if not self._fields:
            self.content_layout.addLayout(self._form_layout)
        caption, message, row = (
            QLabel(title),
            create_label(style=_ERROR_STYLE),
            2 * len(self._fields),
        )
        caption.setBuddy(field)
        message.hide()
        self._form_layout.addWidget(caption, row, 0)
        self._form_layout.addWidget(field, row, 1, 1, 1 if side_widget else 2)
        if side_widget:
            self._form_layout.addWidget(side_widget, row, 2)
        self._form_layout.addWidget(message, row + 1, 1, 1, 2)
        self._form_layout.setColumnStretch(1, 1)
        self._fields[name] = field, message

    def get_entries(self) -> dict[str, str]:
        return {
            name: field.text() if isinstance(field, QLineEdit) else field.currentText()
            for name, (field, _) in self._fields.items()
        }

    def set_field_text(self, name: str, text: str) -> None:
        field = self._fields[name][0]
        field.setText(text) if isinstance(field, QLineEdit) else field.setCurrentText(text)

    def add_button_row(self) -> None:
        self._button_layout = QHBoxLayout()
        self._root_layout.addLayout(self._button_layout)

    def add_button(
        self, text: str, choice: str | None, action: Callable[[], object] | None = None
    ) -> None:
        """Add a button that runs `action` and closes with `choice`, or shows `action`'s error."""
        button = QPushButton(text)
        button.setDefault(not self._has_default_button)
        self._has_default_button = True
        button.clicked.connect(lambda: self.submit(choice, action))
        self._button_layout.addWidget(button)

    def show_modal(self) -> str | None:
        """Block until closed. Return the button's choice, or None for Escape or window close."""
        self._choice = None
        self._resize_to_content()
        self.exec()
        return self._choice

    def show_error(self, message: str) -> None:
        self._error_label.setText(message)
        self._error_label.show()
        self._resize_to_content()

    def submit(self, choice: str | None, action: Callable[[], object] | None = None) -> None:
        self._error_label.hide()
        self._show_field_errors({})
        with report_errors(self.show_error):
            try:
                if action:
                    action()
            except EntryError as error:
                self._show_field_errors(error.message_by_field)
            else:
                self._choice = choice
                self.accept()

    def _show_field_errors(self, message_by_field: dict[str, str]) -> None:
        for name, (field, message) in reversed(self._fields.items()):
            message.setText(message_by_field.get(name, ""))
            message.setVisible(name in message_by_field)
            if name in message_by_field:
                field.setFocus()
        self._resize_to_content()

    def _resize_to_content(self) -> None:
        # Qt underestimates the height of word-wrapped labels unless heightForWidth is used.
        width = max(self.minimumWidth(), self.minimumSizeHint().width())
        self.resize(width, self.heightForWidth(width))


def ask_confirmation(title: str, question: str, confirm_label: str) -> bool:
    """Return True if the user confirms. Enter and Escape both select Back."""
    dialog = Dialog(title, 520)
    dialog.content_layout.addWidget(create_label(question))
    dialog.add_button("Back", None)
    dialog.add_button(confirm_label, "yes")
    return dialog.show_modal() is not None


def ask_output_path(title: str, default_path: Path) -> Path | None:
    """Return a path with the suffix of `default_path` that may be overwritten, or None."""
    suffix = default_path.suffix
    name_filter = f"{suffix[1:].upper()} (*{suffix})"
    text = QFileDialog.getSaveFileName(None, title, str(default_path), name_filter)[0]
    if not text or text.lower().endswith(suffix):
        return Path(text) if text else None
    # Qt confirmed overwriting only the name without the suffix.
    path = Path(text + suffix)
    if path.exists() and not ask_confirmation(title, f"{path} exists.", "&Replace it"):
        return None
    return path


def show_message(message: str, title: str = "Problem") -> None:
    dialog = Dialog(title)
    text = create_label(message)
    text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    dialog.content_layout.addWidget(text)
    dialog.add_button("&OK", None)
    dialog.show_modal()


@contextmanager
def report_errors(show_error: Callable[[str], None] = show_message) -> Iterator[None]:
    """Catch any exception and pass its message to `show_error`, since the GUI has no console."""
    try:
        yield
    except InputError as error:
        show_error(str(error))
    except OSError as error:
        show_error(f"{error}. Check the folder, its permissions and the free space on the disk.")
    except Exception:
        show_error(
            "The program met a fault. Every answer so far is saved. Please report this text:\n\n"
            + format_exc(limit=-3)
        )
