#!/usr/bin/env python3
"""Run recordings through a flowgraph, and print each verdict beside the true label.

Usage: identify_file.py MODEL DIRECTORY, where DIRECTORY has one subdirectory of recordings per emitter.
"""

import sys

import pmt
from gnuradio import blocks, fsei, gr

model_path, directory = sys.argv[1:]

flowgraph = gr.top_block()
source = fsei.recording_source(directory, "pdus", model_path=model_path)
classifier = fsei.classifier(model_path)
store = blocks.message_debug()
flowgraph.msg_connect(source, "pdus", classifier, "pdus")
flowgraph.msg_connect(classifier, "ids", store, "store")
flowgraph.run()

verdicts = [pmt.to_python(store.get_message(index)) for index in range(store.num_messages())]
print(f"{'truth':<16}{'verdict':<16}confidence")
for verdict in verdicts:
    print(f"{verdict.get('label', '?'):<16}{verdict['emitter_id']:<16}{verdict['confidence']:.2f}")
correct_count = sum(verdict["emitter_id"] == verdict.get("label") for verdict in verdicts)
print(f"{correct_count} of {len(verdicts)} right")
