"""End-to-end accuracy on the real sensors: `fsei train` with its defaults, then each capture through a flowgraph."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pmt
from gnuradio import blocks, fsei, gr

from common import REAL_DATA, format_count, measure_seconds, print_table
from fsei_training.methods import METHODS

SINK_NAMES = ("burst_sink", "rotation_sink", "cutmix_sink")


def identify_capture(model_path, capture_path):
    """Return the `best_match` of the longest burst in the capture."""
    flowgraph = gr.top_block()
    store = blocks.message_debug()
    identifier = fsei.identifier(model_path, 0, device="cpu")
    flowgraph.connect(fsei.recording_source(capture_path), identifier)
    flowgraph.msg_connect(identifier, "ids", store, "store")
    flowgraph.run()
    verdicts = [pmt.to_python(store.get_message(index)) for index in range(store.num_messages())]
    return max(verdicts, key=lambda verdict: verdict["sample_count"])["best_match"]


def train_and_test(training_directory, test_directory, method, model_path):
    """Return a table cell with the number of correct best matches and the training time."""
    command = [sys.executable, "-m", "fsei_cli", "train", training_directory, "--method", method, "-o", model_path]
    seconds = measure_seconds(lambda: subprocess.run(command, check=True, capture_output=True))
    is_correct = [identify_capture(model_path, path) == path.parent.name for path in test_directory.glob("*/*.cu8")]
    return f"{format_count(is_correct)}, {seconds:.0f} s"


def record_training_set(input_directory, sink_name, output_directory):
    flowgraph = gr.top_block()
    sink = getattr(fsei, sink_name)(output_directory)
    flowgraph.msg_connect(fsei.recording_source(input_directory, "pdus"), "pdus", sink, "pdus")
    flowgraph.run()


def main(data_directory=REAL_DATA):
    datasets = (data_directory / "sl109h", data_directory / "watchman")
    rows = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_path = Path(temporary_directory, "model.fsei")
        for method in METHODS:
            cells = [train_and_test(dataset / "enrol", dataset / "test", method, model_path) for dataset in datasets]
            rows.append([f"`{method}`", *cells])
        for sink_name in SINK_NAMES:
            row = [f"`fusion`, recorded by `{sink_name}`"]
            for dataset in datasets:
                training_directory = Path(temporary_directory, sink_name, dataset.name)
                record_training_set(dataset / "enrol", sink_name, training_directory)
                row.append(train_and_test(training_directory, dataset / "test", "fusion", model_path))
            rows.append(row)
    print_table("Correct best matches, and training time", ["method", *(dataset.name for dataset in datasets)], rows)


if __name__ == "__main__":
    main()
