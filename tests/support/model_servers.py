"""A real Ollama and a real llama.cpp server on loopback, each with a 135M model."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from . import free_port, missing, need, wait_until

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
SMOL = Path(os.environ.get("COMPONENTS") or _CACHE / "hostcore-components") / "smol"


@contextmanager
def _serving(command, health, home, **variables):
    if not (SMOL / "q8.gguf").exists():
        missing("the SmolLM2 model")
    log = home / "server.log"
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), **variables}
    with log.open("wb") as output:
        streams = {"stdout": output, "stderr": output}
        server = subprocess.Popen(command, env=environment, start_new_session=True, **streams)

    def is_up():
        assert server.poll() is None, log.read_text()
        try:
            return build_opener(ProxyHandler({})).open(health, timeout=5).close() is None
        except OSError:
            return False

    try:
        wait_until(is_up, 120)
        yield
    finally:
        with suppress(ProcessLookupError):  # Ollama runs each loaded model in a child.
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _link_blob(source, target):
    (os.symlink if Path(source).parent.name == "blobs" else shutil.copy)(source, target)


@contextmanager
def ollama(home):
    """Gives the `host:port` of an Ollama that has the model `smol:latest`."""
    host = f"127.0.0.1:{free_port()}"
    # Its own folder, since a test may add models.
    models = shutil.copytree(SMOL / "ollama", home / "models", copy_function=_link_blob)
    variables = {"OLLAMA_HOST": host, "OLLAMA_MODELS": str(models), "OLLAMA_NO_CLOUD": "1"}
    with _serving([need("ollama"), "serve"], f"http://{host}/api/tags", home, **variables):
        yield host


@contextmanager
def llama_cpp(home, key, *arguments):
    """Gives the origin of a llama.cpp server that has the model `smol` and wants `key`."""
    port = free_port()
    command = [need("llama-server"), "-m", SMOL / "q8.gguf", "--alias", "smol", "--offline"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--api-key", key, "-c", "2048"]
    with _serving([*command, "--no-warmup", *arguments], f"http://127.0.0.1:{port}/health", home):
        yield f"http://127.0.0.1:{port}"
