"""A git server over HTTP, and what else the tests of this folder share."""

import base64
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import DONE, processes_with, write

TOKEN = "tok-5up3r-s3cret"


class Forge(ThreadingHTTPServer):
    """Git's own backend. With a `login`, it demands that."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root
        self.login = None
        self.arguments_seen = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def url(self, name="app.git", login=""):
        return f"http://{login and login + '@'}127.0.0.1:{self.server_port}/{name}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if login := self.server.login:
            self._note_arguments()
            if (
                self.headers["Authorization"]
                != f"Basic {base64.b64encode(login.encode()).decode()}"
            ):
                return self._answer(401, ['WWW-Authenticate: Basic realm="git"'], b"")
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "REQUEST_METHOD": self.command,
            "REMOTE_USER": "someone",
            "PATH_INFO": path,
            "QUERY_STRING": query,
        }
        done = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = head.decode().split("\r\n")
        status = next((int(h.split()[1]) for h in headers if h.startswith("Status:")), 200)
        return self._answer(status, headers, content)

    do_POST = do_GET

    def _note_arguments(self):
        """The git that is calling is alive just now."""
        for pid in processes_with(f"127.0.0.1:{self.server.server_port}"):
            try:
                with open(f"/proc/{pid}/cmdline") as file:
                    self.server.arguments_seen.append(file.read().split("\0"))
            except OSError:
                continue

    def _answer(self, status, headers, content):
        self.send_response(status)
        for header in headers:
            self.send_header(*header.split(": ", 1))
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


def fingerprint(repo):
    """The bytes of the files, index, stash, refs and logs, apart from patchmesh's branches."""
    found = {}
    for path in repo.path.rglob("*"):
        name = str(path.relative_to(repo.path))
        if path.is_file() and ".git/objects/" not in name and "heads/patchmesh/" not in name:
            found[name] = (path.read_bytes(), path.stat().st_mode)
    return found


async def follow_up(team, path="NEWS", content="Digits.\n"):
    team.play({"coder": [write(path, content), DONE]})
    await team.task.reply(f"Write {path}")
    report = await team.task.result()
    assert report.status == "passed", report.detail
    return report
