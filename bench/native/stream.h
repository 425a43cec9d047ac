/* Producer threads put the numbers below `count`, and the caller sums them. The including file
 * defines `put_word` and `get_word`. */
#include <pthread.h>

typedef struct {
    void *queue;
    uint64_t first, step, end;
} producer;

static void *produce(void *argument) {
    producer self = *(producer *)argument;
    for (uint64_t word = self.first; word < self.end; word += self.step)
        put_word(self.queue, word);
    return NULL;
}

uint64_t stream_words(void *queue, int producer_count, uint64_t count) {
    producer producers[producer_count];
    pthread_t threads[producer_count];
    for (int i = 0; i < producer_count; i++) {
        producers[i] = (producer){queue, i, producer_count, count};
        pthread_create(&threads[i], NULL, produce, &producers[i]);
    }
    uint64_t total = 0;
    while (count-- > 0) total += get_word(queue);
    for (int i = 0; i < producer_count; i++) pthread_join(threads[i], NULL);
    return total;
}
