"""Databases and definitions for the forge's tests."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import sqlalchemy

from hostcore import hookimpl, tool
from support import free_port, missing, wait_until

PASSWORD = "hunter2-for-tests"


def _programs():
    on_path = shutil.which("initdb")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].resolve().parent if found else missing("PostgreSQL")


class PostgreSQL:
    """A real server in a temporary folder, on a free loopback port."""

    def __init__(self):
        self.programs = _programs()
        # Not under pytest's folder, which only its owner may enter.
        self.folder = Path(tempfile.mkdtemp(prefix="hostcore-postgresql-"))
        self.port = free_port()
        self.url = f"postgresql://forge:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self.options = {"cwd": self.folder, "env": {"LC_ALL": "C"}}
        (self.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            import pwd

            nobody = pwd.getpwnam("nobody")
            for path in (self.folder, self.folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
            self.options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        flags = ["-Ddata", "-Uforge", "-EUTF8", "-Apassword", "--pwfile=password", "--no-sync"]
        subprocess.run(
            [self.programs / "initdb", *flags], check=True, capture_output=True, **self.options
        )
        self.process = None
        self.start()

    def start(self):
        if self.process:
            return
        flags = ["-Ddata", "-h127.0.0.1", f"-p{self.port}", "-k", "", "-F"]
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                [self.programs / "postgres", *flags], stdout=log, stderr=log, **self.options
            )
        wait_until(self._answers)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        probe = [self.programs / "pg_isready", "-q", "-h127.0.0.1", f"-p{self.port}", "-Uforge"]
        return subprocess.run(probe).returncode == 0

    def stop(self):
        """Without a clean shutdown, so that the next start has to recover."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()
            self.process = None

    @contextmanager
    def frozen(self):
        server = psutil.Process(self.process.pid)
        server.suspend()
        processes = [*server.children(), server]
        try:
            for process in processes:
                process.suspend()
            yield
        finally:
            for process in processes:
                process.resume()

    def delete(self):
        self.stop()
        shutil.rmtree(self.folder)


class Relay:
    """A loopback relay to a port, whose open connections can be made to swallow all they get."""

    def __init__(self, port):
        self.target, self.sockets, self.muted = port, [], set()
        self.mute_at = None
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", self.target))
                self.sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                is_passed = source not in self.muted
                if self.mute_at and self.mute_at in data:  # This arrives, and its answer does not.
                    self.mute_at = None
                    self.mute()
                if is_passed:
                    sink.sendall(data)

    def mute(self):
        self.muted.update(self.sockets)

    def close(self):
        for each in (self.listener, *self.sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()


class Database:
    """An empty database, and an administrator's own access to it."""

    def __init__(self, url):
        self.url = url
        self.is_sqlite = url.startswith("sqlite")
        self.engine = sqlalchemy.create_engine(
            url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sqlalchemy.NullPool
        )

    def settings(self, **forge):
        return {"forge": {"database_url": self.url, "database_timeout": 30, **forge}}

    def sql(self, statement, **values):
        with self.engine.begin() as connection:
            result = connection.execute(sqlalchemy.text(statement), values)
            return [tuple(row) for row in result] if result.returns_rows else None

    @contextmanager
    def failing(self, action="UPDATE", table="tools"):
        """The database itself refuses such writes, after the rest of their transaction."""
        table = f"hostcore_forge_{table}"
        trigger = f"CREATE TRIGGER fault_{table} BEFORE {action} ON {table} FOR EACH ROW"
        if self.is_sqlite:
            self.sql(f"{trigger} BEGIN SELECT RAISE(ABORT, 'disk on fire'); END")
        else:
            body = "$$BEGIN RAISE EXCEPTION 'disk on fire'; END$$ LANGUAGE plpgsql"
            self.sql(f"CREATE OR REPLACE FUNCTION fault() RETURNS trigger AS {body}")
            self.sql(f"{trigger} EXECUTE FUNCTION fault()")
        try:
            yield
        finally:
            self.sql(f"DROP TRIGGER fault_{table}" + ("" if self.is_sqlite else f" ON {table}"))


@tool(safe=True)
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool(safe=True)
async def divide(a: float, b: float) -> float:
    """Divide two numbers."""
    return a / b


class Arithmetic:
    @hookimpl
    def hostcore_tools(self):
        return [add, divide]


def composed(name, steps, given, output, **fields):
    return {
        "name": name,
        "description": "A tool under test.",
        "input_schema": {"type": "object"},
        "steps": steps,
        "tests": [{"input": given, "output": output}],
        **fields,
    }


def coded(name, code, given, output, **fields):
    definition = composed(name, None, given, output, code=code, **fields)
    del definition["steps"]
    return definition


def doubler(name="double", **fields):
    steps = [{"tool": "add", "input": {"a": "$input.n", "b": "$input.n"}}]
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    return composed(name, steps, {"n": 2}, 4, **{"input_schema": schema, **fields})


def inverter(name="invert"):
    return composed(name, [{"tool": "divide", "input": {"a": 1, "b": "$input.n"}}], {"n": 2}, 0.5)
