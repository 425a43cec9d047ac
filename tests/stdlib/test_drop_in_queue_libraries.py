"""Real libraries on the drop-in queues. Each runs in a process that calls `install()` first."""

import textwrap

from support import run_script

INSTALL_PRELUDE = """
import ccrcore.queue as drop_in
ccr.install()
"""


def run_installed(source, *args):
    return run_script(INSTALL_PRELUDE + textwrap.dedent(source), *args)


def test_queue_listener_delivers_every_record_in_order():
    source = """
        import logging, logging.handlers, threading

        for records in (drop_in.Queue(), drop_in.SimpleQueue()):
            sink = logging.handlers.BufferingHandler(10**6)
            listener = logging.handlers.QueueListener(records, sink)
            logger = logging.Logger("test")
            logger.addHandler(logging.handlers.QueueHandler(records))

            def log_records():
                for number in range(500):
                    logger.warning("%d", number)

            threads = [threading.Thread(target=log_records, name=name) for name in "abcd"]
            listener.start()
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            listener.stop()
            for name in "abcd":
                numbers = [int(record.msg) for record in sink.buffer if record.threadName == name]
                assert numbers == list(range(500))
            print(len(sink.buffer), getattr(records, "unfinished_tasks", 0))
    """
    assert run_installed(source) == ["2000 0", "2000 0"]


def test_urllib3_shares_two_connections_among_eight_threads():
    source = """
        import http.server, threading
        import urllib3

        clients, results = set(), []

        class Echo(http.server.BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                clients.add(self.client_address)
                self.send_response(200)
                self.send_header("Content-Length", str(len(self.path)))
                self.end_headers()
                self.wfile.write(self.path.encode())

            def log_message(self, *_):
                pass

        def fetch_paths(name):
            for number in range(10):
                path = f"/{name}/{number}"
                results.append(pool.request("GET", path).data.decode() == path)

        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            with urllib3.HTTPConnectionPool(*server.server_address, maxsize=2, block=True) as pool:
                assert isinstance(pool.pool, drop_in.LifoQueue)
                threads = [threading.Thread(target=fetch_paths, args=(name,)) for name in range(8)]
                for thread in threads:
                    thread.start()
                for thread in threads:
                    thread.join()
                open_responses = [pool.request("GET", "/", preload_content=False) for _ in range(2)]
                try:
                    pool.request("GET", "/", pool_timeout=0.01)
                except urllib3.exceptions.EmptyPoolError:
                    print("exhausted")
                for response in open_responses:
                    response.read()
            server.shutdown()
        print(sum(results), len(clients))
    """
    assert run_installed(source) == ["exhausted", "80 2"]


def test_watchdog_skips_repeats_and_reports_new_files(tmp_path):
    source = """
        import pathlib, sys
        from watchdog.events import FileSystemEventHandler
        from watchdog.observers import Observer
        from watchdog.utils.bricks import SkipRepeatsQueue

        events = SkipRepeatsQueue()
        for item in "aabba":
            events.put(item)
        print(*events.get_many(9))

        created = drop_in.SimpleQueue()

        class Handler(FileSystemEventHandler):
            def on_created(self, event):
                created.put(pathlib.Path(event.src_path).name)

        observer = Observer()
        assert isinstance(observer.event_queue, drop_in.Queue)
        observer.schedule(Handler(), sys.argv[1])
        observer.start()
        for name in "xyz":
            pathlib.Path(sys.argv[1], name).touch()
        print(*(created.get(timeout=20) for _ in range(3)))
        observer.stop()
        observer.join()
    """
    assert run_installed(source, tmp_path) == ["a b a", "x y z"]
