"""The lock, and the scripts that are rendered from it."""

import subprocess
import sys
from pathlib import Path

from skyctl.runtime.lock import pins
from skyctl.runtime.mirror import Mirror
from skyctl.runtime.needs import Needs, Tools
from skyctl.runtime.scripts import by_itself_script
from skyctl.runtime.tools import TOOL_OF, TOOLS


def test_every_tool_is_pinned_for_x86():
    assert pins()["linux-64"].builds.keys() == TOOLS.keys()


def test_the_script_for_every_tool_passes_shellcheck():
    script = by_itself_script(Tools(Needs(frozenset(TOOL_OF), path=("/a b", "c")), Mirror("http://localhost")))
    shellcheck = [Path(sys.executable).with_name("shellcheck"), "--shell=bash", "--severity=error", "-"]
    found = subprocess.run(shellcheck, input=script, capture_output=True, text=True)
    assert (found.returncode, found.stdout) == (0, "")
