import queue

import pmt
import pytest
from gnuradio import fsei, gr, pdu
from gnuradio.fsei.runtime.message_block import MessageBlock

from flowgraphs import DONE_MESSAGE, TIMEOUT_SECONDS, run_messages, stop_flowgraph

QtWidgets = pytest.importorskip("PyQt5.QtWidgets")
application = QtWidgets.QApplication(["test", "-platform", "offscreen"])


class ControlRecorder(MessageBlock):
    """Has the ports of the classifier, and records its commands."""

    def __init__(self):
        super().__init__("control_recorder", "pdus", ("ids", "events"))
        self.commands = queue.Queue()
        self.register_control_port(self.record_command)

    def record_command(self, message):
        self.commands.put(pmt.to_python(message))

    def process_messages(self, messages):
        self.publish_messages("ids", messages)


def make_verdict(name, **entries):
    return pmt.to_pmt({"emitter_id": name, "known": name != "unknown", "confidence": 0.75} | entries)


def show_messages(monitor, messages, port="ids"):
    run_messages(messages, monitor, port=port, output=None)
    monitor.refresh()


def get_cells(monitor, columns):
    table = monitor.qwidget().findChild(QtWidgets.QTableWidget)
    return [[table.item(row, column).text() for column in columns] for row in range(table.rowCount())]


def select_row(monitor, row_index):
    monitor.qwidget().findChild(QtWidgets.QTableWidget).selectRow(row_index)


def enter_name(monitor, name):
    """Click the button, accept the dialog with `name`, and return the status text."""
    status_label = monitor.qwidget().findChild(QtWidgets.QLabel)
    monitor.qwidget().findChild(QtWidgets.QPushButton).click()
    dialog = monitor.qwidget().findChildren(QtWidgets.QInputDialog)[-1]
    dialog.setTextValue(name)
    dialog.accept()
    return status_label.text()


def connect_cycle(recorder, monitor):
    """Return a flowgraph in which `monitor` controls its own upstream block, and that block's source."""
    flowgraph = gr.top_block()
    source = pdu.pdu_filter(pmt.PMT_NIL, pmt.PMT_NIL)
    flowgraph.msg_connect(source, "pdus", recorder, "pdus")
    flowgraph.msg_connect(recorder, "ids", monitor, "ids")
    flowgraph.msg_connect(recorder, "events", monitor, "events")
    flowgraph.msg_connect(monitor, "control", recorder, "control")
    return flowgraph, source


def test_table_counts_each_emitter_and_lists_unknown_bursts_last():
    monitor = fsei.monitor()
    name = "<b>shed</b>"
    unknown = [make_verdict("unknown", reason="noise", snr_db=3.0), make_verdict("unknown", cluster_id="unknown-3")]
    show_messages(monitor, [*unknown, make_verdict(name, snr_db=9.0), pmt.PMT_T, make_verdict(name, snr_db=20.0)])
    assert get_cells(monitor, (0, 1, 3, 4)) == [
        [name, "2", "0.75", "20.0"],
        ["unknown-3", "1", "–", "–"],
        ["unknown (noise)", "1", "–", "3.0"],
    ]
    assert monitor.malformed == 1


def test_an_event_is_listed_and_turns_its_cluster_into_an_emitter():
    monitor = fsei.monitor()
    show_messages(monitor, [make_verdict("unknown", cluster_id="unknown-3")])
    event = {"event": "new_emitter", "emitter_id": "<b>shed", "cluster_id": "unknown-3"}
    show_messages(monitor, [pmt.to_pmt(event)], port="events")
    assert get_cells(monitor, (0, 1)) == [["<b>shed", "1"]]
    event_text = monitor.qwidget().findChild(QtWidgets.QPlainTextEdit).toPlainText()
    assert event_text.endswith(" new_emitter: <b>shed, from unknown-3")


def test_the_button_names_the_selected_cluster_after_its_row_has_moved():
    monitor = fsei.monitor()
    show_messages(monitor, [make_verdict("unknown", cluster_id="unknown-3"), make_verdict("unknown", reason="noise")])
    select_row(monitor, 1)
    assert not monitor.qwidget().findChild(QtWidgets.QPushButton).isEnabled()
    select_row(monitor, 0)
    show_messages(monitor, [make_verdict("roof")])
    recorder = ControlRecorder()
    flowgraph, _ = connect_cycle(recorder, monitor)
    flowgraph.start()
    try:
        assert "reserved" in enter_name(monitor, "unknown")
        assert enter_name(monitor, " shed ") == "Requested the name shed for unknown-3"
        assert recorder.commands.get(timeout=TIMEOUT_SECONDS) == {"rename": "unknown-3", "to": "shed"}
        assert recorder.get_queue_depth() == 0
    finally:
        stop_flowgraph(flowgraph)
    assert "not connected" in enter_name(monitor, "shed")


def test_a_flowgraph_with_the_control_cycle_ends_and_leaves_no_done_message():
    monitor = fsei.monitor()
    recorder = ControlRecorder()
    for _ in range(2):
        flowgraph, source = connect_cycle(recorder, monitor)
        for _ in range(100):
            recorder._post(pmt.intern("pdus"), make_verdict("shed"))
        source._post(pmt.intern("system"), DONE_MESSAGE)
        flowgraph.run()
        assert recorder.nmsgs(pmt.intern("system")) == 0
    monitor.refresh()
    assert get_cells(monitor, (0, 1)) == [["shed", "200"]]


def test_a_file_ends_with_the_monitor_connected_back_to_the_identifier(model_path, dataset_directory, query_examples):
    flowgraph = gr.top_block()
    identifier = fsei.identifier(model_path, 0)
    monitor = fsei.monitor()
    flowgraph.connect(fsei.recording_source(dataset_directory / "test"), identifier)
    flowgraph.msg_connect(identifier, "ids", monitor, "ids")
    flowgraph.msg_connect(monitor, "control", identifier, "control")
    flowgraph.run()
    monitor.refresh()
    assert sum(int(count) for (count,) in get_cells(monitor, (1,))) == len(query_examples)
