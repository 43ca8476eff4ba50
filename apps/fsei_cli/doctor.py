"""fsei doctor: check the installation."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import typer

from .console import print_table

_BLOCK_FILE_PATTERN = "fsei_*.block.yml"
# Prints the user's block directory, then GRC's block search paths, one per line.
_PRINT_GRC_PATHS = """
from gnuradio import gr
from gnuradio.grc.core.Config import Config
from inspect import signature
prefix = {"install_prefix": gr.prefix()} if "install_prefix" in signature(Config).parameters else {}
config = Config(version=gr.version(), prefs=gr.prefs(), **prefix)
print(config.hier_block_lib_dir, *config.block_paths, sep="\\n")
"""
_PRINT_TORCH_VERSIONS = "import torch; print(torch.__version__, torch.cuda.is_available(), torch.version.cuda)"


class CheckResult(NamedTuple):
    status: Literal["ok", "note", "problem"]
    message: str


class ProcessResult(NamedTuple):
    succeeded: bool
    output: str  # stdout on success, stderr on failure.


def check_installation(
    fix: Annotated[bool, typer.Option("--fix", help="Register the blocks with GRC.")] = False,
) -> None:
    """Check the installation, and print a remedy for each problem."""
    results = [*_check_gnuradio(fix), _check_torch(), _check_rtl_433()]
    print_table(results)
    if any(result.status == "problem" for result in results):
        raise typer.Exit(1)


def _run_python(code: str, interpreter: str = sys.executable) -> ProcessResult:
    """Run `code` in a subprocess, because a library with a mismatched ABI can crash on import."""
    process = subprocess.run([interpreter, "-c", code], capture_output=True, text=True)
    succeeded = process.returncode == 0
    output = process.stdout if succeeded else process.stderr
    return ProcessResult(succeeded, output.strip())


def _get_error_summary(stderr: str) -> str:
    """Return the last line of a traceback. A crash leaves `stderr` empty."""
    return stderr.splitlines()[-1] if stderr else "the interpreter crashes"


def _check_gnuradio(register_blocks: bool) -> list[CheckResult]:
    succeeded, output = _run_python("import gnuradio.gr as gr; print(gr.version())")
    if not succeeded:
        return [CheckResult("problem", _diagnose_gnuradio_error(output))]
    return [
        CheckResult("ok", f"GNU Radio {output}, with {sys.executable}"),
        _check_block_import(),
        *_check_grc(register_blocks),
    ]


def _diagnose_gnuradio_error(stderr: str) -> str:
    """Return the cause and the remedy for a failed import of GNU Radio."""
    if "No module named 'gnuradio" in stderr:
        if interpreter := _find_gnuradio_interpreter():
            remedy = f"use {interpreter}: `{interpreter} -m venv --system-site-packages .venv`, or `make setup`"
        else:
            remedy = "install it with apt or conda, or run `make setup`"
        return f"{sys.executable} has no GNU Radio, so only the commands work; {remedy}"
    if "numpy" in stderr.lower():
        return f'GNU Radio was built for another NumPy; run: {sys.executable} -m pip install "numpy<2"'
    return f"GNU Radio does not load: {_get_error_summary(stderr)}"


def _find_gnuradio_interpreter() -> str | None:
    for command in ("python3", "/usr/bin/python3"):
        interpreter = shutil.which(command)
        if interpreter and _run_python("import gnuradio.gr", interpreter).succeeded:
            return interpreter
    return None


def _check_block_import() -> CheckResult:
    succeeded, output = _run_python("from gnuradio import fsei; fsei.identifier")
    if succeeded:
        return CheckResult("ok", "the blocks load")
    return CheckResult("problem", f"the blocks do not load: {_get_error_summary(output)}")


def _find_block_files() -> list[Path]:
    """Return this package's GRC block definitions, from a source checkout or else from the installation prefix."""
    ancestors = Path(__file__).resolve().parents
    checkout_directory = ancestors[2] / "grc"
    install_directories = [prefix / "share/gnuradio/grc/blocks" for prefix in ancestors]
    for directory in (checkout_directory, *install_directories):
        if block_files := sorted(directory.glob(_BLOCK_FILE_PATTERN)):
            return block_files
    return []


def _are_blocks_registered(block_files: list[Path], search_paths: list[Path]) -> bool:
    """Return whether `search_paths` contain an identical copy of every file in `block_files`."""
    registered_contents: set[bytes] = set()
    for directory in search_paths:
        registered_contents.update(path.read_bytes() for path in directory.rglob(_BLOCK_FILE_PATTERN))
    return bool(block_files) and all(path.read_bytes() in registered_contents for path in block_files)


def _check_grc(register_blocks: bool) -> list[CheckResult]:
    succeeded, output = _run_python(_PRINT_GRC_PATHS)
    if not succeeded:
        return [CheckResult("note", "GNU Radio Companion is not installed; scripts work without it")]
    search_paths = [Path(line) for line in output.splitlines()]
    block_files = _find_block_files()
    if register_blocks:
        user_directory = search_paths[0]
        user_directory.mkdir(parents=True, exist_ok=True)
        for block_file in block_files:
            shutil.copyfile(block_file, user_directory / block_file.name)

    if _are_blocks_registered(block_files, search_paths):
        results = [CheckResult("ok", "GRC sees the blocks")]
    else:
        results = [CheckResult("problem", "the blocks are missing from GRC or outdated; run: fsei doctor --fix")]
    is_virtual_environment = sys.prefix != sys.base_prefix
    if is_virtual_environment and (launcher := shutil.which("gnuradio-companion")):
        results.append(CheckResult("note", f"start GRC with this environment's Python: {sys.executable} {launcher}"))
    return results


def _check_rtl_433() -> CheckResult:
    from fsei_core.decoding.program import find_program, read_version
    from fsei_core.errors import FseiError

    try:
        return CheckResult("ok", f"rtl_433 {read_version(find_program())}")
    except FseiError as error:
        return CheckResult("note", f"only `--decoder rtl_433` and its block are unavailable: {error}")


def _check_torch() -> CheckResult:
    succeeded, output = _run_python(_PRINT_TORCH_VERSIONS)
    if not succeeded:
        return CheckResult("problem", f"PyTorch does not load; run: {sys.executable} -m pip install torch")
    version, is_cuda_available, cuda_version = output.split()
    if is_cuda_available == "True":
        return CheckResult("ok", f"PyTorch {version}, with CUDA {cuda_version}")
    if shutil.which("nvidia-smi"):
        remedy = "install a CUDA build of torch" if cuda_version == "None" else "check the driver with nvidia-smi"
        return CheckResult("note", f"PyTorch {version} has no CUDA, so networks run on the CPU; for the GPU, {remedy}")
    return CheckResult("ok", f"PyTorch {version}, on the CPU; CUDA needs an NVIDIA GPU and its driver")
