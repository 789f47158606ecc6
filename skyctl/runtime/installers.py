"""Recognises the commands with which a script installs a tool for itself. Pure."""

import re
from collections.abc import Iterator, Sequence

from skyctl.runtime.tools import PIP_INSTALL, TOOL_OF, TOOLS, VENV

_PACKAGE_MANAGERS = {
    *("apt", "apt-get", "aptitude", "yum", "dnf", "microdnf", "zypper", "apk", "brew", "snap"),
    *("pip", "pip3", "pipx", "uv", "conda", "mamba", "micromamba", "pixi", "go"),
}
_PIP = ("pip", "pip3", PIP_INSTALL)
_IN_PACKAGE = {
    **{name: TOOLS[name].meets for name in ("conda", "uv", "git", "git-lfs", "rsync", "rclone", "s5cmd", "openssh")},
    **dict.fromkeys(("awscli", "awscliv2", "aws-cli"), TOOLS["aws"].meets),
    **dict.fromkeys(("google-cloud-sdk", "google-cloud-cli"), TOOLS["gcloud"].meets),
    **dict.fromkeys(("openssh-server", "ssh"), TOOLS["openssh"].meets),
    "gsutil": ("gsutil",),
    "python3": ("python3",),
    "python3-pip": ("python3", *_PIP),
    "python3-venv": ("python3", VENV),
    "python-is-python3": ("python3", "python"),
}
_FETCHERS = ("curl", "wget", "bash", "sh", "unzip", "dpkg", "rpm", "python", "python3")
_IN_DOWNLOAD = {
    r"(miniconda|anaconda|miniforge|mambaforge)[^/]*\.sh$": TOOLS["conda"].meets,
    r"/uv/.*(install.*\.sh|\.tar\.gz)$": TOOLS["uv"].meets,
    r"rclone.*(install\.sh|\.(zip|deb|rpm))$": TOOLS["rclone"].meets,
    r"awscli.*\.zip$": TOOLS["aws"].meets,
    r"google-cloud-(sdk|cli).*\.tar\.gz$|//sdk\.cloud\.google": TOOLS["gcloud"].meets,
    r"s5cmd.*\.(tar\.gz|deb)$": TOOLS["s5cmd"].meets,
    r"get-pip\.py$|^ensurepip$": _PIP,
}


def may_be_installed_by(program: str, arguments: Sequence[str]) -> tuple[str, ...]:
    """The needs that this command may meet, from a list of packages that is not read here."""
    has_list = any(word.startswith(("-r", "--req", "-e", ".")) or word == "sync" for word in arguments)
    if program in ("pip", "pip3", "uv") and has_list:
        return "aws", "gsutil", "s5cmd", *(() if program == "uv" else TOOLS["uv"].meets)
    return tuple(TOOL_OF) if program in ("module", "ml", "spack") else ()


def installed_by(program: str, arguments: Sequence[str]) -> Iterator[str]:
    """The needs that are met once this command has run."""
    if program in _PACKAGE_MANAGERS and not {"install", "add", "create"}.isdisjoint(arguments):
        for argument in arguments:
            yield from _IN_PACKAGE.get(re.split(r"[=<>~@\[]", argument)[0].rpartition("::")[2], ())
    if program in _FETCHERS:
        for pattern, needs in _IN_DOWNLOAD.items():
            if any(re.search(pattern, argument, re.IGNORECASE) for argument in arguments):
                yield from needs
