"""A parent's body has returned, but its task ends only after its attached child."""

import ccrcore as ccr


async def run_child(started: ccr.Port[None], release: ccr.Port[None]) -> None:
    started.post(None)
    await release
    print("the child ends")


def run_parent(started: ccr.Port[None], release: ccr.Port[None]) -> str:
    ccr.spawn(run_child, started, release, attached=True)
    print("the parent's body returns")
    return "the parent's result"


def main() -> None:
    started: ccr.Port[None] = ccr.Port()
    release: ccr.Port[None] = ccr.Port()

    # On one thread, the child cannot start until the parent's body has returned.
    with ccr.Dispatcher(threads=1):
        task = ccr.Task(run_parent, started, release)
        print("status:", task.status.name)
        task.start()
        started.take()
        print("status:", task.status.name)
        release.post(None)
        print(task.result())
        print("status:", task.status.name)


if __name__ == "__main__":
    main()
