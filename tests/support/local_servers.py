"""Runs llama.cpp and Ollama on loopback. As a program, it converts the model for .ci/servers."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SERVERS = Path(__file__).parents[2] / ".venv/servers"
MODEL = "small"
_OLLAMA = SERVERS / "ollama/bin/ollama"


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _is_up(port, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as asking:
        try:
            asking.request("GET", path)
            return asking.getresponse().status == 200
        except OSError:
            return False


@contextlib.contextmanager
def _serving(command, env, port, health):
    """Gives the base URL."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        server = subprocess.Popen(command, env={"HOME": home, **env}, process_group=0, **streams)
        try:
            while not _is_up(port, health):
                if server.poll() is not None:
                    log.seek(0)
                    raise RuntimeError(log.read().decode(errors="replace"))
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


def ollama(**env):
    port = _free_port()
    env |= {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_MODELS": str(SERVERS / "models")}
    return _serving([_OLLAMA, "serve"], env | {"OLLAMA_NO_CLOUD": "1"}, port, "/")


def _weights():
    """The file into which Ollama converted the model, which llama.cpp reads too."""
    (manifest,) = SERVERS.glob(f"models/manifests/*/*/{MODEL}/latest")
    layers = json.loads(manifest.read_text())["layers"]
    (digest,) = (layer["digest"] for layer in layers if layer["mediaType"].endswith(".model"))
    return SERVERS / "models/blobs" / digest.replace(":", "-")


def llama_cpp(*options):
    port = _free_port()
    command = [SERVERS / "llama/bin/llama-server", "--model", _weights(), "--threads", "1"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--chat-template", "chatml"]
    return _serving([*command, "--no-warmup", *options], {"MKL_NUM_THREADS": "1"}, port, "/health")


if __name__ == "__main__":
    # On a busy machine, threads that wait for each other take far longer than one.
    (SERVERS / "Modelfile").write_text("FROM ./weights\nPARAMETER num_thread 1\n")
    with ollama() as url:
        env = {"HOME": str(SERVERS), "OLLAMA_HOST": url.removesuffix("/v1")}
        command = [_OLLAMA, "create", MODEL, "--quantize", "q8_0"]
        done = subprocess.run(command, cwd=SERVERS, env=env, capture_output=True, text=True)
    sys.exit(done.returncode and done.stderr)
