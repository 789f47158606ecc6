"""Stand-ins for GitHub and GitLab: their APIs for one pull request, and just enough of their runners."""

import json
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

from ruamel.yaml import YAML

from tests.harness import REPOSITORY

TOKEN, COMMIT, BOT = "token-of-the-bot", "c0ffee", "github-actions[bot]"
_COMMENTS = "/repos/o/r/issues/7/comments", "/projects/5/merge_requests/7/notes"
_EDIT = re.compile(r"PATCH /repos/o/r/issues/comments/(\d+)|PUT /projects/5/merge_requests/7/notes/(\d+)")


def read_yaml(path):
    return YAML(typ="safe").load(REPOSITORY / path)


class Forge:
    def __init__(self):
        self.comments, self.merged_at, self._clock = [], None, 0
        forge = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
                is_known = self.headers["Authorization"] == f"Bearer {TOKEN}"
                answer = forge.answer(self.command, urlsplit(self.path), sent.get("body")) if is_known else None
                self.send_response(200 if answer is not None else 404 if is_known else 401)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            do_POST = do_PUT = do_PATCH = do_GET

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def now(self):
        self._clock += 1
        return f"2030-01-01T00:{self._clock // 60:02}:{self._clock % 60:02}Z"

    def add(self, body, login=BOT):
        who = {"login": login, "id": 1 if login == BOT else 2}
        fields = {"id": len(self.comments), "user": who, "author": who, "system": False}
        self.comments.append(fields | {"body": body, "updated_at": self.now()})
        return self.comments[-1]

    def bots(self):
        return [comment["body"] for comment in self.comments if comment["user"]["login"] == BOT]

    def answer(self, method, url, body):
        if url.path in _COMMENTS and method == "POST":
            return self.add(body)
        if url.path in _COMMENTS:
            size, page = (int(parse_qs(url.query)[key][0]) for key in ("per_page", "page"))
            return self.comments[size * (page - 1) : size * page]
        if edit := _EDIT.fullmatch(f"{method} {url.path}"):
            self.comments[int(edit[1] or edit[2])] |= {"body": body, "updated_at": self.now()}
            return {}
        state = {"merged_at": self.merged_at, "merge_commit_sha": COMMIT, "state": self.merged_at and "merged"}
        return {
            "/user": {"id": 1},
            f"/repos/o/r/commits/{COMMIT}/pulls": [{"number": 7} | state],
            f"/projects/5/repository/commits/{COMMIT}/merge_requests": [{"iid": 7} | state],
        }.get(url.path)

    def github_env(self, project):
        (project.base / "event.json").write_text('{"pull_request": {"number": 7}}')
        return {
            "GITHUB_ACTIONS": "true",
            "GITHUB_API_URL": self.url,
            "GITHUB_REPOSITORY": "o/r",
            "GITHUB_SHA": COMMIT,
            "GITHUB_EVENT_PATH": str(project.base / "event.json"),
        }


def _evaluate(expression, values):
    def value(match):
        return match[0] if match[0].startswith("'") else repr(values.get(match[0], ""))

    return eval(re.sub(r"'[^']*'|[\w.]+", value, expression).replace("&&", "and").replace("||", "or"))


def _fill(text, values):
    return re.sub(r"\$\{\{(.*?)}}", lambda match: _evaluate(match[1].strip(), values), text)


def _bash(project, script, env):
    shared = {"CI": "true", "no_proxy": "127.0.0.1"}
    return subprocess.run(
        ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script],
        cwd=project.root,
        env=project.env | shared | env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def run_workflow(project, forge, name, **inputs):
    """Runs the action as an example workflow calls it. Gives the exit code, the log and the action's outputs."""
    action, state = read_yaml("action.yml"), str(project.base / "state.db")
    workflow = read_yaml(f"examples/ci/github/{name}.yml")
    call = workflow["jobs"][name]["steps"][-1]
    values = {"github.token": TOKEN, "secrets.SKYCTL_STATE": state, "secrets.SKYCTL_STATE_READ_ONLY": state}
    values["github.event.pull_request.number"] = "7" if workflow["on"] == "pull_request" else ""
    given = {key: item.get("default", "") for key, item in action["inputs"].items()} | call["with"]
    values |= {f"inputs.{key}": inputs.get(key, _fill(text, values)) for key, text in given.items()}
    outputs = project.base / "outputs"
    env = forge.github_env(project) | {"GITHUB_ACTION_PATH": str(REPOSITORY), "RUNNER_TEMP": str(project.base)}
    env |= {"GITHUB_OUTPUT": str(outputs), "GITHUB_STEP_SUMMARY": str(project.out / "summary")}
    code, log = 0, ""
    for step in action["runs"]["steps"]:
        if code == 0 and _evaluate(step.get("if", "'yes'"), values):
            outputs.write_text("")
            own = {key: _fill(text, values) for key, text in (call["env"] | step["env"]).items()}
            done = _bash(project, step["run"], env | own)
            code, log = done.returncode, log + done.stdout
            pairs = (line.split("=", 1) for line in outputs.read_text().splitlines())
            values |= {f"steps.{step.get('id')}.outputs.{key}": text for key, text in pairs}
    return code, log, {key: _fill(item["value"], values) for key, item in action["outputs"].items()}


def run_gitlab_job(project, forge, name):
    state = str(project.base / "state.db")
    env = {"CI_API_V4_URL": forge.url, "CI_PROJECT_ID": "5", "CI_COMMIT_SHA": COMMIT, "GITLAB_TOKEN": TOKEN}
    env |= {"CI_MERGE_REQUEST_IID": "7"} if name == "plan" else {"SKYCTL_STATE": state}
    env |= {"SKYCTL_STATE_READ_ONLY": state, "TMPDIR": str(project.base)}
    done = _bash(project, "\n".join(read_yaml("examples/ci/gitlab/gitlab-ci.yml")[name]["script"]), env)
    return done.returncode, done.stdout
