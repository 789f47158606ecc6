"""The pull requests and comments of GitHub and GitLab, as a CI job finds them through its variables."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime
from http.client import HTTPException
from itertools import count
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from skyctl.cli.render import annotations
from skyctl.errors import SkyctlError

_PAGE = 100
_TIMEOUT_SECONDS = 60


class Comment(NamedTuple):
    id: int
    body: str
    updated_at: datetime


class Merge(NamedTuple):
    number: int
    merged_at: datetime | None


def _variable(name: str, fix: str = "Run this in a GitHub Actions or GitLab CI job.") -> str:
    if not (value := os.environ.get(name, "").strip()):
        raise SkyctlError(f"${name} is not set", fix)
    return value


class Forge(ABC):
    def __init__(self, api: str, token_variable: str, needs: str) -> None:
        self._api = api.rstrip("/")
        self._fix = f"${token_variable} needs {needs}."
        self._token = _variable(token_variable, self._fix)
        if not (self._token.isascii() and self._token.isprintable()):  # the HTTP client's error would quote it
            raise SkyctlError(f"${token_variable} has characters that no token has", self._fix)

    @abstractmethod
    def open_request(self) -> int:
        """The number of the pull request that this job runs for."""

    @abstractmethod
    def merge(self) -> Merge | None:
        """The pull request whose merge made this job's commit."""

    @abstractmethod
    def own_comments(self, number: int) -> Iterator[Comment]: ...

    @abstractmethod
    def write(self, number: int, body: str, over: Comment | None) -> None: ...

    def _call(self, method: str, path: str, body: str | None = None) -> Any:
        data = None if body is None else json.dumps({"body": body}).encode()
        headers = {"Content-Type": "application/json", "User-Agent": "skyctl", "X-GitHub-Api-Version": "2022-11-28"}
        what = f"{method} {path.partition('?')[0]}"
        try:
            request = Request(self._api + path, data, headers, method=method)
            request.add_unredirected_header("Authorization", f"Bearer {self._token}")
            with urlopen(request, timeout=_TIMEOUT_SECONDS) as reply:
                return json.load(reply)
        except HTTPError as error:
            fix = self._fix if error.code in (401, 403, 404) else "Run the job again."
            raise SkyctlError(f"{what} was answered with {error.code} {error.reason}", fix) from None
        except (OSError, ValueError, HTTPException) as error:
            raise SkyctlError(f"{what} failed: {error}", "Run the job again.") from None

    def _list(self, path: str) -> Iterator[Any]:
        for page in count(1):
            yield from (items := self._call("GET", f"{path}?per_page={_PAGE}&page={page}"))
            if len(items) < _PAGE:
                return


def _comment(item: Any) -> Comment:
    return Comment(item["id"], item["body"] or "", datetime.fromisoformat(item["updated_at"]))


class GitHub(Forge):
    def __init__(self) -> None:
        super().__init__(_variable("GITHUB_API_URL"), "GITHUB_TOKEN", "`pull-requests: write`, or `read` for a digest")
        self._repository = f"/repos/{_variable('GITHUB_REPOSITORY')}"
        # A CI job's own token is not allowed to look up its user.
        self._login = os.environ.get("SKYCTL_BOT") or "github-actions[bot]"

    def open_request(self) -> int:
        with open(_variable("GITHUB_EVENT_PATH"), "rb") as file:
            if not (request := json.load(file).get("pull_request")):
                raise SkyctlError("this job does not run for a pull request", "Run it `on: pull_request`.")
        return int(request["number"])

    def merge(self) -> Merge | None:
        commit = _variable("GITHUB_SHA")
        for item in self._list(f"{self._repository}/commits/{commit}/pulls"):
            if item["merged_at"] and item["merge_commit_sha"] == commit:
                return Merge(item["number"], datetime.fromisoformat(item["merged_at"]))
        return None

    def own_comments(self, number: int) -> Iterator[Comment]:
        for item in self._list(f"{self._repository}/issues/{number}/comments"):
            if item["user"] and item["user"]["login"].lower() == self._login.lower():
                yield _comment(item)

    def write(self, number: int, body: str, over: Comment | None) -> None:
        if over:
            self._call("PATCH", f"{self._repository}/issues/comments/{over.id}", body)
        elif (author := self._post(number, body)).lower() != self._login.lower():
            cause = f"the comment was posted as {author}, not {self._login}, so it will not be found again"
            raise SkyctlError(cause, f"Set the action's `bot`, or $SKYCTL_BOT, to {author}.")

    def _post(self, number: int, body: str) -> str:
        return str(self._call("POST", f"{self._repository}/issues/{number}/comments", body)["user"]["login"])


class GitLab(Forge):
    def __init__(self) -> None:
        super().__init__(_variable("CI_API_V4_URL"), "GITLAB_TOKEN", "an access token with the scope `api`")
        self._project = f"/projects/{os.environ.get('CI_MERGE_REQUEST_PROJECT_ID') or _variable('CI_PROJECT_ID')}"

    def open_request(self) -> int:
        return int(_variable("CI_MERGE_REQUEST_IID", "Run this in a merge request's pipeline."))

    def merge(self) -> Merge | None:
        commit = _variable("CI_COMMIT_SHA")
        for item in self._list(f"{self._project}/repository/commits/{commit}/merge_requests"):
            # A fast-forward makes no merge commit.
            result = item.get("merge_commit_sha") or item.get("squash_commit_sha") or item["sha"]
            if item["state"] == "merged" and result == commit:
                return Merge(item["iid"], datetime.fromisoformat(when) if (when := item.get("merged_at")) else None)
        return None

    def own_comments(self, number: int) -> Iterator[Comment]:
        me = self._call("GET", "/user")["id"]
        for item in self._list(f"{self._project}/merge_requests/{number}/notes"):
            if item["author"]["id"] == me and not item["system"]:
                yield _comment(item)

    def write(self, number: int, body: str, over: Comment | None) -> None:
        notes = f"{self._project}/merge_requests/{number}/notes"
        self._call("PUT" if over else "POST", f"{notes}/{over.id}" if over else notes, body)


def current_forge() -> Forge:
    return GitHub() if annotations.is_on() else GitLab()
