"""Serves the page, read-only, on the loopback address and under a secret path."""

import contextlib
import json
import re
import secrets
import socketserver
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

import kapso
from kapso_command_report.following import Follower

# Any port, since a tunnel may end at another. A name that an outsider controls never passes.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_NUMBER = r"([0-9]{1,9})"
_NODE = r"(baseline|[0-9]{1,9})"
_ROUTES: dict[str, Any] = {
    f"changes/{_NUMBER}": Follower.changes,
    f"texts/{_NODE}": Follower.texts,
    f"log/{_NODE}/{_NUMBER}": Follower.log,
    f"diff/{_NODE}/{_NODE}": Follower.diff,
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_NOT_FOUND = HTTPStatus.NOT_FOUND, "text/plain", "Not found."
_OLD_ADDRESS = (
    'Each start of "kapso report --serve" prints a new address, and this is not the present one. '
    "Open the whole address that it printed last."
)


class _Handler(BaseHTTPRequestHandler):
    server: "Server"
    timeout = 30

    def do_GET(self) -> None:
        try:
            status, kind, text = self._answer()
        except (LookupError, kapso.ConfigurationError):
            status, kind, text = _NOT_FOUND
        except kapso.KapsoError as error:
            status, kind = HTTPStatus.SERVICE_UNAVAILABLE, "text/plain"
            text = kapso.printable(kapso.redact(str(error)))
        body = text.encode()
        headers = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        self.send_response(status)
        for name, value in (_HEADERS | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _answer(self) -> tuple[HTTPStatus, str, str]:
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            return HTTPStatus.FORBIDDEN, "text/plain", "Open the page at 127.0.0.1 or localhost."
        token, _, route = self.path.partition("?")[0][1:].partition("/")
        if not secrets.compare_digest(token.encode(), self.server.token.encode()):
            return HTTPStatus.NOT_FOUND, "text/plain", _OLD_ADDRESS
        if not route:
            return HTTPStatus.OK, "text/html", self.server.follower.page()
        for pattern, method in _ROUTES.items():
            if found := re.fullmatch(pattern, route):
                answer = method(self.server.follower, *found.groups())
                return HTTPStatus.OK, "application/json", json.dumps(answer)
        return _NOT_FOUND

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # a tab was closed
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Nothing is logged, since every path holds the secret."""


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, view: kapso.CampaignView, port: int) -> None:
        self.follower, self.token = Follower(view), secrets.token_urlsafe(24)
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise kapso.ConfigurationError(
                f"Cannot serve on port {port}: {error.strerror}. Name another with --port, or "
                "leave it out for a free one."
            ) from None
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}/{self.token}/"
