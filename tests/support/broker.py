"""A real RabbitMQ for the tests: on loopback, in a directory of its own, with its own epmd."""

import array
import base64
import contextlib
import http.client
import ipaddress
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import textwrap
import time
from pathlib import Path

HOST = "127.0.0.1"
USER, PASSWORD = "tester", "hush-7c1f"
BOOT_TIMEOUT = 50
# Kills the command's group at EOF on its pipe, which occurs even if this process is killed.
_KILL_ON_EOF = 'exec 3<&0; (read _ <&3; kill -9 0) & exec "$@" </dev/null'


def find_free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


class Broker:
    """Runs the `rabbitmq-server` in $RABBITMQ_BIN, or else on the PATH."""

    def __init__(self, directory):
        self._directory = directory
        self._virtual_host_numbers = itertools.count()
        self._server = self._epmd = None
        self._ports = find_free_ports(5)
        self.port, self.tls_port, self._http_port, distribution, self._epmd_port = self._ports
        path = os.pathsep.join(filter(None, map(os.environ.get, ["RABBITMQ_BIN", "PATH"])))
        if not shutil.which("rabbitmq-server", path=path):
            raise FileNotFoundError("there is no rabbitmq-server: run `make test-broker`")
        self.certificate = directory / "certificate.pem"
        self.environment = {
            "PATH": path,
            "HOME": str(directory),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(self._epmd_port),
            "RABBITMQ_NODENAME": "ccrcore@localhost",
            "RABBITMQ_DIST_PORT": str(distribution),
            "RABBITMQ_CONF_ENV_FILE": str(directory / "none"),
            "RABBITMQ_CONFIG_FILE": str(directory / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(directory / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(directory / "data"),
            "RABBITMQ_LOG_BASE": str(directory),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": (
                "+S 2:2 -start_epmd false -kernel inet_dist_use_interface {127,0,0,1} "
                "-rabbit channel_tick_interval 500"
            ),
        }
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -keyout key.pem -out"
        names = f"subjectAltName=IP:{HOST}"
        signing = self._spawn("openssl", *request.split(), self.certificate, "-addext", names)
        with signing:
            assert signing.wait() == 0, self._read_log()
        (directory / "plugins").write_text("[rabbitmq_management].\n")
        settings = {
            "listeners.tcp.1": f"{HOST}:{self.port}",
            "listeners.ssl.1": f"{HOST}:{self.tls_port}",
            "ssl_options.certfile": self.certificate,
            "ssl_options.keyfile": directory / "key.pem",
            "ssl_options.verify": "verify_none",
            "distribution.listener.interface": HOST,
            "management.tcp.ip": HOST,
            "management.tcp.port": self._http_port,
            "consumer_timeout": 1000,  # checked at each tick; ccrcore's queues must override it
            "default_user": USER,
            "default_pass": PASSWORD,
        }
        lines = [f"{key} = {value}\n" for key, value in settings.items()]
        (directory / "rabbitmq.conf").write_text("".join(lines))

    def start(self):
        """Does nothing if it is running."""
        if self._epmd is None:
            self._epmd = self._spawn("epmd", "-address", HOST, "-port", str(self._epmd_port))
            self._wait_for_ports(self._epmd, self._epmd_port)
        if self._server is None:
            self._server = self._spawn("rabbitmq-server")
            self._wait_for_ports(self._server, self.port, self.tls_port, self._http_port)

    def kill(self):
        server, self._server = self._server, None
        _kill_group(server)

    def run_ctl(self, *arguments):
        """Runs `rabbitmqctl` on this broker."""
        with self._spawn("rabbitmqctl", *arguments) as process:
            assert process.wait() == 0, self._read_log()

    def has_registered(self, url, queue):
        """A broker that is killed before it has saved a new queue's name restarts it empty."""
        [registry] = self._directory.glob("data/*/quorum/*/names.dets")
        return f"{url.rsplit('/', 1)[1]}_{queue}".encode() in registry.read_bytes()

    def list_listening_addresses(self):
        """Returns the listening addresses on the broker's ports, from /proc/net/tcp*."""
        addresses = set()
        for table in Path("/proc/net").glob("tcp*"):
            for line in table.read_text().splitlines()[1:]:
                _, local, _, state, *_ = line.split()
                host, port = local.split(":")
                if state == "0A" and int(port, 16) in self._ports:
                    words = array.array("I", [int(word, 16) for word in textwrap.wrap(host, 8)])
                    addresses.add((str(ipaddress.ip_address(words.tobytes())), int(port, 16)))
        return addresses

    def close(self):
        self.kill()
        _kill_group(self._epmd)

    @contextlib.contextmanager
    def create_virtual_host(self):
        """Yields the URL of a new, empty virtual host."""
        name = f"test{next(self._virtual_host_numbers)}"
        self.api("PUT", f"vhosts/{name}")
        try:
            yield f"amqp://{USER}:{PASSWORD}@{HOST}:{self.port}/{name}"
        finally:
            self.start()
            self.api("DELETE", f"vhosts/{name}")

    def api(self, method, path, body=None):
        login = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
        with contextlib.closing(http.client.HTTPConnection(HOST, self._http_port)) as connection:
            connection.request(method, f"/api/{path}", body and json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read()
        assert response.status < 300, text
        return json.loads(text or "null")

    def _spawn(self, *command):
        with open(self._directory / "output", "ab") as output:
            return subprocess.Popen(
                ["sh", "-c", _KILL_ON_EOF, "sh", *command],
                cwd=self._directory,
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                process_group=0,
            )

    def _wait_for_ports(self, process, *ports):
        deadline = time.monotonic() + BOOT_TIMEOUT
        while not all(map(_is_listening, ports)):
            assert process.poll() is None and time.monotonic() < deadline, self._read_log()
            time.sleep(0.05)

    def _read_log(self):
        return Path(self._directory, "output").read_text(errors="replace")[-4000:]


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _kill_group(process):
    """Kills the process group, since the server is the child of a script."""
    if process:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
