#include "ccrcore.h"

int import_api(void) { return ccrcore_import(); }

void *open_port(PyObject *port) { return ccrcore_port_open(port); }

static void put_word(void *port, uint64_t word) { ccrcore_post(port, word, CCRCORE_FOREVER); }

static uint64_t get_word(void *port) {
    uint64_t word = 0;
    ccrcore_take(port, &word, CCRCORE_FOREVER);
    return word;
}

#include "stream.h"
