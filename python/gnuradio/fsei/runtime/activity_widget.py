"""The Qt widget of the monitor block."""

from collections.abc import Callable

from PyQt5 import QtCore, QtGui, QtWidgets

from fsei_core.burst import validate_emitter_name
from fsei_core.errors import FseiError
from fsei_core.tracking.activity import (
    COLUMN_TITLES,
    ActivityRow,
    ActivityTable,
    RowKind,
    escape_text,
    format_cells,
    format_event,
)

_MIN_TABLE_SIZE_PIXELS = (620, 200)
_EVENT_LIST_HEIGHT_PIXELS = 90
_REFRESH_INTERVAL_MS = 200
_ROW_RGBA = {RowKind.EMITTER: (0, 0, 0, 0), RowKind.CLUSTER: (255, 140, 0, 70), RowKind.REASON: (128, 128, 128, 50)}


class ActivityWidget(QtWidgets.QWidget):
    """Shows `activity` as plain text. `request_rename(name, new_name)` returns whether the request was sent."""

    def __init__(self, activity: ActivityTable, request_rename: Callable[[str, str], bool]) -> None:
        super().__init__()
        self._activity = activity
        self._request_rename = request_rename
        self._revision = activity.revision
        self._rows: list[ActivityRow] = []
        self._table = _create_table()
        self._table.itemSelectionChanged.connect(self._update_button)
        self._button = QtWidgets.QPushButton("Name…")
        self._button.setToolTip("Enroll the selected cluster, or rename the selected emitter")
        self._button.setEnabled(False)
        self._button.clicked.connect(self._open_name_dialog)
        self._status_label = QtWidgets.QLabel()
        self._status_label.setTextFormat(QtCore.Qt.TextFormat.PlainText)
        self._status_label.setWordWrap(True)
        self._event_list = QtWidgets.QPlainTextEdit()
        self._event_list.setReadOnly(True)
        self._event_list.setPlaceholderText("No events")
        self._event_list.setFixedHeight(_EVENT_LIST_HEIGHT_PIXELS)

        button_layout = QtWidgets.QHBoxLayout()
        button_layout.addWidget(self._button)
        button_layout.addWidget(self._status_label, stretch=1)
        layout = QtWidgets.QVBoxLayout(self)
        layout.addWidget(self._table)
        layout.addLayout(button_layout)
        layout.addWidget(self._event_list)

        # Only the Qt thread may modify the widget, so it polls the table that the block's thread updates.
        self._timer = QtCore.QTimer(self)
        self._timer.timeout.connect(self.refresh)
        self._timer.start(_REFRESH_INTERVAL_MS)

    def refresh(self) -> None:
        """Show the changes since the previous call."""
        if self._revision == self._activity.revision:
            return
        self._revision = self._activity.revision
        self._show_rows(self._activity.get_rows())
        event_text = "\n".join(map(format_event, reversed(self._activity.get_events())))
        if event_text != self._event_list.toPlainText():  # Setting the text resets the scroll position.
            self._event_list.setPlainText(event_text)

    def _show_rows(self, rows: list[ActivityRow]) -> None:
        """Update the rows that differ. The selection follows its emitter or cluster."""
        selected_row = self._get_selected_row()
        previous_rows = self._rows
        self._table.clearSelection()
        self._rows = rows
        self._table.setRowCount(len(rows))
        for row_index, row in enumerate(rows):
            if row_index >= len(previous_rows) or row is not previous_rows[row_index]:
                for column_index, text in enumerate(format_cells(row)):
                    item = QtWidgets.QTableWidgetItem(text)
                    item.setBackground(QtGui.QColor(*_ROW_RGBA[row.kind]))
                    self._table.setItem(row_index, column_index, item)
            if selected_row and (row.kind, row.name) == (selected_row.kind, selected_row.name):
                row_range = QtWidgets.QTableWidgetSelectionRange(row_index, 0, row_index, len(COLUMN_TITLES) - 1)
                self._table.setRangeSelected(row_range, True)  # Unlike `selectRow`, this does not scroll.
        self._table.resizeColumnsToContents()

    def _get_selected_row(self) -> ActivityRow | None:
        indexes = self._table.selectedIndexes()
        return self._rows[indexes[0].row()] if indexes else None

    def _update_button(self) -> None:
        row = self._get_selected_row()
        self._button.setEnabled(row is not None and row.kind != RowKind.REASON)

    def _open_name_dialog(self) -> None:
        row = self._get_selected_row()
        if row is None:
            return
        dialog = QtWidgets.QInputDialog(self)
        dialog.setAttribute(QtCore.Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.setWindowTitle(escape_text(row.name))  # The dialog's label would interpret a name as HTML.
        dialog.setLabelText("New name:")
        dialog.setTextValue(row.name if row.kind == RowKind.EMITTER else "")
        dialog.textValueSelected.connect(lambda text: self._submit_name(row.name, text))
        dialog.open()

    def _submit_name(self, name: str, text: str) -> None:
        try:
            new_name = validate_emitter_name(text)
        except FseiError as error:
            self._status_label.setText(f"Not renamed: {error}")
            return
        if new_name == name:
            self._status_label.clear()
        elif self._request_rename(name, new_name):
            self._status_label.setText(f"Requested the name {new_name} for {escape_text(name)}")
        else:
            self._status_label.setText("Not renamed: the output control is not connected to a running block")


def _create_table() -> QtWidgets.QTableWidget:
    table = QtWidgets.QTableWidget(0, len(COLUMN_TITLES))
    table.setHorizontalHeaderLabels(COLUMN_TITLES)
    table.setEditTriggers(QtWidgets.QAbstractItemView.EditTrigger.NoEditTriggers)
    table.setSelectionBehavior(QtWidgets.QAbstractItemView.SelectionBehavior.SelectRows)
    table.setSelectionMode(QtWidgets.QAbstractItemView.SelectionMode.SingleSelection)
    table.setWordWrap(False)
    table.setMinimumSize(*_MIN_TABLE_SIZE_PIXELS)
    column_header = table.horizontalHeader()
    row_header = table.verticalHeader()
    assert column_header is not None and row_header is not None
    column_header.setStretchLastSection(True)
    column_header.setHighlightSections(False)
    row_header.hide()
    return table
