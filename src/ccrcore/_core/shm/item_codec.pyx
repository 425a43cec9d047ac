"""Converts items to records and back. A record's first byte is a `Tag`.

Small values of exact built-in types are encoded directly, several times faster than by pickle. All
others go through multiprocessing's reducers, and their large buffers stay out of the pickle:

    PICKLE       the pickle
    OUT_OF_BAND  7 bytes of padding; the count of sections and their sizes, 8 bytes each; then the
                 pickle and the buffers, each at a multiple of SECTION_ALIGNMENT
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int64_t, uint16_t, uint64_t
from libc.string cimport memcpy

import copyreg
import pickle
from collections import deque
from multiprocessing.reduction import ForkingPickler


cdef extern from "Python.h":
    const char* PyUnicode_AsUTF8AndSize(object text, Py_ssize_t* size)
    object PyUnicode_DecodeUTF8(const char* data, Py_ssize_t size, const char* errors)
    object PyMemoryView_FromMemory(char* data, Py_ssize_t size, int flags)
    void PyErr_Clear()
    int PyBUF_READ


cdef enum Tag:
    NONE, FALSE, TRUE, INTEGER, FLOAT, TEXT, BYTES, TUPLE, LIST, DICT
    LARGE_BYTES, PICKLE, OUT_OF_BAND  # only for a whole record

cdef enum:
    MAX_CONTAINERS = 32  # the depth of nesting, and the number of lists and dicts
    SECTION_ALIGNMENT = 64
    MIN_OUT_OF_BAND_SIZE = 4096

cdef char[SECTION_ALIGNMENT] zero_padding
cdef object loads = pickle.loads


ctypedef struct Writer:
    char* position
    char* end
    int mutable_count
    void* mutables[MAX_CONTAINERS]  # a repeated one needs pickle's memo, to keep its identity


cdef inline bint write_value(Writer* writer, Tag tag, const void* data, size_t size) noexcept:
    if <size_t>(writer.end - writer.position) <= size:
        return False
    writer.position[0] = tag
    memcpy(writer.position + 1, data, size)
    writer.position += 1 + size
    return True


cdef inline bint write_length(Writer* writer, Tag tag, Py_ssize_t length) noexcept:
    cdef uint16_t short_length = <uint16_t>length
    return length < INLINE_CAPACITY and write_value(writer, tag, &short_length, 2)


cdef inline bint write_string(Writer* writer, Tag tag, const char* data, Py_ssize_t size) noexcept:
    if not write_length(writer, tag, size) or writer.end - writer.position < size:
        return False
    memcpy(writer.position, data, size)
    writer.position += size
    return True


cdef bint record_mutable(Writer* writer, void* container) noexcept:
    cdef int index
    for index in range(writer.mutable_count):
        if writer.mutables[index] == container:
            return False
    if writer.mutable_count == MAX_CONTAINERS:
        return False
    writer.mutables[writer.mutable_count] = container
    writer.mutable_count += 1
    return True


cdef bint write_item(Writer* writer, object item, int depth) except -1:
    """Returns False if `item` needs pickle."""
    cdef int overflow = 0
    cdef int64_t integer
    cdef double real
    cdef Py_ssize_t size
    cdef const char* text
    if type(item) is int:
        integer = PyLong_AsLongLongAndOverflow(item, &overflow)
        return not overflow and write_value(writer, INTEGER, &integer, 8)
    if type(item) is str:
        if len(<str>item) >= INLINE_CAPACITY:
            return False
        text = PyUnicode_AsUTF8AndSize(item, &size)
        if text == NULL:  # it has a lone surrogate
            PyErr_Clear()
        return text != NULL and write_string(writer, TEXT, text, size)
    if type(item) is float:
        real = PyFloat_AS_DOUBLE(item)
        return write_value(writer, FLOAT, &real, 8)
    if type(item) is bytes:
        return write_string(writer, BYTES, PyBytes_AS_STRING(item), PyBytes_GET_SIZE(item))
    if item is None or item is True or item is False:
        return write_value(writer, NONE if item is None else TRUE if item else FALSE, writer, 0)
    if depth == MAX_CONTAINERS:
        return False
    if type(item) is tuple:
        return write_elements(writer, TUPLE, <tuple>item, depth)
    if type(item) is not list and type(item) is not dict:
        return False
    if len(item) >= INLINE_CAPACITY or not record_mutable(writer, <void*>item):
        return False
    if type(item) is list:  # copied, as another thread may change it
        return write_elements(writer, LIST, tuple(<list>item), depth)
    cdef dict entries = (<dict>item).copy()
    if not write_length(writer, DICT, len(entries)):
        return False
    for key, value in entries.items():
        if not (write_item(writer, key, depth + 1) and write_item(writer, value, depth + 1)):
            return False
    return True


cdef bint write_elements(Writer* writer, Tag tag, tuple elements, int depth) except -1:
    if not write_length(writer, tag, len(elements)):
        return False
    for element in elements:
        if not write_item(writer, element, depth + 1):
            return False
    return True


cdef object read_item(const char** cursor):
    cdef char tag = cursor[0][0]
    cdef int64_t integer
    cdef double real
    cdef uint16_t length
    cdef Py_ssize_t index
    cursor[0] += 1
    if tag <= TRUE:
        return None if tag == NONE else tag == TRUE
    if tag == INTEGER:
        memcpy(&integer, cursor[0], 8)
        cursor[0] += 8
        return integer
    if tag == FLOAT:
        memcpy(&real, cursor[0], 8)
        cursor[0] += 8
        return real
    memcpy(&length, cursor[0], 2)
    cursor[0] += 2
    if tag == TEXT or tag == BYTES:
        cursor[0] += length
        if tag == TEXT:
            return PyUnicode_DecodeUTF8(cursor[0] - length, length, NULL)
        return PyBytes_FromStringAndSize(cursor[0] - length, length)
    if tag == DICT:
        entries = {}
        for _ in range(length):
            key = read_item(cursor)
            entries[key] = read_item(cursor)
        return entries
    elements = PyTuple_New(length) if tag == TUPLE else PyList_New(length)
    for index in range(length):
        element = read_item(cursor)
        Py_INCREF(element)
        if tag == TUPLE:
            PyTuple_SET_ITEM(elements, index, element)
        else:
            PyList_SET_ITEM(elements, index, element)
    return elements


@cython.internal
@cython.final
cdef class ChunkList:
    """A pickler's file, and its buffer callback."""

    cdef list chunks
    cdef list buffers

    def __cinit__(self):
        self.chunks, self.buffers = [], []

    def write(self, chunk):
        self.chunks.append(chunk)

    def add_buffer(self, buffer):
        """Returns True to leave `buffer` in the pickle."""
        view = buffer.raw()
        if len(view) < MIN_OUT_OF_BAND_SIZE:
            return True
        self.buffers.append(view)
        return False


@cython.internal
@cython.final
cdef class ItemPickler:
    """A pickler that is reused, because a ForkingPickler copies its reducers when it is created."""

    cdef object pickler
    cdef ChunkList output
    cdef dict base_reducers
    cdef dict extra_reducers

    def __cinit__(self):
        self.output = ChunkList()
        self.pickler = pickle.Pickler(self.output, 5, buffer_callback=self.output.add_buffer)

    cdef int dump(self, object item) except -1:
        base_reducers, extra_reducers = copyreg.dispatch_table, ForkingPickler._extra_reducers
        if self.base_reducers != base_reducers or self.extra_reducers != extra_reducers:
            self.base_reducers, self.extra_reducers = dict(base_reducers), dict(extra_reducers)
            self.pickler.dispatch_table = self.base_reducers | self.extra_reducers
        self.pickler.dump(item)
        self.pickler.memo = {}  # `clear_memo` would keep, and scan, the table of the largest item
        return 0


cdef object idle_picklers = deque()  # Cython's inlined `list.pop` is not atomic without the GIL


@cython.internal
@cython.final
cdef class PartList:
    """Holds buffers in place while their bytes are copied."""

    cdef iovec* parts
    cdef Py_buffer* views
    cdef int count

    def __dealloc__(self):
        cdef int index
        for index in range(self.count):
            PyBuffer_Release(&self.views[index])
        PyMem_Free(self.parts)
        PyMem_Free(self.views)


cdef PartList gather_parts(list buffers, Encoding* encoding):
    cdef PartList owner = PartList()
    owner.parts = <iovec*>PyMem_Calloc(len(buffers), sizeof(iovec))
    owner.views = <Py_buffer*>PyMem_Calloc(len(buffers), sizeof(Py_buffer))
    if owner.parts == NULL or owner.views == NULL:
        raise MemoryError
    encoding.size = 0
    for buffer in buffers:
        PyObject_GetBuffer(buffer, &owner.views[owner.count], PyBUF_SIMPLE)
        owner.parts[owner.count].iov_base = owner.views[owner.count].buf
        owner.parts[owner.count].iov_len = owner.views[owner.count].len
        encoding.size += owner.views[owner.count].len
        owner.count += 1
    encoding.parts, encoding.part_count = owner.parts, owner.count
    return owner


cdef bytes tag_bytes(Tag tag, bytes data, Encoding* encoding):
    encoding.inline_bytes[0] = tag
    encoding.inline_parts[0].iov_len = 1
    encoding.inline_parts[1].iov_base = PyBytes_AS_STRING(data)
    encoding.inline_parts[1].iov_len = len(data)
    encoding.part_count, encoding.size = 2, 1 + len(data)
    return data


cdef object pickle_item(object item, Encoding* encoding):
    cdef ItemPickler pickler
    try:
        pickler = idle_picklers.pop()
    except IndexError:
        pickler = ItemPickler()
    pickler.dump(item)  # after a failure, the pickler is dropped with what it holds
    cdef ChunkList output = pickler.output
    cdef list chunks = output.chunks, buffers = output.buffers
    output.chunks, output.buffers = [], []
    idle_picklers.append(pickler)
    if not buffers and len(chunks) == 1:
        return tag_bytes(PICKLE, chunks[0], encoding)
    if not buffers:
        return gather_parts([bytes([PICKLE]), *chunks], encoding)
    cdef list sections = [chunks, *[[buffer] for buffer in buffers]]
    sizes = [sum([memoryview(part).nbytes for part in section]) for section in sections]
    table = b"".join([
        number.to_bytes(8, "little") for number in (<int>OUT_OF_BAND, len(sizes), *sizes)
    ])
    cdef list parts = [table]
    cdef size_t previous_size = len(table)
    for section, size in zip(sections, sizes):
        parts += [zero_padding[:-previous_size % SECTION_ALIGNMENT], *section]
        previous_size = size
    return gather_parts(parts, encoding)


cdef object encode_item(object item, Encoding* encoding):
    """Fills in `encoding`. The caller keeps the returned object until it has copied the parts."""
    cdef Writer writer
    writer.position, writer.end = encoding.inline_bytes, encoding.inline_bytes + INLINE_CAPACITY
    writer.mutable_count = 0
    encoding.parts, encoding.part_count = encoding.inline_parts, 1
    encoding.inline_parts[0].iov_base = encoding.inline_bytes
    if write_item(&writer, item, 0):
        encoding.size = encoding.inline_parts[0].iov_len = writer.position - encoding.inline_bytes
        return None
    if type(item) is bytes:
        return tag_bytes(LARGE_BYTES, <bytes>item, encoding)
    return pickle_item(item, encoding)


cdef object decode_item(const char* data, size_t size, bytearray owner):
    """`owner` holds exactly the record, or is None if `size` is at most INLINE_CAPACITY."""
    if data[0] < LARGE_BYTES:
        return read_item(&data)
    if data[0] == LARGE_BYTES:
        return PyBytes_FromStringAndSize(data + 1, size - 1)
    if data[0] == PICKLE:
        return loads(PyMemoryView_FromMemory(<char*>data + 1, size - 1, PyBUF_READ))
    cdef const uint64_t* table = <const uint64_t*>data
    cdef size_t index, offset = 8 * (2 + table[1])
    cdef list sections = []
    view = memoryview(owner)  # the item's buffers share it, with no further copy
    for index in range(table[1]):
        offset += -offset % SECTION_ALIGNMENT
        sections.append(view[offset:offset + table[2 + index]])
        offset += table[2 + index]
    return loads(sections[0], buffers=sections[1:])
