"""Finding models, against a stand-in for the hub on the loopback address."""

import hashlib
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import TINY_DRAFT, offline_environment


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.partition("?")[0].rpartition("/")[2]
        if "/us/gated" in self.path:
            return self.reply(403, b"", {"X-Error-Code": "GatedRepo"})
        if "/us/tiny" not in self.path:
            return self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        if self.path.startswith("/api/"):
            files = [{"rfilename": path.name} for path in TINY_DRAFT.iterdir()]  # no sizes, as on a mirror
            return self.reply(200, json.dumps({"id": "us/tiny", "siblings": files}).encode(), {})
        body = (TINY_DRAFT / name).read_bytes()
        return self.reply(200, body, {"X-Repo-Commit": "a" * 40, "ETag": hashlib.sha256(body).hexdigest()})

    do_HEAD = do_GET

    def reply(self, status, body, headers):
        self.send_response(status)
        for header in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def generate(model, home, endpoint=None):
    online = {"HF_ENDPOINT": endpoint, "HF_HUB_OFFLINE": "0", "NO_PROXY": "127.0.0.1"} if endpoint else {}
    flags = ["--target", model, "--backend", "numpy", "--drafter", "none", "--max-tokens", "5"]
    command = [sys.executable, "-m", "minispec", "generate", "ROMEO:", *flags]
    return subprocess.run(command, env=offline_environment(home) | online, capture_output=True, text=True)


def test_a_download_is_announced_and_then_needs_no_network(tmp_path, endpoint):
    first, second = generate("us/tiny", tmp_path, endpoint), generate("us/tiny", tmp_path)
    assert "Downloading us/tiny: 1 MB" in first.stderr
    assert (second.returncode, second.stderr) == (0, "")
    assert second.stdout == first.stdout != ""


@pytest.mark.parametrize(("model", "cause"), [("us/gated", "is gated"), ("us/typo", "no such public model")])
def test_a_model_that_the_hub_wont_give_gets_one_line(tmp_path, endpoint, model, cause):
    result = generate(model, tmp_path, endpoint)
    assert result.returncode == 2
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1
