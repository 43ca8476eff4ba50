"""Compiling kernels on first use, finding those that a model needs, and their cache."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from threading import Barrier

import numba
import numpy as np
import pytest

from fsei_core.jit import compile_kernel, find_kernels, load_kernels
from fsei_core.model.file import read_model
from fsei_core.model.kernels import find_model_kernels
from fsei_core.tracking.live_model import LiveModel

STORED_DIRECTORY = Path(__file__).parent / "stored"
KERNEL_MODULE = """
from fsei_core.jit import compile_kernel

@compile_kernel("i8(i8)")
def double_value(value):
    return 2 * value
"""
CALLER_MODULE = """
from fsei_core.jit import compile_kernel
from {callee_module} import double_value as callee

@compile_kernel({signature})
def double_value(value):
    return callee(value)
"""


def make_halving_kernel(signature="f8(f8)"):
    @compile_kernel(signature)
    def halve_value(value):
        return value / 2

    return halve_value


@compile_kernel("i8(i8)")
def increment_integer(value):
    return value + 1


@compile_kernel("f8(f8)")
def increment_truncated(value):
    return increment_integer(value)


@cache
def call_through_wrapper():
    return [increment_truncated(value) for value in (1.0, 2.0)]


class Caller:
    @property
    def values(self):
        return call_through_wrapper()


@pytest.mark.parametrize("signature", ["f8(f8)", (numba.float64,)])
def test_a_kernel_is_compiled_at_its_first_call_for_the_declared_signature_only(signature):
    kernel = make_halving_kernel(signature)
    assert kernel.signatures == []
    assert [kernel(3), kernel(value=np.float32(5))] == [1.5, 2.5]
    assert kernel.signatures == [(numba.float64,)]


def test_a_first_call_with_other_types_is_rejected():
    with pytest.raises(TypeError, match="No matching definition"):
        make_halving_kernel()(np.zeros(2))


def test_a_callee_keeps_its_declared_signature():
    assert increment_truncated(2.75) == 3
    assert increment_integer.signatures in ([], [(numba.int64,)])  # A cached caller does not load its callee.


def test_threads_may_make_the_first_call_at_once():
    kernel = make_halving_kernel()
    thread_count = 8
    barrier = Barrier(thread_count)

    def call_kernel(value):
        barrier.wait()
        return kernel(value)

    with ThreadPoolExecutor(thread_count) as executor:
        assert list(executor.map(call_kernel, range(thread_count))) == [value / 2 for value in range(thread_count)]


def test_kernels_are_found_through_properties_wrappers_and_comprehensions():
    assert find_kernels([Caller]) == [increment_truncated]
    assert find_kernels([Caller], excluded=[call_through_wrapper]) == []


def test_load_kernels_compiles_without_a_call():
    kernel = make_halving_kernel()
    load_kernels(lambda: kernel(1))
    assert kernel.signatures == [(numba.float64,)]


@pytest.mark.parametrize(
    ("file_name", "fits_extractors", "expected_packages"),
    [
        ("format-1-ook.fsei", False, set()),
        ("format-1-ook.fsei", True, {"psk", "fsk", "ook"}),
        ("format-1-fusion.fsei", False, {"psk"}),
        ("format-1-icvmd-sat.fsei", False, {"decomposition", "tcn_sam"}),
    ],
)
def test_a_model_needs_only_its_own_kernels(file_name, fits_extractors, expected_packages):
    kernels = find_model_kernels(read_model(STORED_DIRECTORY / file_name), LiveModel, fits_extractors=fits_extractors)
    packages = {name for kernel in kernels for name in kernel.__module__.split(".")}
    assert packages & {"psk", "fsk", "ook", "decomposition", "tcn_sam", "training_kernels"} == expected_packages


def test_a_kernel_is_compiled_again_and_reported_when_an_indirect_callee_changes(tmp_path):
    (tmp_path / "outer.py").write_text(CALLER_MODULE.format(callee_module="middle", signature='"i8(i8)"'))
    (tmp_path / "middle.py").write_text(CALLER_MODULE.format(callee_module="inner", signature=None))
    command = [sys.executable, "-B", "-c", "from outer import double_value; print(double_value(21))"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    results = []
    for factor in (2, 2, 3):
        (tmp_path / "inner.py").write_text(KERNEL_MODULE.replace("2 *", f"{factor} *"))
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
        results.append((int(process.stdout), process.stderr.count("compiling kernels")))
    assert results == [(42, 1), (42, 0), (63, 1)]


@pytest.mark.parametrize(("directory_mode", "expected_cache_hits"), [(None, 1), (0o777, 0)])
def test_kernels_are_cached_in_a_private_temporary_directory_or_not_at_all(
    tmp_path, directory_mode, expected_cache_hits
):
    (tmp_path / "kernels.py").write_text(KERNEL_MODULE)
    # A file in place of a directory blocks the superuser too, unlike permissions.
    (tmp_path / "__pycache__").touch()
    if directory_mode:
        cache_directory = tmp_path / f"fsei-numba-{os.geteuid()}"
        cache_directory.mkdir()
        cache_directory.chmod(directory_mode)
    environment = os.environ | {"HOME": os.devnull, "XDG_CACHE_HOME": os.devnull, "TMPDIR": str(tmp_path)}
    environment.pop("NUMBA_CACHE_DIR", None)
    code = "from kernels import double_value; print(double_value(21), len(double_value.stats.cache_hits))"
    outputs = [
        subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True).split()
        for _ in range(2)
    ]
    assert outputs == [["42", "0"], ["42", str(expected_cache_hits)]]
