#include "_core/base/type_slots.h"

static void destroy_stop_iteration(PyObject *capsule) {
    PyObject *stop = PyCapsule_GetPointer(capsule, NULL);
    if (ccr_thread_state.stop == stop) ccr_thread_state.stop = NULL;
    Py_DECREF(stop);
}

/* The thread state's dict owns the exception, so that it is freed when the thread exits. */
static PyObject *create_stop_iteration(void) {
    PyObject *thread_dict = PyThreadState_GetDict();
    PyObject *stop = PyObject_CallOneArg(PyExc_StopIteration, Py_None);
    PyObject *capsule =
        stop && thread_dict ? PyCapsule_New(stop, NULL, destroy_stop_iteration) : NULL;
    if (!capsule) {
        Py_XDECREF(stop);
        return PyErr_NoMemory();
    }
    Py_INCREF(stop);
    int failed = PyDict_SetItemString(thread_dict, "ccrcore.stop", capsule);
    if (!failed) ccr_thread_state.stop = stop;
    Py_DECREF(capsule);
    if (failed) Py_CLEAR(stop);
    return stop;
}

static PyObject *create_stop_iteration_with_retry(void) {
    CCR_RETURN_WITH_RETRY(create_stop_iteration())
}

void ccr_return_from_iterator(PyObject *value) {
    PyObject *stop = ccr_thread_state.stop;
    /* If Python code has caught `stop`, its traceback would keep frames alive. */
    bool reusable = stop && ccr_is_uniquely_referenced(stop) && !ccr_has_traceback(stop);
    stop = reusable ? Py_NewRef(stop) : create_stop_iteration_with_retry();
    if (stop) {
        ccr_set_stop_value(stop, value);
        PyErr_SetRaisedException(stop);
    } else {
        Py_DECREF(value);
    }
}

int ccr_set_stepping_slots(PyTypeObject *type, sendfunc send, iternextfunc next) {
    PyAsyncMethods *methods = PyMem_RawCalloc(1, sizeof *methods); /* lives as long as the type */
    if (!methods) {
        PyErr_NoMemory();
        return -1;
    }
    methods->am_send = send;
    ccr_write_iterator_slots(type, methods, next);
    return 0;
}

typedef struct {
    visitproc visit;
    void *argument;
} visitor;

static int visit_item(ccr_word item, void *argument) {
    visitor *collector = argument;
    return collector->visit((PyObject *)(uintptr_t)item, collector->argument);
}

int ccr_port_traverse(ccr_port *port, visitproc visit, void *argument) {
    return ccr_queue_visit(&port->queue, visit_item, &(visitor){visit, argument});
}

PyObject *ccr_new_vector_function(PyTypeObject *type, const char *name, void *body,
                                  const char *doc) {
    PyMethodDef *definition = PyMem_RawMalloc(sizeof *definition); /* lives as long as the module */
    if (!definition) return PyErr_NoMemory();
    *definition = (PyMethodDef){name, (PyCFunction)body, METH_FASTCALL | METH_KEYWORDS, doc};
    if (!type) return PyCFunction_New(definition, NULL);
    PyObject *method = PyDescr_NewMethod(type, definition);
    if (method && PyDict_SetItemString(ccr_get_type_dict(type), name, method) < 0) Py_CLEAR(method);
    PyType_Modified(type);
    return method;
}

void ccr_warn_unused(const char *function_name) {
    if (PyErr_Occurred()) return; /* the pending error explains why the result was not used */
    if (PyErr_WarnFormat(PyExc_RuntimeWarning, 1,
                         "%s() was never awaited, yielded, waited for or activated",
                         function_name) < 0) {
        PyErr_WriteUnraisable(NULL);
    }
}
