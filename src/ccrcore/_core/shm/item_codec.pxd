from posix.uio cimport iovec


cdef enum:
    INLINE_CAPACITY = 4096  # a record up to this size passes through the stack


# An encoded item: `parts` point into `inline_bytes`, or into the object that `encode_item` returns.
ctypedef struct Encoding:
    iovec* parts
    int part_count
    size_t size
    iovec inline_parts[2]
    char inline_bytes[INLINE_CAPACITY]


cdef object encode_item(object item, Encoding* encoding)
cdef object decode_item(const char* data, size_t size, bytearray owner)
