"""Callers ask for one price each, and one query answers a batch of them."""

import ccrcore as ccr

PRICES = {"apple": 3, "pear": 4, "plum": 2}


def look_up_prices(names: list[str]) -> list[int | KeyError]:
    print(f"one query for {len(names)} names")
    # Each caller receives its own element. An exception fails only that caller's request.
    return [PRICES.get(name, KeyError(name)) for name in names]


def main() -> None:
    lookups: ccr.Port[str] = ccr.Port()
    with ccr.Dispatcher():
        replies = {name: lookups.ask(name) for name in ["apple", "quince", "plum"]}
        ccr.activate(ccr.batch(lookups, 32, look_up_prices, within=0.01, persist=True))
        for name, reply in replies.items():
            try:
                print(f"{name}: {reply.result()}")
            except KeyError:
                print(f"{name}: not sold")


if __name__ == "__main__":
    main()
