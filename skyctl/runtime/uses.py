"""Follows a task's scripts, and the shell scripts that they call, to find the programs that they expect. Pure."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from skyctl.runtime.installers import installed_by, may_be_installed_by
from skyctl.runtime.shell_syntax import Command, commands_in
from skyctl.runtime.tools import CONDA_BASE, MINICONDA, PIP_INSTALL, TOOLS, UV_SYSTEM, VENV
from skyctl.spec.models.mounts import WORKDIR, place_on_node

# Gives the text of one of the task's files, by its path on the node: absolute, or from the home.
ReadFile = Callable[[str], str | None]

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?[-=]([^{}]*))?\})")
_IN_REPOSITORY = re.compile(r"^[^#\n]*(git\+\w+://|\bgit *= *[\"'])", re.MULTILINE)
_SHELLS = ("bash", "sh", "dash", "zsh")
# Programs that run their arguments, each with those of its options that take a value.
_WRAPPERS = {
    **dict.fromkeys(("exec", "command", "nohup", "setsid", "time", "stdbuf", "taskset"), ""),
    "sudo": "-u -g",
    "env": "-u -C",
    "nice": "-n",
    "timeout": "-k -s",
    "xargs": "-I -n -P -d -a",
    "watch": "-n",
}
_OF_AN_ENVIRONMENT = TOOLS["python"].meets
_MOST_SCRIPTS = 100
_LONGEST_VALUE = 4096


class Uses:
    def __init__(self, envs: Mapping[str, str], read: ReadFile) -> None:
        self.found: dict[str, bool] = {}  # each program or other need, and whether the task fails without it
        self.called: set[str] = set()  # those that its scripts run, even if they have installed them
        self.path: list[str] = []  # the folders that the task adds to its PATH
        self._read = read
        self._variables: dict[str, str] = {}
        self.own: set[str] = set()  # the needs that the task has met for itself
        self._doubtful: set[str] = set()  # the programs that it has looked for, or may have installed
        self._followed: set[str] = set()
        self._folder = self._script_folder = place_on_node(WORKDIR)
        self._is_activated = False  # an environment of the task's own is first on the PATH
        for name, value in envs.items():
            self._assign(name, value)

    def add(self, script: str) -> None:
        """Follows a script that starts in a new shell, after those that were added before it."""
        self._folder = self._script_folder = place_on_node(WORKDIR)
        self._is_activated = False
        self._follow(script, may_fail=False)

    def _follow(self, script: str, may_fail: bool) -> None:
        for command in commands_in(script):
            command.may_fail |= may_fail
            self._run(self._unwrapped(command.words), command)

    def _follow_in_child(self, script: str, may_fail: bool) -> None:
        before = self._folder, self._is_activated
        self._follow(script, may_fail)
        self._folder, self._is_activated = before

    def _expanded(self, word: str) -> str:
        return _VARIABLE.sub(lambda found: self._variables.get(found[1] or found[2]) or found[3] or found[0], word)

    def _assign(self, name: str, value: str) -> None:
        value = self._expanded(value)[:_LONGEST_VALUE]
        if name == "PATH":
            folders = (self._place(folder) for folder in value.split(":"))
            self.path += (folder for folder in folders if "$" not in folder and folder not in self.path)
        elif name == "PIP_BREAK_SYSTEM_PACKAGES":
            self.own.add(PIP_INSTALL)
        elif name != "HOME":
            self._variables[name] = value

    def _place(self, path: str, start: str = "") -> str:
        return place_on_node(path, posixpath.join("~", start or self._folder))

    def _unwrapped(self, words: Sequence[str]) -> list[str]:
        """The program and its arguments, with no assignment, `sudo` or the like before them."""
        rest, wrapper = list(words), ""
        while rest:
            word = rest.pop(0)
            if found := _ASSIGNMENT.match(word):
                self._assign(found[1], found[2])
            elif word == "command" and rest[:1] in (["-v"], ["-V"]):
                return ["which", *rest[1:]]
            elif word in _WRAPPERS:
                wrapper = word
            elif not (wrapper and re.match(r"-|\d", word)):
                return [*self._expanded(word).split(), *map(self._expanded, rest)]
            elif word in _WRAPPERS[wrapper].split():
                del rest[:1]
        return []

    def _use(self, need: str, command: Command) -> None:
        self.called.add(need)
        self._need(need, command)

    def _need(self, need: str, command: Command) -> None:
        if need not in self.own and not (self._is_activated and need in _OF_AN_ENVIRONMENT):
            is_in_environment = self._is_activated and not need.startswith("conda")  # which may have any program
            is_required = not (command.may_fail or need in self._doubtful or is_in_environment)
            self.found[need] = self.found.get(need, False) or is_required

    def _run(self, words: Sequence[str], command: Command) -> None:
        match words:
            case ["function", name, *_]:
                self.own.add(name)
            case ["which" | "type" | "hash", *names]:
                self._doubtful.update(names)
            case ["export" | "local" | "declare" | "readonly", *assignments]:
                for found in filter(None, map(_ASSIGNMENT.match, assignments)):
                    self._assign(found[1], found[2])
            case ["cd" | "pushd", folder, *_] if "$" not in self._place(folder):
                self._folder = self._place(folder)
            case ["source" | ".", path, *_]:
                self._source(path, command)
            case ["eval", *parts] if self._may_follow(text := " ".join(parts)):
                self._follow(text, command.may_fail)
            case ["trap", "--", text, _, *_] | ["trap", text, _, *_] if self._may_follow(text):
                self._follow_in_child(text, command.may_fail)
            case [program, *arguments]:
                self._start(program, arguments, command)

    def _start(self, program: str, arguments: Sequence[str], command: Command) -> None:
        name = posixpath.basename(program)
        if name in _SHELLS:
            self._start_shell(arguments, command)
        elif "/" in program:
            self._call(program, command, is_sourced=False)
            self._note_miniconda(program, command)
        else:
            self._use(name, command)
            self._use_beside(name, arguments, command)
        is_pip = name.startswith("python") and arguments[:2] == ["-m", "pip"]
        self.own.update(installed_by("pip" if is_pip else name, arguments))
        self._doubtful.update(may_be_installed_by(name, arguments))

    def _use_beside(self, program: str, arguments: Sequence[str], command: Command) -> None:
        """What a program needs for these arguments, beside itself."""
        match program, arguments:
            case "python" | "python3", ["-m", "pip", *rest]:
                self._run(["pip", *rest], command)
            case "python" | "python3", ["-m", "venv", *rest] if "--without-pip" not in rest:
                self._use(VENV, command)
            case "pip" | "pip3", _ if "install" in arguments and "--break-system-packages" not in arguments:
                self._use(PIP_INSTALL, command)
            case "uv", ["pip", *rest] if "--system" in rest and "--break-system-packages" not in rest:
                self._use(UV_SYSTEM, command)
            case "conda", ["activate", *_]:
                self._is_activated = True
            case "conda", ["deactivate", *_]:
                self._is_activated = False
            case "conda", ["install" | "update", *rest] if not self._is_activated:
                if not any(re.match(r"-n|-p|--name|--prefix", word) for word in rest):
                    self._use(CONDA_BASE, command)
            case "git", ["lfs", *_]:
                self._use("git-lfs", command)
        if program in ("uv", "uvx"):  # it fetches a Python for itself, but only where there is a route out
            self._use("python3", Command(may_fail=True))
        if program in ("pip", "pip3", "uv", "uvx"):
            self._use_git_for_packages(arguments, command)
        if program == "dvc" or (program in ("uv", "uvx", "python", "python3") and "dvc" in arguments[:2]):
            self._use("git", command)

    def _use_git_for_packages(self, arguments: Sequence[str], command: Command) -> None:
        """An installer runs git for a package in a repository. That is no use of the task's own repository."""
        lists = [word for before, word in pairwise(arguments) if before in ("-r", "--requirement", "--requirements")]
        if "sync" in arguments or "run" in arguments[:1] or any(word.startswith(".") for word in arguments):
            lists.append("pyproject.toml")
        if any("git+" in word for word in arguments):
            self._need("git", command)
        elif any(_IN_REPOSITORY.search(self._read(self._place(path)) or "") for path in lists):
            self._need("git", Command(may_fail=True))  # that package may be one that is not asked for

    def _start_shell(self, arguments: Sequence[str], command: Command) -> None:
        operands = [word for word in arguments if not word.startswith(("-", "+")) and word != "pipefail"]
        options = arguments[: arguments.index(operands[0])] if operands else arguments
        if operands and not any(re.fullmatch(r"-[a-z]*c[a-z]*", option) for option in options):
            self._call(operands[0], command, is_sourced=False, is_shell=True)
        elif self._may_follow(text := operands[0] if operands else command.here_document):
            self._follow_in_child(text, command.may_fail)

    def _source(self, path: str, command: Command) -> None:
        self._note_miniconda(path, command)
        if path == "activate":  # conda's older way, which is a file in its base environment
            self._use(CONDA_BASE, command)
        if path.endswith("/conda.sh") and not path.startswith("$()"):
            self.own.add("conda")
        self._is_activated |= posixpath.basename(path) == "activate"
        self._call(path, command, is_sourced=True, is_shell=True)

    def _note_miniconda(self, path: str, command: Command) -> None:
        if self._place(path).startswith(f"{MINICONDA}/"):
            self._use(MINICONDA, command)

    def _may_follow(self, key: str) -> bool:
        """Each script is followed once, as one may call itself."""
        is_new = key not in self._followed and len(self._followed) < _MOST_SCRIPTS
        self._followed.add(key)
        return is_new

    def _call(self, path: str, command: Command, is_sourced: bool, is_shell: bool = False) -> None:
        # An unknown start of a path is most often the calling script's own folder, as in "$(dirname "$0")/x.sh".
        beside = re.sub(r"^\$[^/]*/", "", path)
        for place in (self._place(path), self._place(beside, self._script_folder)):
            if (text := self._read(place)) is not None:
                break
        else:
            return
        interpreter = text.partition("\n")[0][2:].split() if text.startswith("#!") else []
        names = [posixpath.basename(word) for word in interpreter if not word.startswith("-")]
        if not is_shell and names and set(names).isdisjoint(_SHELLS):
            if names[0] == "env" and names[1:]:
                self._use(names[1], command)
        elif self._may_follow(place) and "\0" not in text:
            before, self._script_folder = self._script_folder, posixpath.dirname(place) or "."
            (self._follow if is_sourced else self._follow_in_child)(text, command.may_fail)
            self._script_folder = before
