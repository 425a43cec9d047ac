"""Send several concurrent requests, and wait for every reply, the first failure or a timeout."""

import ccrcore as ccr

LATENCY = {"north": 0.01, "south": 0.02, "east": 0.03, "stalled": 3600.0}


async def send_request(server: str, replies: ccr.Port[str], failures: ccr.Port[Exception]) -> None:
    """Simulate a network request."""
    if server not in LATENCY:
        failures.post(ConnectionError(f"{server} is unreachable"))
        return
    await ccr.sleep(LATENCY[server])
    replies.post(server)


async def query_servers(servers: list[str], timeout: float) -> str:
    replies: ccr.Port[str] = ccr.Port()
    failures: ccr.Port[Exception] = ccr.Port()
    requests = [ccr.spawn(send_request, server, replies, failures) for server in servers]
    try:
        # Exactly one of the three handlers runs.
        _, outcome = await ccr.choice(
            ccr.batch(replies, len(servers), lambda names: f"replies: {', '.join(sorted(names))}"),
            ccr.receive(failures, lambda error: f"failed: {error}"),
            ccr.after(timeout, lambda: "timed out"),
        )
        return str(outcome)
    finally:
        for task in requests:
            task.cancel()


def main() -> None:
    print(ccr.run(query_servers, ["north", "south", "east"], 30))
    print(ccr.run(query_servers, ["north", "west", "east"], 30))
    print(ccr.run(query_servers, ["north", "stalled"], 0.1))


if __name__ == "__main__":
    main()
