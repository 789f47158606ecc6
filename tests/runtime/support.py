"""A mirror of the tools that a test serves itself, and a machine that lacks them."""

import http.server
import os
import threading
import zipfile
from collections import Counter
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from tests.harness import TOOLS_MIRROR, require

_TOOLS = ("python*", "pip*", "conda", "uv*", "git*", "rsync", "rclone", "aws", "gcloud", "gsutil", "s5cmd")


def require_mirror():
    require(Path(TOOLS_MIRROR, "noarch").is_dir(), "there is no mirror of the tools: see tests/testbed/tools")


def without_tools(project, *also):
    """Gives the project's local nodes a PATH with the system's programs, but none that skyctl provides."""
    folder = project.base / "bin"
    for name in os.listdir("/usr/bin"):
        if not any(fnmatch(name, pattern) for pattern in (*_TOOLS, *also)):
            (folder / name).symlink_to(f"/usr/bin/{name}")
    project.env["PATH"] = str(folder)


@contextmanager
def serving(project, change=lambda path, count, data: data):
    """Serves the mirror as the project's. `change` gives what is sent, the `count`th time that a path is asked for."""
    require_mirror()
    asked = Counter()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            data = Path(TOOLS_MIRROR + self.path).read_bytes()
            asked[self.path] += 1
            self.send_response(200)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(change(self.path, asked[self.path], data))

        def log_message(self, *_):
            pass

    class Server(http.server.ThreadingHTTPServer):
        def handle_error(self, *_):  # a plan hangs up once it has an answer
            pass

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        del project.env["SKYCTL_MIRROR"]
        project.write("skyctl.yaml", f"project: test\nruntime: {{mirror: 'http://127.0.0.1:{server.server_port}'}}")
        try:
            yield asked
        finally:
            server.shutdown()


def write_wheel(project):
    """A package with a module `greeting` and a command `greet`, in the folder `src`."""
    (project.root / "src").mkdir()
    info = "greeting-1.dist-info"
    files = {
        "greeting.py": "def main():\n    print('greetings')\n",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[console_scripts]\ngreet = greeting:main\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(project.root / "src/greeting-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)


def notes(project, *args):
    """The plan's notes on tools, by address."""
    changes = project.json("plan", *args)["changes"]
    return {each["address"]: [note["text"] for note in each["notes"] if note["topic"] == "tools"] for each in changes}
