"""Files of tracebacks are private, masked and bounded."""

import pytest

from skyctl.diagnostics.masking import hide
from skyctl.diagnostics.tracebacks import MOST_CHARACTERS, MOST_FILES, report_unexpected


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SKYCTL_HOME", str(tmp_path / "home"))
    return tmp_path / "home/tracebacks"


def report(error, **options):
    try:
        raise error from KeyError(error.args)
    except Exception as raised:
        return report_unexpected(raised, **options)


def test_the_message_names_a_private_file_with_no_secret(folder):
    secret = hide("a-value-of-a-secret")
    message = report(ValueError(f"bad {secret}"))
    [file] = folder.iterdir()
    assert message == f"unexpected ValueError: bad *** (traceback in {file})"
    assert (folder.stat().st_mode & 0o777, file.stat().st_mode & 0o777) == (0o700, 0o600)
    assert "in report" in file.read_text() and "KeyError" in file.read_text()
    assert secret not in file.read_text()


def test_the_exceptions_own_words_can_be_left_out(folder):
    message = report(ValueError("what-a-client-sent"), with_message=False)
    [file] = folder.iterdir()
    assert "what-a-client-sent" not in message + file.read_text()


def test_a_fault_that_repeats_keeps_one_message_and_one_file(folder):
    assert len({report(ValueError("again")) for _ in range(3)}) == len(list(folder.iterdir())) == 1


def test_files_are_bounded_in_number_and_size(folder):
    for number in range(MOST_FILES + 5):
        report(type(f"Fault{number}", (Exception,), {})())
    assert len(report(ValueError("x " * MOST_CHARACTERS))) < 1000
    [newest] = folder.glob("ValueError-*")
    assert len(list(folder.iterdir())) == MOST_FILES
    assert newest.stat().st_size < MOST_CHARACTERS + 1000


def test_a_home_that_cannot_be_written_does_not_hide_the_fault(folder):
    folder.parent.touch()
    assert report(ValueError("bad")).startswith("unexpected ValueError: bad (its traceback could not be saved")
