/* Type slots and calls that Cython cannot express. */
#ifndef CCR_TYPE_SLOTS_H
#define CCR_TYPE_SLOTS_H

#include "_core/base/alloc_retry.h"
#include "_core/base/thread_state.h"

/* Ends an iterator's tp_iternext with `value`, and steals that reference. It reuses the
 * StopIteration that `await` needs, because creating one costs as much as the rest of a message. */
void ccr_return_from_iterator(PyObject *value);

/* Releases the last value that was passed to ccr_return_from_iterator. */
static inline void ccr_clear_returned_value(ccr_thread *thread) {
    if (thread->stop && ccr_is_uniquely_referenced(thread->stop)) {
        ccr_set_stop_value(thread->stop, Py_NewRef(Py_None));
    }
}

/* The `tp_iternext` of a type whose `am_send` is `send`. */
static inline PyObject *ccr_next_from_send(sendfunc send, PyObject *iterator) {
    PyObject *result;
    if (send(iterator, NULL, &result) != PYGEN_RETURN) return result;
    ccr_return_from_iterator(result);
    return NULL;
}

/* Returns -1, with an exception set, on failure. */
int ccr_set_stepping_slots(PyTypeObject *type, sendfunc send, iternextfunc next);
int ccr_port_traverse(ccr_port *port, visitproc visit, void *argument);

/* Returns `co_flags` of a Python function or method, and 0 for any other callable. */
static inline int ccr_get_code_flags(PyObject *callable) {
    if (PyMethod_Check(callable)) callable = PyMethod_GET_FUNCTION(callable);
    if (!PyFunction_Check(callable)) return 0;
    return ((PyCodeObject *)PyFunction_GET_CODE(callable))->co_flags;
}

static inline PyObject *ccr_call_with_tuple(PyObject *function, PyObject *arguments) {
    return PyObject_Vectorcall(function, &PyTuple_GET_ITEM(arguments, 0),
                               (size_t)PyTuple_GET_SIZE(arguments), NULL);
}

static inline PyObject *ccr_new_tuple(PyObject **items, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++) PyTuple_SET_ITEM(tuple, i, Py_NewRef(items[i]));
    return tuple;
}

/* Creates a METH_FASTCALL | METH_KEYWORDS function, as a method of `type` if that is non-NULL. */
PyObject *ccr_new_vector_function(PyTypeObject *type, const char *name, void *body,
                                  const char *doc);

static inline bool ccr_is_awaitable(PyObject *object) {
    PyAsyncMethods *methods = Py_TYPE(object)->tp_as_async;
    return methods && methods->am_await;
}

/* Warns from a deallocator, where an exception may be in flight and none can be raised. */
void ccr_warn_unused(const char *function_name);

#endif
