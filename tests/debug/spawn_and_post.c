/* A native task whose child posts 7. Both retry on CCRCORE_NO_MEMORY. */
#include <Python.h>

#include "ccrcore.h"

static ccrcore_port *port;

int open_port(PyObject *word_port) {
    if (ccrcore_import() < 0) return -1;
    port = ccrcore_port_open(word_port);
    return port ? 0 : -1;
}

static int child(void *unused) {
    int code;
    while ((code = ccrcore_post(port, 7, 0)) == CCRCORE_NO_MEMORY) {}
    ccrcore_release(port);
    return code;
}

int parent(void *unused) {
    int code;
    while ((code = ccrcore_spawn(child, NULL)) == CCRCORE_NO_MEMORY) {}
    return code;
}
