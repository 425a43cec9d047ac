"""Read a file, and choose between its bytes and its failure: with two ports, then a port set.

python examples/read_file.py PATH
"""

import argparse

import ccrcore as ccr
from ccrcore import io


def on_bytes(data: bytes) -> str:
    return f"read {len(data)} bytes"


def on_failure(error: BaseException) -> str:
    return f"failed with {type(error).__name__}"


async def read_with_two_ports(path: str) -> str:
    contents, failures = io.outcome(io.read_bytes(path))
    _, summary = await ccr.choice(
        ccr.receive(contents, on_bytes), ccr.receive(failures, on_failure)
    )
    return str(summary)


async def read_with_port_set(path: str) -> str:
    ports = ccr.PortSet(bytes, BaseException)
    io.outcome(io.read_bytes(path), ports[bytes], ports[BaseException])
    _, summary = await ports.choice(on_bytes, on_failure)
    return str(summary)


def main() -> None:
    parser = argparse.ArgumentParser(description="Read a file in two ways.")
    parser.add_argument("path")
    path = parser.parse_args().path
    print("two ports:", ccr.run(read_with_two_ports, path))
    print("port set:", ccr.run(read_with_port_set, path))


if __name__ == "__main__":
    main()
