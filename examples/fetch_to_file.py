"""One generator fetches a page and then writes it to a file, without blocking a thread.

    python examples/fetch_to_file.py OUTPUT_DIRECTORY URL...

The dispatcher has one thread, yet all the downloads run concurrently. Requires httpx.
"""

import argparse
from collections.abc import Generator
from pathlib import Path
from typing import Any

import httpx

import ccrcore as ccr
from ccrcore import io


def download_page(client: httpx.AsyncClient, url: str, path: Path) -> Generator[Any, Any]:
    try:
        response = yield io.submit(client.get(url))
        size = yield io.write_bytes(path, response.raise_for_status().content)
    except (httpx.HTTPError, OSError) as error:  # A failure is raised at the yield.
        print(f"{url}: {type(error).__name__}")
    else:
        print(f"{url}: {size} bytes in {path.name}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Save pages as 0.html, 1.html and so on.")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("urls", nargs="+")
    arguments = parser.parse_args()

    client = httpx.AsyncClient(timeout=30)
    with ccr.Dispatcher(threads=1) as dispatcher:
        for index, url in enumerate(arguments.urls):
            dispatcher.spawn(
                download_page, client, url, arguments.output_directory / f"{index}.html"
            )
    io.submit(client.aclose()).result()


if __name__ == "__main__":
    main()
