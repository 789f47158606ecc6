"""Both redactors, the fast one and the one for a node with no perl, hide the same things."""

import random
import shutil
import subprocess
import threading

import pytest

from skyctl.node.bundle import Bundle, common_part
from skyctl.templates import render
from tests.harness import require

KEY = "-----BEGIN KEY-----\r\nMIIEvQ+/ADANBg\r\nkqhkiG9w0==\r\n-----END KEY-----\r\n"
SECRETS = {"KEY": KEY, "ODD": "a.*[b]$1\\E\\ 'é'", "SHORT": "hunter22", "LONG": "my-hunter22-too"}


@pytest.fixture(params=["perl", "bash"])
def redactor(request, tmp_path):
    require(shutil.which("perl"), "perl is not installed")
    for tool in ["perl"] if request.param == "perl" else ["dd", "tr", "sleep"]:
        (tmp_path / tool).symlink_to(shutil.which(tool))
    masks = next(common_part(Bundle("r", (), "", secrets=SECRETS))).partition(b"\n")[0]
    script = "nap() { :; }\n" + render("node/redact.sh") + "redact"
    # A user's own settings for perl must not reach it.
    env = {b"PATH": bytes(tmp_path), b"masks": masks, b"PERL_UNICODE": b"SDA", b"PERL5OPT": b"-Mmissing"}
    pipe = subprocess.PIPE
    with subprocess.Popen([shutil.which("bash"), "-c", script], env=env, stdin=pipe, stdout=pipe, bufsize=0) as process:
        yield process
        process.stdin.close()


def test_secrets_are_hidden_wherever_the_writes_are_cut(redactor):
    text = f"{KEY}a {SECRETS['ODD']} aXXb1\rmy-hunter22-too hunter22hunter22 hunter2\n".encode() + b"\xff\n"
    hidden = b"***\r\n" * 4 + b"a *** aXXb1\r*** ****** hunter2\n\xff\n"

    def write():
        rest, cuts = text * 400 + b"end hunter22", random.Random(0)
        while rest:
            rest = rest[redactor.stdin.write(rest[: cuts.choice([1, 7, 60, 900])]) :]
        redactor.stdin.close()

    writer = threading.Thread(target=write)
    writer.start()
    assert redactor.stdout.read() == hidden * 400 + b"end ***"
    writer.join()


def test_a_progress_bar_is_passed_on_before_its_line_ends(redactor):
    redactor.stdin.write(b"10%\rhunt")
    assert redactor.stdout.read(100) == b"10%\r"
    redactor.stdin.write(b"er22\n")
    assert redactor.stdout.read(100) == b"***\n"
