"""Crawl one site with bounded concurrency. Requires httpx.

    python examples/crawler.py URL [--concurrency N]

The handlers run on a LoopDispatcher, so they call httpx directly and share `seen` with no lock.
One persistent receiver takes URLs from the frontier and posts new ones to it, so the crawl is
complete exactly when that receiver is idle. Ctrl-C lets the requests in progress finish, and a
second Ctrl-C cancels them. Links to other sites and redirects are not followed.
"""

import argparse
import asyncio
import contextlib
import signal
from html.parser import HTMLParser

import httpx

import ccrcore as ccr


class LinkParser(HTMLParser):
    def __init__(self, page: httpx.Response) -> None:
        super().__init__()
        self.base_url = page.url
        self.links: list[httpx.URL] = []
        self.feed(page.text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (target := dict(attrs).get("href")):
            with contextlib.suppress(httpx.InvalidURL, ValueError):
                self.links.append(self.base_url.join(target))


class Crawler:
    def __init__(self, client: httpx.AsyncClient, start_url: httpx.URL) -> None:
        self.client = client
        self.origin = (start_url.scheme, start_url.netloc)
        self.frontier: ccr.Port[httpx.URL] = ccr.Port()
        self.seen: set[bytes] = set()
        self.enqueue_url(start_url)

    def enqueue_url(self, url: httpx.URL) -> None:
        if (url.scheme, url.netloc) == self.origin and url.raw_path not in self.seen:
            self.seen.add(url.raw_path)
            self.frontier.post(url)

    async def visit_page(self, url: httpx.URL) -> None:
        try:
            page = await self.client.get(url)
        except httpx.HTTPError as error:
            print(f"{type(error).__name__} {url.path}", flush=True)
            return
        print(f"{page.status_code} {url.path}", flush=True)
        if page.is_success and "html" in page.headers.get("content-type", ""):
            for link in LinkParser(page).links:
                self.enqueue_url(link)


async def crawl_site(url: httpx.URL, concurrency: int) -> None:
    interrupted: ccr.Port[None] = ccr.Port()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGINT, interrupted.post, None)
    async with httpx.AsyncClient(timeout=30) as client, ccr.LoopDispatcher():
        crawler = Crawler(client, url)
        visits = ccr.activate(
            ccr.receive(crawler.frontier, crawler.visit_page, persist=True, concurrency=concurrency)
        )
        branch, _ = await ccr.choice(visits.idle(), interrupted)
        visits.stop()
        if branch == 1:
            loop.remove_signal_handler(signal.SIGINT)
            print("stopping", flush=True)
        await visits
    print(f"{len(crawler.seen)} found, {len(crawler.frontier)} not visited")


def main() -> None:
    parser = argparse.ArgumentParser(description="List the pages of one site.")
    parser.add_argument("url", type=httpx.URL)
    parser.add_argument("--concurrency", type=int, default=4)
    arguments = parser.parse_args()
    asyncio.run(crawl_site(arguments.url, arguments.concurrency))


if __name__ == "__main__":
    main()
