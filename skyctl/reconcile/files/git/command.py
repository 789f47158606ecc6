"""Runs git, with no prompt and with no credential in its arguments."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from skyctl.errors import SkyctlError
from skyctl.spec.loading.git_index import git_environment

_TIMEOUT_SECONDS = 600
# The token stays in the environment, out of every process's arguments (P9).
_TOKEN_HELPER = '!f() { test "$1" != get || printf "username=x-access-token\\npassword=%s\\n" "$GIT_TOKEN"; }; f'


def git(*arguments: str, timeout: int = _TIMEOUT_SECONDS) -> str:
    environment = git_environment()
    environment |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
    if key_file := environment.get("GIT_SSH_KEY_PATH"):
        environment["GIT_SSH_COMMAND"] = f"ssh -o IdentitiesOnly=yes -i {shlex.quote(key_file)}"
    settings = [
        "-c",
        "core.autocrlf=false",
        *(["-c", f"credential.helper={_TOKEN_HELPER}"] * ("GIT_TOKEN" in environment)),
    ]
    try:
        reply = subprocess.run(
            ["git", *settings, *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
            check=False,
        )
    except FileNotFoundError:
        raise SkyctlError("git is not installed", "Install it.") from None
    except subprocess.TimeoutExpired:
        raise SkyctlError(f"git did not answer within {timeout} seconds", "Check the URL.") from None
    if reply.returncode:
        fix = "Check the URL and the branch. A private repository needs $GIT_TOKEN or $GIT_SSH_KEY_PATH."
        raise SkyctlError(f"git said: {_without_logins(reply.stderr)}", fix)
    return reply.stdout


def read_git(folder: Path, *arguments: str, stdin: bytes = b"", is_isolated: bool = False) -> bytes:
    """For what needs no remote. Objects are read as they are stored, whatever `git replace` says."""
    settings = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"} if is_isolated else {}
    command = ["git", "-C", str(folder), "--no-optional-locks", "--no-replace-objects", *arguments]
    try:
        reply = subprocess.run(command, env=git_environment() | settings, input=stdin, capture_output=True, check=False)
    except FileNotFoundError:
        raise SkyctlError("git is not installed", "Install it.") from None
    if reply.returncode:
        raise SkyctlError(f"git said: {_without_logins(reply.stderr.decode(errors='replace'))}", "Check the checkout.")
    return reply.stdout


def _without_logins(said: str) -> str:
    """A URL may get one from git's own settings, and an LFS server signs its links in their query."""
    if token := os.environ.get("GIT_TOKEN"):
        said = said.replace(token, "***")
    said = re.sub(r"(?<=://)[^/\s]*@", "***@", said)
    said = re.sub(r"""(https?://[^\s?]*\?)[^\s"']+""", r"\1***", said)
    return "\n".join(dict.fromkeys(filter(None, map(str.strip, said.splitlines())))).removesuffix(".")
