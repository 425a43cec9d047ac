/* A thread that simulates a sensor. It has no Python thread state, and never takes the GIL. */
#include "ccrcore.h"

#include <pthread.h>
#include <unistd.h>

enum { READING_COUNT = 300 };

/* A word has the reading's number in its high 32 bits, and its value in the low 32 bits. */
static void *post_readings(void *port) {
    for (uint64_t number = 0; number < READING_COUNT; number++) {
        uint64_t value = number % 100 == 99 ? 950 : 200 + number % 7;
        if (ccrcore_post(port, number << 32 | value, CCRCORE_FOREVER) != CCRCORE_OK) break;
        usleep(100);
    }
    ccrcore_close(port);
    ccrcore_release(port);
    return NULL;
}

static PyObject *start(PyObject *module, PyObject *word_port) {
    ccrcore_port *port = ccrcore_port_open(word_port);
    if (!port) return NULL;
    pthread_t thread;
    if ((errno = pthread_create(&thread, NULL, post_readings, port))) {
        PyErr_SetFromErrno(PyExc_OSError);
        ccrcore_release(port);
        return NULL;
    }
    pthread_detach(thread);
    Py_RETURN_NONE;
}

static int exec_module(PyObject *module) { return ccrcore_import(); }

static PyMethodDef methods[] = {{"start", start, METH_O, "Feeds a WordPort, then closes it."}, {0}};

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, exec_module},
#ifdef Py_mod_gil
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_sensor", .m_methods = methods,
                             .m_slots = slots};

PyMODINIT_FUNC PyInit__sensor(void) { return PyModuleDef_Init(&module); }
