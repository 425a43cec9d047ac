"""Fetch many pages concurrently, and wait for them in one of three modes. Requires httpx.

    python examples/fetch_pages.py {each,until-failure,all-or-nothing} URL...

each            a choice for each page, between its response and its failure
until-failure   an interleave that counts responses, and is torn down by the first failure
all-or-nothing  one choice between a failure, a timer and a batch of all the responses
"""

import argparse

import httpx

import ccrcore as ccr
from ccrcore import io

Fetches = list[ccr.Task[httpx.Response]]


async def fetch_page(client: httpx.AsyncClient, url: str) -> httpx.Response:
    return (await client.get(url)).raise_for_status()


def describe_response(response: httpx.Response) -> str:
    return f"{response.url}: {len(response.content)} bytes"


def describe_failure(error: BaseException) -> str:
    if isinstance(error, httpx.HTTPError):
        return f"{error.request.url}: {type(error).__name__}"
    return repr(error)


def merge_outcomes(fetches: Fetches) -> tuple[ccr.Port[httpx.Response], ccr.Port[BaseException]]:
    responses: ccr.Port[httpx.Response] = ccr.Port()
    failures: ccr.Port[BaseException] = ccr.Port()
    for fetch in fetches:
        io.outcome(fetch, responses, failures)
    return responses, failures


async def wait_for_each(fetches: Fetches, _: float) -> None:
    choices = [
        ccr.activate(io.outcome(fetch).choice(describe_response, describe_failure))
        for fetch in fetches
    ]
    for choice in choices:
        _, line = await choice
        print(line)


async def wait_until_failure(fetches: Fetches, _: float) -> None:
    responses, failures = merge_outcomes(fetches)
    count = 0

    def on_response(response: httpx.Response) -> None:
        nonlocal count
        count += 1  # An exclusive handler needs no lock.
        print(describe_response(response))
        if count == len(fetches):
            responses.close()  # Closing the port ends the interleave.

    def on_failure(error: BaseException) -> None:
        print("stopped by", describe_failure(error))

    await ccr.activate(
        ccr.interleave(
            exclusive=[ccr.receive(responses, on_response)],
            teardown=[ccr.receive(failures, on_failure)],
        )
    )


async def wait_for_all(fetches: Fetches, timeout: float) -> None:
    responses, failures = merge_outcomes(fetches)
    _, summary = await ccr.choice(
        ccr.receive(failures, lambda error: f"stopped by {describe_failure(error)}"),
        ccr.after(timeout, lambda: f"timed out after {timeout:g} seconds"),
        ccr.batch(
            responses, len(fetches), lambda pages: "\n".join(sorted(map(describe_response, pages)))
        ),
    )
    print(summary)


WAIT_MODES = {
    "each": wait_for_each,
    "until-failure": wait_until_failure,
    "all-or-nothing": wait_for_all,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Fetch pages concurrently.")
    parser.add_argument("mode", choices=WAIT_MODES)
    parser.add_argument("urls", nargs="+")
    parser.add_argument("--seconds", type=float, default=2, help="the timeout of all-or-nothing")
    arguments = parser.parse_args()

    client = httpx.AsyncClient(timeout=30)
    with ccr.Dispatcher():
        fetches = [io.submit(fetch_page(client, url)) for url in arguments.urls]
        ccr.run(WAIT_MODES[arguments.mode], fetches, arguments.seconds)
        for fetch in fetches:  # Otherwise the block's exit waits for unfinished fetches.
            fetch.cancel()
    io.submit(client.aclose()).result()


if __name__ == "__main__":
    main()
