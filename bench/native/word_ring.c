/* A ring buffer. `mutex` guards `head`, `tail` and `words`. */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t not_full, not_empty;
    uint64_t head, tail, mask, words[];
} ring;

/* `capacity` must be a power of two. */
void *create_ring(int capacity) {
    ring *self = calloc(1, sizeof *self + capacity * sizeof self->words[0]);
    pthread_mutex_init(&self->mutex, NULL);
    pthread_cond_init(&self->not_full, NULL);
    pthread_cond_init(&self->not_empty, NULL);
    self->mask = capacity - 1;
    return self;
}

static void put_word(ring *self, uint64_t word) {
    pthread_mutex_lock(&self->mutex);
    while (self->tail - self->head > self->mask)
        pthread_cond_wait(&self->not_full, &self->mutex);
    self->words[self->tail++ & self->mask] = word;
    pthread_mutex_unlock(&self->mutex);
    pthread_cond_signal(&self->not_empty);
}

static uint64_t get_word(ring *self) {
    pthread_mutex_lock(&self->mutex);
    while (self->tail == self->head) pthread_cond_wait(&self->not_empty, &self->mutex);
    uint64_t word = self->words[self->head++ & self->mask];
    pthread_mutex_unlock(&self->mutex);
    pthread_cond_signal(&self->not_full);
    return word;
}

#include "stream.h"
