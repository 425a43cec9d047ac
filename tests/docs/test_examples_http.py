"""The examples that use httpx, against a real server on loopback."""

import contextlib
import signal
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import (
    EXAMPLES,
    LONG_TIMEOUT,
    TEST_TIMEOUT,
    build_child_environment,
    build_python_command,
)
from test_examples import run_example


class MockSite(ThreadingHTTPServer):
    """Serves `pages`. A request first calls `request_hooks[path]`, if set, which may block."""

    request_queue_size = 64
    daemon_threads = False  # so that server_close joins the request threads

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.pages = {"/a": "a", "/b": "bb", "/c": "ccc", "/slow": "slow"}
        self.slow_request_started, self.slow_request_released = threading.Event(), threading.Event()
        self.request_hooks = {"/slow": self.block_slow_request}
        self.lock = threading.Lock()  # guards requested_paths and the two counts
        self.requested_paths, self.active_count, self.max_active_count = [], 0, 0

    def get_url(self, path):
        return f"http://127.0.0.1:{self.server_port}{path}"

    def get_urls(self, *paths):
        return [self.get_url(path) for path in paths]

    def block_slow_request(self):
        self.slow_request_started.set()
        self.slow_request_released.wait()

    def block_until_all_requested(self, *paths):
        barrier = threading.Barrier(len(paths), timeout=TEST_TIMEOUT)
        self.request_hooks.update(dict.fromkeys(paths, barrier.wait))


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        with site.lock:
            site.requested_paths.append(self.path)
            site.active_count += 1
            site.max_active_count = max(site.max_active_count, site.active_count)
        if self.path in site.request_hooks:
            site.request_hooks[self.path]()
        with site.lock:
            site.active_count -= 1
        body = site.pages.get(self.path, "").encode()
        with contextlib.suppress(ConnectionError):  # The client may have disconnected.
            self.send_response(200 if self.path in site.pages else 404)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve_site():
    with MockSite() as site:
        thread = threading.Thread(target=site.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield site
        finally:
            site.slow_request_released.set()
            site.shutdown()
            thread.join()


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with serve_site() as site:
        yield site


def format_links(*targets):
    return "".join(f'<a href="{target}">link</a>' for target in targets)


def format_sizes(site):
    return [f"{url}: {size} bytes" for size, url in enumerate(site.get_urls("/a", "/b", "/c"), 1)]


def test_one_thread_runs_three_concurrent_downloads_and_saves_each(site, tmp_path):
    site.block_until_all_requested("/a", "/b", "/c")
    lines = run_example("fetch_to_file", tmp_path, *site.get_urls("/a", "/b", "/c"))
    assert sorted(lines) == [
        f"{line} in {number}.html" for number, line in enumerate(format_sizes(site))
    ]
    assert [path.read_text() for path in sorted(tmp_path.iterdir())] == ["a", "bb", "ccc"]


def test_a_failed_fetch_or_write_is_raised_in_the_generator(site, tmp_path):
    lines = run_example("fetch_to_file", tmp_path / "missing", *site.get_urls("/a", "/gone"))
    assert sorted(lines) == [
        f"{site.get_url('/a')}: FileNotFoundError",
        f"{site.get_url('/gone')}: HTTPStatusError",
    ]


@pytest.mark.parametrize("strategy", ["each", "until-failure", "all-or-nothing"])
def test_each_strategy_fetches_all_pages_concurrently(site, strategy):
    site.block_until_all_requested("/a", "/b", "/c")
    lines = run_example(
        "fetch_pages", strategy, *site.get_urls("/a", "/b", "/c"), f"--seconds={LONG_TIMEOUT}"
    )
    assert sorted(lines) == format_sizes(site)


def test_a_choice_for_each_page_continues_after_failures(site):
    with socket.socket() as unlistening_socket:  # Bound, but not listening: refuses connections.
        unlistening_socket.bind(("127.0.0.1", 0))
        refused_url = f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}/"
        lines = run_example(
            "fetch_pages", "each", site.get_url("/gone"), refused_url, site.get_url("/a")
        )
    assert lines == [
        f"{site.get_url('/gone')}: HTTPStatusError",
        f"{refused_url}: ConnectError",
        f"{site.get_url('/a')}: 1 bytes",
    ]


@pytest.mark.parametrize("strategy", ["until-failure", "all-or-nothing"])
def test_the_first_failure_ends_the_wait_for_a_stalled_page(site, strategy):
    site.request_hooks["/gone"] = lambda: site.slow_request_started.wait(TEST_TIMEOUT)
    lines = run_example(
        "fetch_pages", strategy, *site.get_urls("/slow", "/gone"), f"--seconds={LONG_TIMEOUT}"
    )
    assert lines == [f"stopped by {site.get_url('/gone')}: HTTPStatusError"]


def test_the_timer_ends_the_wait_for_a_stalled_page(site):
    lines = run_example("fetch_pages", "all-or-nothing", *site.get_urls("/a", "/slow"))
    assert lines == ["timed out after 2 seconds"]


def test_the_crawler_visits_each_page_of_its_site_once_with_concurrency_three(site):
    paths = [f"/{number}" for number in range(20)]
    site.pages = {
        path: format_links("/", f"{path}#top", *paths[:5], f"{path}/leaf") for path in paths
    }
    site.block_until_all_requested(*paths[:3])
    with serve_site() as other_site:
        site.pages["/"] = format_links(*paths, other_site.get_url("/a"))
        *lines, summary = run_example("crawler", site.get_url("/"), "--concurrency=3")
    assert other_site.requested_paths == []
    expected = ["200 /", *(f"200 {path}" for path in paths), *(f"404 {p}/leaf" for p in paths)]
    assert sorted(lines) == sorted(expected)
    assert summary == "41 found, 0 not visited"
    assert len(site.requested_paths) == 41
    assert site.max_active_count == 3


@contextlib.contextmanager
def start_interrupted_crawler(site):
    """Yields a crawler process that received one SIGINT while fetching /slow."""
    site.pages["/slow"] = format_links("/a", "/b")
    with subprocess.Popen(
        build_python_command(EXAMPLES / "crawler.py", site.get_url("/slow")),
        env=build_child_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as crawler:
        try:
            assert site.slow_request_started.wait(TEST_TIMEOUT)
            crawler.send_signal(signal.SIGINT)
            assert crawler.stdout.readline() == "stopping\n"
            yield crawler
        finally:
            crawler.kill()


def test_ctrl_c_lets_the_crawler_finish_its_page_and_start_no_other(site):
    with start_interrupted_crawler(site) as crawler:
        site.slow_request_released.set()
        assert crawler.stdout.read().splitlines() == ["200 /slow", "3 found, 2 not visited"]
        assert crawler.wait(TEST_TIMEOUT) == 0
    assert site.requested_paths == ["/slow"]


def test_a_second_ctrl_c_cancels_the_page_in_progress(site):
    with start_interrupted_crawler(site) as crawler:
        crawler.send_signal(signal.SIGINT)
        assert crawler.wait(TEST_TIMEOUT) == -signal.SIGINT
        assert "200 /slow" not in crawler.stdout.read()
