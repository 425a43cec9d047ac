"""An item that passes through a process queue equals one that passes through pickle."""

import collections
import copyreg
import enum
import pickle
import weakref
from multiprocessing.reduction import ForkingPickler

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import WeakrefTarget, assert_freed

from ccrcore.multiprocessing import Queue

Point = collections.namedtuple("Point", "x y")
Color = enum.IntEnum("Color", "RED")


class Text(str):
    pass


class Wrapper:
    def __init__(self, value):
        self.value = value


def round_trip(item):
    queue = Queue()
    queue.put(item)
    return queue.get_nowait()


def describe_structure(value, indices):
    """Returns the types and values, and which lists and dicts are the same object."""
    if isinstance(value, list | dict):
        if id(value) in indices:
            return "reference", indices[id(value)]
        indices[id(value)] = len(indices)
    if isinstance(value, dict):
        return type(value), [describe_structure(entry, indices) for entry in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [describe_structure(element, indices) for element in value]
    return type(value), pickle.dumps(value)  # distinguishes NaNs and signed zeros


def assert_matches_pickle(item):
    expected = pickle.loads(pickle.dumps(item, 5))
    assert describe_structure(round_trip(item), {}) == describe_structure(expected, {})


SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.sampled_from([2**63 - 1, 2**63, -(2**63), -(2**63) - 1, "\ud800", Color.RED, Text("a")]),
    st.floats(),
    st.text(),
    st.binary(),
)
VALUES = st.recursive(
    SCALARS,
    lambda values: st.one_of(
        st.lists(values, max_size=4),
        st.lists(values, max_size=4).map(tuple),
        st.dictionaries(SCALARS, values, max_size=4),
        st.builds(Point, values, values),
        values.map(lambda value: [value, (value,)]),
    ),
    max_leaves=12,
)


@settings(max_examples=200, deadline=None, database=None)
@given(VALUES)
def test_types_values_and_shared_containers_match_pickle(item):
    assert_matches_pickle(item)


def test_cycles_and_many_or_deep_containers_match_pickle():
    cycle = [{}]
    cycle[0]["parent"] = cycle
    assert_matches_pickle(cycle)
    for count in range(29, 36):
        lists = [[] for _ in range(count)]
        assert_matches_pickle([*lists, lists[-1]])
        nested = None
        for _ in range(count):
            nested = (nested,)
        assert_matches_pickle(nested)


@pytest.mark.parametrize("threshold", [0, 4096, 1 << 16, (1 << 18) // 3, 1 << 17, 1 << 18])
def test_sizes_around_each_threshold(threshold):
    queue = Queue()
    for size in range(max(threshold - 40, 0), threshold + 40):
        data = (bytes(range(251)) * (size // 251 + 1))[:size]
        items = [data, (data, 1), bytearray(data), "a" * size, "é" * (size // 2)]
        items += [[None] * size] * (size < 5000)
        for item in items:
            queue.put(item)
        queue.put(numpy.frombuffer(data, numpy.uint8))
        for item in items:
            received = queue.get_nowait()
            assert (type(received), received) == (type(item), item)
        assert queue.get_nowait().tobytes() == data


def make_read_only(array):
    array.flags.writeable = False
    return array


LAYOUTS = {
    "C order": lambda array: array,
    "Fortran order": numpy.asfortranarray,
    "strided": lambda array: array[::2, ::-1],
    "transposed": lambda array: array.reshape(2, -1, 4).transpose(1, 0, 2),
    "read-only": make_read_only,
    "empty": lambda array: array[:0],
    "big-endian": lambda array: array.astype(">i4"),
    "odd size": lambda array: array.astype("u1").ravel()[1:],
    "objects": lambda array: array.astype(object),
    "dates": lambda array: array.astype("datetime64[s]"),
    "structured": lambda array: array.astype([("a", "u1"), ("b", "f8")]),
}


@pytest.mark.parametrize("row_count", [2, 1000])
def test_numpy_layouts_match_pickle(row_count):
    arrays = [
        layout(numpy.arange(8.0 * row_count).reshape(row_count, 8)) for layout in LAYOUTS.values()
    ]
    expected_arrays = pickle.loads(pickle.dumps(arrays, 5))
    for received_arrays in (round_trip(arrays), map(round_trip, arrays)):
        for name, received, expected in zip(LAYOUTS, received_arrays, expected_arrays, strict=True):
            assert numpy.array_equal(received, expected), name
            assert (received.dtype, received.strides) == (expected.dtype, expected.strides), name
            assert received.flags.writeable == expected.flags.writeable, name
            assert received.flags.aligned, name


def test_a_received_array_shares_no_memory_with_the_sender_or_the_queue():
    queue, array = Queue(), numpy.zeros(10_000)
    queue.put([array, array])
    array += 1
    first, second = queue.get()
    for _ in range(20):
        queue.put(array)
        queue.get()
    assert first is second
    assert not first.any()


def test_a_reducer_that_is_registered_later_is_used(monkeypatch):
    assert round_trip(Wrapper(1)).value == 1
    monkeypatch.setitem(copyreg.dispatch_table, Wrapper, lambda _: (str, ("copyreg",)))
    assert round_trip(Wrapper(1)) == "copyreg"
    monkeypatch.setitem(ForkingPickler._extra_reducers, Wrapper, lambda _: (str, ("forking",)))
    assert round_trip(Wrapper(1)) == "forking"


def test_a_reducer_may_use_a_queue():
    class Reentrant:
        def __reduce__(self):
            return set, (round_trip({1}),)

    assert round_trip([{0}, Reentrant(), {2}]) == [{0}, {1}, {2}]


def test_no_reference_to_an_item_remains():
    item = WeakrefTarget()
    item.array = numpy.zeros(10_000)
    references = weakref.ref(item), weakref.ref(item.array)
    round_trip(item)
    del item
    assert_freed(*references)
