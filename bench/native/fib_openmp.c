static long fib(long number) {
    if (number < 2) return number;
    long left;
#pragma omp task shared(left)
    left = fib(number - 1);
    long right = fib(number - 2);
#pragma omp taskwait
    return left + right;
}

long compute_fib(int number) {
    long result;
#pragma omp parallel
#pragma omp single
    result = fib(number);
    return result;
}
