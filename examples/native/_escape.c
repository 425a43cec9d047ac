/* A plain C kernel, with no dependency on Python or ccrcore. */
#include <stddef.h>

enum { MAX_ITERATIONS = 200 };

/* Replaces each complex number with its Mandelbrot escape time, at most MAX_ITERATIONS. */
int count_iterations(void *data, size_t begin, size_t end) {
    double(*points)[2] = data;
    for (size_t i = begin; i < end; i++) {
        double x = 0, y = 0;
        int iteration = 0;
        for (; iteration < MAX_ITERATIONS && x * x + y * y <= 4; iteration++) {
            double next_x = x * x - y * y + points[i][0];
            y = 2 * x * y + points[i][1];
            x = next_x;
        }
        points[i][0] = iteration;
        points[i][1] = 0;
    }
    return 0;
}
