"""The manual lists each reason code, and no other."""

import re

from skyctl.model.reason import Reason
from tests.harness import REPOSITORY


def test_the_manual_lists_exactly_the_reason_codes():
    section = (REPOSITORY / "docs/commands.md").read_text().partition("### Reason codes")[2]
    first_cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)`", " ".join(first_cells))) == sorted(code for code in Reason if code)
