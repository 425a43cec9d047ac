"""Post fifty items one by one, and handle them ten at a time."""

import ccrcore as ccr


def print_summary(numbers: list[int]) -> None:
    print(f"{numbers[0]} to {numbers[-1]}: sum {sum(numbers)}")


def main() -> None:
    # With a capacity, the loop below blocks whenever it is two batches ahead of the handler.
    numbers: ccr.Port[int] = ccr.Port(capacity=20)
    with ccr.Dispatcher() as dispatcher:
        dispatcher.activate(ccr.batch(numbers, 10, print_summary, persist=True))
        for number in range(1, 51):
            numbers.post(number)


if __name__ == "__main__":
    main()
