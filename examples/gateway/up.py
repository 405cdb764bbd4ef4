"""Runs the whole deployment on loopback until Ctrl-C: `python up.py [FIRST_PORT]`."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from glob import glob
from http.client import HTTPConnection
from pathlib import Path
from string import Template
from typing import Any

HERE = Path(__file__).resolve().parent
HOST = "127.0.0.1"
REPLICAS = ("replica_1", "replica_2")
SERVICES = ("gateway", *REPLICAS, "provider", "tracker", "prometheus", "redis", "postgres")
SECRETS = ("METRICS_TOKEN", "POSTGRES_PASSWORD", "REDIS_PASSWORD", "TRACKER_KEY")
# Debian keeps nginx and PostgreSQL off a user's PATH.
PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *glob("/usr/lib/postgresql/*/bin")])
STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def program(name: str) -> str:
    return shutil.which(name, path=PATH) or sys.exit(f"Install {name} first: see README.md.")


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def is_ready(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection(HOST, port)) as replica:
        replica.request("GET", "/readyz")
        return replica.getresponse().status == 200
    return False


class Deployment:
    """The services, on consecutive ports, with all their state in one folder."""

    def __init__(self, folder: Path, first_port: int) -> None:
        self.folder = folder
        self.ports = {name: first_port + n for n, name in enumerate(SERVICES)}
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        # What the configuration files call ${NAME}.
        self.variables = {name.upper(): f"{HOST}:{port}" for name, port in self.ports.items()}
        self.variables |= {name: secrets.token_hex(16) for name in SECRETS}

    def start(self, name: str, *command: Any, **options: Any) -> None:
        # Nothing of your own account: hostcore would find its API keys.
        kept = {k: v for k, v in os.environ.items() if k.startswith(("OTEL_", "NODE_PATH"))}
        kept |= options.pop("env", {})
        self.running[name] = subprocess.Popen(
            list(map(str, command)),
            env={**kept, "PATH": PATH, "HOME": str(self.folder), **self.variables},
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # So Ctrl-C reaches only `stop`, which goes in order.
            **{"cwd": self.folder, **options},
        )

    def wait_for(self, *names: str) -> None:
        for name in names:
            while not (is_ready if name in REPLICAS else listens)(self.ports[name]):
                if self.running[name].poll() is not None:
                    sys.exit(f"The {name} did not start. Its error is above.")
                time.sleep(0.05)

    def filled_in(self, name: str, text: str | None = None) -> Path:
        file = self.folder / name
        file.touch(0o600)
        file.write_text(Template(text or (HERE / name).read_text()).safe_substitute(self.variables))
        return file

    def start_postgres(self) -> None:
        (folder := self.folder / "postgres").mkdir()
        password = self.filled_in("postgres/password", "${POSTGRES_PASSWORD}")
        account: dict[str, Any] = {"cwd": folder}
        if os.geteuid() == 0:  # It refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            account |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            self.folder.chmod(0o711)
            for path in (folder, password):
                shutil.chown(path, nobody.pw_uid)
        flags = "-Ddata -Uforge -EUTF8 -Ascram-sha-256 --pwfile=password --no-sync --no-locale"
        initdb = [program("initdb"), *flags.split()]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **account)
        flags = f"-Ddata -h{HOST} -p{self.ports['postgres']} -clog_min_messages=fatal"
        self.start("postgres", program("postgres"), *flags.split(), "-k", "", **account)

    def start_replica(self, name: str) -> None:
        (home := self.folder / name).mkdir(0o700, exist_ok=True)
        (project := home / "project").mkdir(exist_ok=True)
        shutil.copy(HERE / "settings.yaml", home)
        serve = f"-m hostcore serve --http --stateless --port {self.ports[name]}"
        env = {"HOSTCORE_HOME": str(home), "HOSTCORE_POLICY": str(HERE / "policy.yaml")}
        self.start(name, sys.executable, *serve.split(), cwd=project, env=env)
        self.wait_for(name)
        print(f"{name} is up. `kill {self.running[name].pid}` restarts it.", flush=True)

    def run(self) -> None:
        ports, at = self.ports, self.variables
        if taken := [port for port in ports.values() if listens(port)]:
            sys.exit(f"Port {taken[0]} is in use. Give another first port, as in `up.py 9080`.")
        scraping = f"--config.file={self.filled_in('prometheus.yml')}", "--log.level=error"
        web = f"--web.listen-address={at['PROMETHEUS']}"
        self.start("prometheus", program("prometheus"), *scraping, web, "--storage.tsdb.path=tsdb")
        self.start("provider", program("node"), HERE / "provider.cjs", ports["provider"])
        self.start("tracker", sys.executable, HERE / "tracker.py", ports["tracker"])
        redis = f'bind {HOST}\nport {ports["redis"]}\nrequirepass $REDIS_PASSWORD\nsave ""'
        conf = self.filled_in("redis.conf", redis)
        self.start("redis", program("redis-server"), conf, stdout=subprocess.DEVNULL)
        self.start_postgres()
        self.wait_for(*self.running)
        for name in REPLICAS:
            self.start_replica(name)
        self.start(
            "gateway", program("nginx"), "-p.", "-estderr", "-c", self.filled_in("nginx.conf")
        )
        self.wait_for("gateway")
        print(f"Prometheus is at http://{at['PROMETHEUS']}.")
        print(f"Add http://{at['GATEWAY']}/mcp to your app. Ctrl-C stops.", flush=True)
        while True:  # What systemd or Kubernetes would do.
            time.sleep(0.1)
            for name in [name for name, each in self.running.items() if each.poll() is not None]:
                if name not in REPLICAS:
                    sys.exit(f"The {name} has ended.")
                self.start_replica(name)

    def stop(self) -> None:
        for number in STOPPING:
            signal.signal(number, signal.SIG_IGN)
        for name, process in reversed(self.running.items()):
            # At SIGTERM a replica would drain, and PostgreSQL would wait for its clients.
            is_patient = name in (*REPLICAS, "postgres")
            process.send_signal(signal.SIGINT if is_patient else signal.SIGTERM)
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    for number in STOPPING:
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="gateway-") as folder, suppress(KeyboardInterrupt):
        deployment = Deployment(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 8080)
        try:
            deployment.run()
        finally:
            deployment.stop()
