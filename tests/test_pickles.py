"""The unpickler for NumPy arrays and plain containers."""

import codecs
import os
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsei_core.errors import FseiError
from fsei_core.io.formats.pickles import load_pickle

RECONSTRUCT, RECONSTRUCT_ARGUMENTS, _ = np.zeros(1).__reduce__()
CONTENT = {
    ("QPSK", -2): np.arange(600, dtype=">f4").reshape(3, 2, 100),
    "columns": np.asfortranarray(np.arange(6.0).reshape(2, 3) * 1j),
    "empty": np.zeros((0, 256, 2)),
    "names": np.array(["a", "bé"]),
    "plain": [None, True, 1.5, 2**40, -3, "é", (), (1, 2, 3, 4), np.int64(7), np.str_("x")],
}
# {("QPSK", 2): np.array([1, -2], "f4")} in the opcodes of Python 2.7's cPickle, in protocols 0 and 2.
PYTHON_2_PICKLES = [
    b"(dp1\n(S'QPSK'\np2\nI2\ntp3\ncnumpy.core.multiarray\n_reconstruct\np4\n(cnumpy\nndarray\np5\n(I0\ntp6\nS'b'\n"
    b"tRp7\n(I1\n(I2\ntcnumpy\ndtype\np8\n(S'f4'\np9\nI0\nI1\ntp10\nRp11\n(I3\nS'<'\nNNNI-1\nI-1\nI0\ntp12\nbI00\n"
    b"S'\\x00\\x00\\x80?\\x00\\x00\\x00\\xc0'\np13\ntbs.",
    b"\x80\x02}q\x01U\x04QPSKq\x02K\x02\x86q\x03cnumpy.core.multiarray\n_reconstruct\nq\x04cnumpy\nndarray\nq\x05"
    b"K\x00\x85q\x06U\x01b\x87Rq\x07(K\x01K\x02\x85cnumpy\ndtype\nq\x08U\x02f4q\tK\x00K\x01\x87q\nRq\x0b(K\x03U\x01<"
    b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tq\x0cb\x89U\x08\x00\x00\x80?\x00\x00\x00\xc0q\rtbs.",
]


class Call:
    """An object that is pickled as `function(*arguments)`, with an optional state."""

    def __init__(self, *reduction):
        self.reduction = reduction

    def __reduce__(self):
        return self.reduction


@pytest.fixture(scope="module")
def load_bytes(tmp_path_factory):
    def write_and_load(content):
        path = tmp_path_factory.mktemp("pickle") / "a.pkl"
        path.write_bytes(content)
        return load_pickle(path)

    return write_and_load


@pytest.mark.parametrize("protocol", range(6))
def test_reads_every_protocol(load_bytes, protocol):
    actual = load_bytes(pickle.dumps(CONTENT, protocol))
    np.testing.assert_equal(actual, CONTENT)
    assert actual["empty"].shape == (0, 256, 2)


@pytest.mark.parametrize("content", PYTHON_2_PICKLES, ids=["text", "binary"])
def test_reads_python_2(load_bytes, content):
    np.testing.assert_equal(load_bytes(content), {("QPSK", 2): np.array([1, -2])})


@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize("is_in_array", [False, True])
def test_rejects_other_callables_without_running_them(load_bytes, tmp_path, protocol, is_in_array):
    call = Call(os.mkdir, (str(tmp_path / "executed"),))
    with pytest.raises(FseiError, match="dtype 'O8'" if is_in_array else "mkdir', which could run code"):
        load_bytes(pickle.dumps(np.array([call]) if is_in_array else {"data": call}, protocol))
    assert not (tmp_path / "executed").exists()


def make_array_call(shape, data):
    return Call(RECONSTRUCT, RECONSTRUCT_ARGUMENTS, (1, shape, np.dtype("u1"), False, data))


@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps(Call(np.ndarray, ((2**30,),))),
        pickle.dumps(Call(bytes, (2**30,)), 2),
        pickle.dumps(Call(codecs.encode, ("a", "bz2")), 2),
        pickle.dumps(make_array_call((2**30,), b"1")),
        pickle.dumps([make_array_call((10_000,), text) for text in ["a" * 10_000] * 1000]),
        pickle.dumps({((1,),): 1}),
        b"\x80\x05\x96" + (2**30).to_bytes(8, "little") + b".",
        b"\x80\x02Nr" + (2**27).to_bytes(4, "little"),
        b"(ios\nsystem\n.",
    ],
    ids=["ndarray", "bytes", "codec", "shape", "shared data", "nested key", "bytearray", "memo index", "instance"],
)
def test_rejects_small_file_without_large_allocation(load_bytes, content):
    tracemalloc.start()
    try:
        with pytest.raises(FseiError):
            load_bytes(content)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_maps_the_arrays_of_a_binary_pickle(load_bytes):
    content = pickle.dumps([np.ones(2**20)], 4)
    tracemalloc.start()
    try:
        assert load_bytes(content)[0].sum() == 2**20
        assert tracemalloc.get_traced_memory()[1] < len(content) / 8
    finally:
        tracemalloc.stop()


@given(st.integers(1, len(PYTHON_2_PICKLES[1]) - 1))
def test_rejects_truncated_pickle(load_bytes, byte_count):
    with pytest.raises(FseiError, match="truncated or corrupt"):
        load_bytes(PYTHON_2_PICKLES[1][:byte_count])
