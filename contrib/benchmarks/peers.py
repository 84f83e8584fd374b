"""OpenEvolve, installed by pip in an environment of its own, and a model for it on loopback."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import venv
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "kapso-benchmarks")


class Peer:
    def __init__(self, cache: Path) -> None:
        self.cache, self.programs = cache, cache / "venv/bin"
        # No key and no proxy. OpenEvolve samples from sets, so the hash seed is fixed.
        self.environment = {"HOME": str(cache), "PYTHONHASHSEED": "0", "PATH": os.defpath}
        if not (cache / "installed").exists():
            venv.create(cache / "venv", with_pip=True, clear=True, symlinks=True)
            install = ["install", "-q", "openevolve==0.4.1"]
            subprocess.run([self.programs / "pip", *install], check=True, stdout=sys.stderr)
            (cache / "installed").touch()

    def run(self, script: Path, *arguments: object, text: str = "") -> str:
        command = [str(part) for part in (self.programs / "python", "-B", script, *arguments)]
        return subprocess.check_output(command, input=text, text=True, env=self.environment)


@contextlib.contextmanager
def loopback_model(write: Callable[[str], str]) -> Iterator[dict[str, Any]]:
    """Serve the program that `write` makes of each prompt. Yields OpenEvolve's settings for it."""

    class Model(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            program = write(request["messages"][-1]["content"])
            message = {"role": "assistant", "content": f"```python\n{program}\n```"}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"index": 0, "message": message}]}).encode())

        def log_message(self, *_: Any) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        model = {"api_base": f"http://127.0.0.1:{server.server_port}/v1", "api_key": "dummy"}
        try:
            yield {
                "llm": {**model, "models": [{"name": "simulated", **model}]},
                "evaluator": {"cascade_evaluation": False},
                "diff_based_evolution": False,
                "language": "python",
                "log_level": "ERROR",
            }
        finally:
            server.shutdown()
