"""Long runs of the identifier: memory must stay constant, and every burst must be classified or counted as dropped."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import pmt
from gnuradio import blocks, fsei, gr

from common import print_table
from workloads import make_radio_dataset, make_stream, train_and_save_model

BURST_PERIOD_SAMPLES = 640
VERDICTS_PER_MEMORY_SAMPLE = 1000
OVERLOAD_FACTOR = 10


def read_resident_megabytes():
    page_count = int(Path("/proc/self/statm").read_text().split()[1])
    return page_count * resource.getpagesize() / 2**20


class VerdictCounter(gr.basic_block):
    def __init__(self):
        gr.basic_block.__init__(self, "verdict_counter", None, None)
        self.verdict_count = 0
        self.resident_megabytes = []
        self.message_port_register_in(pmt.intern("ids"))
        self.set_msg_handler(pmt.intern("ids"), self.on_message)

    def on_message(self, message):
        self.verdict_count += 1
        if self.verdict_count % VERDICTS_PER_MEMORY_SAMPLE == 0:
            self.resident_megabytes.append(read_resident_megabytes())


def run_soak_test(model_path, dataset, burst_count, bursts_per_second=None):
    """Return the throughput in bursts/s and a table row: in drop mode at `bursts_per_second`, or else in wait mode."""
    source = blocks.vector_source_c(make_stream(dataset, 100, BURST_PERIOD_SAMPLES).tolist(), True)
    chain = [source, blocks.head(gr.sizeof_gr_complex, burst_count * BURST_PERIOD_SAMPLES)]
    if bursts_per_second:
        chain.append(blocks.throttle(gr.sizeof_gr_complex, bursts_per_second * BURST_PERIOD_SAMPLES))
    on_overload = "drop" if bursts_per_second else "wait"
    identifier = fsei.identifier(model_path, 1e6, on_overload=on_overload)
    counter = VerdictCounter()
    top_block = gr.top_block()
    top_block.connect(*chain, identifier)
    top_block.msg_connect(identifier, "ids", counter, "ids")
    start_time = time.perf_counter()
    top_block.run()
    throughput = burst_count / (time.perf_counter() - start_time)
    megabytes = counter.resident_megabytes
    return throughput, [
        on_overload,
        burst_count,
        counter.verdict_count,
        identifier.dropped,
        f"{throughput:.0f}",
        f"{megabytes[len(megabytes) // 10]:.0f}",
        f"{megabytes[-1]:.0f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bursts", type=int, default=1_000_000)
    burst_count = parser.parse_args().bursts
    dataset = make_radio_dataset(5, 4, 288)
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_path = Path(temporary_directory, "model.fsei")
        train_and_save_model(model_path, dataset, method="physical")
        throughput, wait_row = run_soak_test(model_path, dataset, burst_count)
        _, drop_row = run_soak_test(model_path, dataset, burst_count, OVERLOAD_FACTOR * throughput)
    headings = ["on_overload", "bursts", "verdicts", "dropped", "bursts/s", "MB after a tenth", "MB at the end"]
    print_table("Soak", headings, [wait_row, drop_row])


if __name__ == "__main__":
    main()
