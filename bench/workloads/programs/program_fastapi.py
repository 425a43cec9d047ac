"""Requests to a synchronous FastAPI endpoint, one at a time, through ASGI with no server."""

from typing import Any

from bench.harness.meter import Meter
from bench.workloads.programs._programs import add_program, create_workload, sum_calls

workload = create_workload("FastAPI, a synchronous endpoint", target=1.3)


@add_program(workload, "fastapi")
async def run_program(size: int, meter: Meter) -> int:
    from fastapi import FastAPI

    app = FastAPI()

    @app.get("/items/{item}")
    def read_item(item: int) -> int:
        return item

    async def receive() -> dict[str, Any]:
        return {"type": "http.request", "body": b""}

    async def request_item(item: int) -> int:
        messages: list[Any] = []

        async def send(message: Any) -> None:
            messages.append(message)

        scope = {"type": "http", "method": "GET", "headers": [], "query_string": b""}
        await app({**scope, "path": f"/items/{item}"}, receive, send)
        return int(messages[-1]["body"])

    return await sum_calls(request_item, size, meter)
