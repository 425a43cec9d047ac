"""Clients read and write a dictionary that one actor owns, and wait for each reply."""

from bench.workloads.savina._actors import ActorSystem, add_actor_implementations, create_workload

CLIENT_COUNT = 20
WRITE_INTERVAL = 10


def compute_expected(size: int) -> int:
    """Each client has its own key, so every reply is the last value that the client wrote."""
    request_counts = (len(range(client, size, CLIENT_COUNT)) for client in range(CLIENT_COUNT))
    return sum(index - index % WRITE_INTERVAL for count in request_counts for index in range(count))


workload = create_workload("Concurrent dictionary, per request", 30_000, compute_expected)


@add_actor_implementations(workload)
async def run_actors(system: ActorSystem, size: int) -> int:
    entries: dict[int, int] = {}

    def handle(request: tuple[int, int | None]) -> int:
        key, value = request
        if value is not None:
            entries[key] = value
        return entries[key]

    async def run_client(key: int) -> int:
        total = 0
        for index in range(len(range(key, size, CLIENT_COUNT))):
            total += await dictionary((key, None if index % WRITE_INTERVAL else index))
        return total

    dictionary = system.create_server(handle)
    clients = [system.spawn(run_client, key) for key in range(CLIENT_COUNT)]
    return sum([await task for task in clients])
