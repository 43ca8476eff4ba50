"""Wall-clock time, CPU time and peak memory of each command, including start-up, on small and large inputs.

This process imports none of gr-fsei, because a child's peak memory is at least that of its parent.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from common import REAL_DATA, print_table

KIB_PER_MIB = 1024
FSEI = [sys.executable, "-m", "fsei_cli"]
INPUT_SCRIPT = Path(__file__).resolve().with_name("command_inputs.py")
IMPORT_STATEMENT = "from gnuradio import fsei"
COMPILATION_NOTE = "compiling kernels"
REAL_DIRECTORY = "real"

SMALL_RECORDING = "small_1000k.cf32"
LARGE_RECORDING = "large_1000k.cf32"
SHORT_PACKETS = "tx29_433.92M_1000k.cu8"
LONG_PACKETS = "wh2_433.92M_1000k.cu8"
LEARNING_OPTIONS = "--decoder rtl_433 --learn --json"
PIPE_OPTIONS = "--format cu8 --sample-rate 1M --center-freq 433.92M"
PIPE_BYTES_PER_SECOND = 2_000_000
PIPE_CHUNK_BYTES = 2**16
START_UP_STREAM_SECONDS = 1
POLL_SECONDS = 0.1

# A command whose output another needs runs first, unmeasured if its part is not selected. The network trains for only
# a few steps, because speed_core.py measures those.
COMMANDS_BY_PART = {
    "help": ["--help", "doctor"],
    "simulate": [
        "simulate radios --seed 731 -o five",
        "simulate wifi --emitters 5 --seed 731 -o wifi",
        "simulate radios --emitters 100 --runs 10 --seed 731 -o hundred",
    ],
    "train": [
        "train five/enrol --shots 5 -o five.fsei",
        "train wifi/enrol --shots 5 -o wifi.fsei",
        f"train {REAL_DIRECTORY}/sl109h/enrol --shots 5 -o sl109h.fsei",
        "train five/enrol --shots 5 --method icvmd-sat --steps 20 -o sat.fsei",
        "train hundred/enrol --method physical -o hundred.fsei",
    ],
    "inspect": [
        "inspect five.fsei",
        "inspect five/test/radio01/run01 --model sat.fsei --plot",
        f"inspect {LARGE_RECORDING}",
    ],
    "identify": [
        "identify five.fsei five/test/radio01/run01",
        "identify sat.fsei five/test/radio01/run01",
        "identify hundred.fsei hundred/test --json",
        f"identify five.fsei {LARGE_RECORDING} --json",
    ],
    "watch": [
        f"watch five.fsei {SMALL_RECORDING} --json",
        f"watch five.fsei {LARGE_RECORDING} --json",
        f"watch learned.fsei {SHORT_PACKETS} {LEARNING_OPTIONS}",
    ],
    "enroll": [
        "enroll five.fsei new hundred/test/radio99 --force",
        f"enroll hundred.fsei new {LARGE_RECORDING} --force",
    ],
    "forget": ["forget five.fsei radio01", "forget hundred.fsei radio01"],
    "rename": ["rename five.fsei radio01 new", "rename hundred.fsei radio01 new"],
    "embed": [
        "embed sat.fsei five/test/radio01/run01 -o small.npz",
        f"embed five.fsei {LARGE_RECORDING} -o large.npz",
    ],
    "export": ["export sat.fsei -o sat.onnx"],
    "label": ["label five/enrol -o few", "label hundred/enrol -o many"],
    "evaluate": [
        "evaluate five/enrol --method physical --report report.html -o five.json",
        "evaluate hundred/enrol --method physical --shots 5 --trials 1 -o hundred.json",
    ],
    "limits": ["label bursts.npz -o labeled", "train emitters.npz --method physical -o emitters.fsei"],
}
# Each runs with its own empty kernel cache.
FIRST_RUN_COMMANDS = ["train five/enrol --shots 5 -o first.fsei", "identify five.fsei five/test/radio01/run01"]
MODEL_CHANGING_COMMANDS = ("watch", "enroll", "forget", "rename")


class Workspace:
    """A directory in which commands run. Each input is created when a command first names it."""

    def __init__(self, directory, options):
        self.directory = directory
        self.failure_count = 0
        self.timeout_seconds = options.timeout
        self._input_sizes = {
            SMALL_RECORDING: 0.1,
            LARGE_RECORDING: options.gigabytes,
            SHORT_PACKETS: START_UP_STREAM_SECONDS + options.seconds,
            LONG_PACKETS: START_UP_STREAM_SECONDS + options.seconds,
            "bursts.npz": options.limit,
            "emitters.npz": options.limit,
        }
        commands = [command.split() for commands in COMMANDS_BY_PART.values() for command in commands]
        self._commands_by_output = {words[-1]: words for words in commands if "-o" in words}
        (directory / REAL_DIRECTORY).symlink_to(REAL_DATA.resolve())

    def create_inputs(self, words):
        """Create the missing files that `words` name, except for the command's own output."""
        for word in words[: words.index("-o")] if "-o" in words else words:
            name = word.partition("/")[0]
            if (self.directory / name).exists() or words[0] == "simulate":
                continue
            if name in self._input_sizes:
                self._run_unmeasured([sys.executable, INPUT_SCRIPT, name, str(self._input_sizes[name])])
            elif name in self._commands_by_output:
                self.create_inputs(self._commands_by_output[name])
                self._run_unmeasured([*FSEI, *self._commands_by_output[name]])

    @contextmanager
    def start_process(self, arguments, **options):
        """Yield a process that is killed at the timeout. Its output goes to the files stdout and stderr."""
        with (self.directory / "stdout").open("w") as stdout, (self.directory / "stderr").open("w") as stderr:
            process = subprocess.Popen(arguments, cwd=self.directory, stdout=stdout, stderr=stderr, **options)
        timer = threading.Timer(self.timeout_seconds, process.kill)
        timer.start()
        try:
            yield process
        finally:
            timer.cancel()
            process.kill()

    def read_output(self, stream_name):
        return (self.directory / stream_name).read_text()

    def describe_outcome(self, exit_code, elapsed_seconds):
        """Return a remark on the process that has just ended, and count a failure."""
        errors = self.read_output("stderr")
        if exit_code == 0:
            return "compiled kernels" if COMPILATION_NOTE in errors else ""
        self.failure_count += 1
        if elapsed_seconds >= self.timeout_seconds:
            return "killed at the timeout"
        last_line = errors.strip().rpartition("\n")[2]
        return f"exit code {exit_code}: {last_line}"

    def _run_unmeasured(self, arguments):
        subprocess.run(arguments, cwd=self.directory, stdout=subprocess.DEVNULL, check=True)


def wait_for_usage(process):
    """Return the exit code of `process`, and the resource usage of it and its children."""
    _, wait_status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(wait_status)
    return process.returncode, usage


def measure_process(workspace, arguments, environment=None):
    """Return the table cells of one run: seconds, CPU seconds, peak memory in MiB, and a remark."""
    start_time = time.perf_counter()
    with workspace.start_process(arguments, stdin=subprocess.DEVNULL, env=environment) as process:
        exit_code, usage = wait_for_usage(process)
    elapsed_seconds = time.perf_counter() - start_time
    if arguments[-1] == "doctor" and exit_code == 1:  # It has found a problem, such as unregistered blocks.
        exit_code = 0
    return (
        f"{elapsed_seconds:.2f}",
        f"{usage.ru_utime + usage.ru_stime:.2f}",
        f"{usage.ru_maxrss / KIB_PER_MIB:.0f}",
        workspace.describe_outcome(exit_code, elapsed_seconds),
    )


def measure_command(workspace, command, environment=None):
    """Return the table row of `command`. A model that it would change is copied first."""
    if f" {REAL_DIRECTORY}/" in command and not REAL_DATA.is_dir():
        return f"`fsei {command}`", "", "", "", "skipped: there are no real recordings"
    if "rtl_433" in command and not shutil.which("rtl_433"):
        return f"`fsei {command}`", "", "", "", "skipped: rtl_433 is not installed"
    words = command.split()
    workspace.create_inputs(words)
    if words[0] in MODEL_CHANGING_COMMANDS and (workspace.directory / words[1]).exists():
        words[1] = shutil.copy(workspace.directory / words[1], workspace.directory / "copy.fsei")
    return f"`fsei {command}`", *measure_process(workspace, [*FSEI, *words], environment)


def measure_first_runs(workspace):
    for command in FIRST_RUN_COMMANDS:
        environment = os.environ | {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=workspace.directory)}
        name, *cells = measure_command(workspace, command, environment)
        yield f"{name}, with an empty kernel cache", *cells


def read_cpu_seconds(process_id):
    """Return the CPU time of a running process and of its children so far. It needs Linux."""
    tick_count = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            if str(process_id) in (path.parent.name, fields[1]):
                tick_count += sum(map(int, fields[11:15]))  # utime, stime, cutime and cstime.
    return tick_count / os.sysconf("SC_CLK_TCK")


def feed_in_real_time(process, file):
    """Write the rest of `file` to `process` at a radio's rate. Return the seconds and the CPU seconds that it took."""
    start_cpu_seconds = read_cpu_seconds(process.pid)
    start_time = time.perf_counter()
    byte_count = 0
    while chunk := file.read(PIPE_CHUNK_BYTES):
        process.stdin.write(chunk)
        process.stdin.flush()
        byte_count += len(chunk)
        time.sleep(max(start_time + byte_count / PIPE_BYTES_PER_SECOND - time.perf_counter(), 0))
    return time.perf_counter() - start_time, read_cpu_seconds(process.pid) - start_cpu_seconds


def measure_real_time_watch(workspace, file_name):
    """Return the table row of a pipe at 1 MS/s. Its times start at the first verdict, and include rtl_433's."""
    name = f"`fsei watch NEW - {LEARNING_OPTIONS}`, {file_name} in real time"
    if not shutil.which("rtl_433") or sys.platform != "linux":
        return name, "", "", "", "skipped: it needs rtl_433 and Linux"
    workspace.create_inputs([file_name])
    words = f"watch {file_name}.fsei - {LEARNING_OPTIONS} {PIPE_OPTIONS}".split()
    with (
        workspace.start_process([*FSEI, *words], stdin=subprocess.PIPE) as process,
        (workspace.directory / file_name).open("rb") as file,
    ):
        process.stdin.write(file.read(START_UP_STREAM_SECONDS * PIPE_BYTES_PER_SECOND))
        while not workspace.read_output("stdout"):
            if process.poll() is not None:
                return name, "", "", "", workspace.describe_outcome(process.returncode, 0)
            time.sleep(POLL_SECONDS)
        elapsed_seconds, cpu_seconds = feed_in_real_time(process, file)
        process.stdin.close()
        exit_code, usage = wait_for_usage(process)
    verdicts = [line for line in map(json.loads, workspace.read_output("stdout").splitlines()) if "event" not in line]
    remark = (
        f"{cpu_seconds / elapsed_seconds:.0%} of one core; {len(verdicts)} bursts, "
        f"{sum('claimed_id' in verdict for verdict in verdicts)} decoded, "
        f"{sum(verdict['known'] for verdict in verdicts)} named"
    )
    if exit_code:
        remark = workspace.describe_outcome(exit_code, elapsed_seconds)
    return name, f"{elapsed_seconds:.2f}", f"{cpu_seconds:.2f}", f"{usage.ru_maxrss / KIB_PER_MIB:.0f}", remark


def measure_part(workspace, part):
    if part == "import":
        yield f"`{IMPORT_STATEMENT}`", *measure_process(workspace, [sys.executable, "-c", IMPORT_STATEMENT])
    elif part == "real-time":
        yield from (measure_real_time_watch(workspace, file_name) for file_name in (SHORT_PACKETS, LONG_PACKETS))
    elif part == "first-run":
        yield from measure_first_runs(workspace)
    else:
        yield from (measure_command(workspace, command) for command in COMMANDS_BY_PART[part])


def main():
    parts = ["import", *COMMANDS_BY_PART, "real-time", "first-run"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--gigabytes", type=float, default=1, help="the size of the large recording")
    parser.add_argument("--limit", type=int, default=10_000, help="the number of bursts and of emitters in `limits`")
    parser.add_argument("--seconds", type=int, default=15, help="the duration of the sensors' streams")
    parser.add_argument("--timeout", type=float, default=180, help="the seconds after which a command is killed")
    options = parser.parse_args()
    if unknown_parts := set(options.only).difference(parts):
        parser.error(f"there is no part {', '.join(sorted(unknown_parts))}; the parts are {', '.join(parts)}")
    selected_parts = [part for part in parts if part in (options.only or parts)]
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace(Path(directory), options)
        rows = (row for part in selected_parts for row in measure_part(workspace, part))
        print_table("Commands", ["command", "seconds", "CPU seconds", "MB", "remark"], rows)
    if workspace.failure_count:
        sys.exit(f"{workspace.failure_count} commands failed")


if __name__ == "__main__":
    main()
