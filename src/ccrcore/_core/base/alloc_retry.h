/* Constructors for the objects that deliver taken items. A failure would lose the items, so each
 * one retries for a few seconds before it raises MemoryError. */
#ifndef CCR_ALLOC_RETRY_H
#define CCR_ALLOC_RETRY_H

#include <Python.h>
#include <stdbool.h>

/* Requires a set exception. If it is a MemoryError and `*tries` is within the limit, clears it,
 * sleeps and returns true. */
bool ccr_wait_for_memory(unsigned *tries);

#define CCR_RETURN_WITH_RETRY(allocation)                          \
    for (unsigned tries = 0;;) {                                   \
        PyObject *result = allocation;                             \
        if (result || !ccr_wait_for_memory(&tries)) return result; \
    }

static inline PyObject *ccr_new_list_with_retry(Py_ssize_t size) {
    CCR_RETURN_WITH_RETRY(PyList_New(size))
}

static inline PyObject *ccr_new_tuple_with_retry(Py_ssize_t size) {
    CCR_RETURN_WITH_RETRY(PyTuple_New(size))
}

static inline PyObject *ccr_new_int_with_retry(uint64_t number) {
    CCR_RETURN_WITH_RETRY(PyLong_FromUnsignedLongLong(number))
}

static inline PyObject *ccr_new_pair_with_retry(PyObject *first, PyObject *second) {
    PyObject *pair = ccr_new_tuple_with_retry(2);
    if (!pair) return NULL;
    PyTuple_SET_ITEM(pair, 0, Py_NewRef(first));
    PyTuple_SET_ITEM(pair, 1, Py_NewRef(second));
    return pair;
}

static inline PyObject *ccr_append_with_retry(PyObject *list, PyObject *item) {
    CCR_RETURN_WITH_RETRY(PyList_Append(list, item) < 0 ? NULL : Py_NewRef(Py_None))
}

/* `function` must be safe to call again. It receives the arguments before the first NULL. */
static inline PyObject *ccr_call_with_retry(PyObject *function, PyObject *a, PyObject *b,
                                            PyObject *c) {
    CCR_RETURN_WITH_RETRY(PyObject_CallFunctionObjArgs(function, a, b, c, NULL))
}

#endif
