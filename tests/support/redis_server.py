"""A real Redis on loopback."""

import socket
import subprocess
from contextlib import suppress

import pytest

from support import free_port, need, wait_until

PASSWORD = "r3d1s-Pa55w0rd-xyz"


class RedisServer:
    def __init__(self, folder):
        self.port = free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self._command = [need("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port)]
        self._command += ["--save", "", "--dir", str(folder), "--requirepass", PASSWORD]
        self.socket_url = f"unix://:{PASSWORD}@{folder}/s"
        self._command += ["--unixsocket", f"{folder}/s"]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        wait_until(self._listens)

    def _listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def redis_server(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("r"))  # A socket's path must be short.
    yield server
    server.stop()
