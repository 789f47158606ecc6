"""No spelling of a secret gets through the mask."""

import json
import shlex
import uuid
from urllib.parse import quote, quote_plus

import pytest

from skyctl.diagnostics.masking import hide, hide_temporary, masked

SPELLINGS = {
    "plain": str,
    "repr": repr,
    "bytes": lambda value: repr(value.encode()),
    "json": json.dumps,
    "json in a repr": lambda value: repr(KeyError(json.dumps({"a": value}))),
    "repr in a repr": lambda value: repr(KeyError(f"bad {value!r}")),
    "url": quote,
    "form": quote_plus,
    "shell": shlex.quote,
    "shell in a repr": lambda value: repr(["bash", "-c", f"A={shlex.quote(value)}"]),
}


@pytest.mark.parametrize("odd", ["", "'", '"', "'\"\\ é/+\t", "\n"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_hidden_value_is_masked_however_it_is_quoted(spelling, odd):
    first, second = uuid.uuid4().hex, uuid.uuid4().hex
    text = masked(f"before {SPELLINGS[spelling](hide(first + odd + second))} after")
    assert first not in text and second not in text
    assert text.startswith("before ") and text.endswith(" after")


def test_a_line_of_a_secret_and_a_secret_that_holds_another_are_masked_whole():
    hide("the-first-line\nthe-second-line")
    hide_temporary("the-second-line-and-more")
    assert masked("the-first-line, the-second-line-and-more") == "***, ***"


def test_a_very_short_value_does_not_garble_the_text():
    hide("1")
    hide("")
    assert masked("line 11") == "line 11"


def test_a_credential_in_the_environment_is_masked(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "only-boto3-reads-this")
    assert masked("bad key only-boto3-reads-this") == "bad key ***"


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://me:unheard-of@db/research",
        "postgresql://db/research?password=unheard-of&sslmode=require",
        "https://unheard-of@example.com/repo.git",
        "https://b.example.com/k?X-Amz-Signature=unheard-of",
        "{'Authorization': 'Bearer unheard-of'}",
        "Authorization: Basic unheard-of",
        "{'SecretAccessKey': 'unheard-of'}",
        '{"SessionToken": "unheard-of"}',
        "-----BEGIN OPENSSH PRIVATE KEY-----\nunheard-of\n-----END OPENSSH PRIVATE KEY-----",
    ],
)
def test_a_credential_is_masked_by_its_shape(text):
    assert "unheard-of" not in masked(text)
