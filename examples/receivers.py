"""A one-shot receiver takes one item. A persistent one takes them all, in order."""

import ccrcore as ccr


def main() -> None:
    words: ccr.Port[str] = ccr.Port()
    for word in ("one", "two", "three"):
        words.post(word)

    with ccr.Dispatcher() as dispatcher:
        one_shot = dispatcher.activate(ccr.receive(words, lambda word: print("one-shot:", word)))
        one_shot.wait()
        print("left in the port:", len(words))

        dispatcher.activate(
            ccr.receive(words, lambda word: print("persistent:", word), persist=True)
        )
        words.post("four")
    # The block's exit waits until no handler is running or ready to run.


if __name__ == "__main__":
    main()
