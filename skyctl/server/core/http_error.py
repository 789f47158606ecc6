"""An error that knows its HTTP status."""

from skyctl.errors import SkyctlError


class HttpError(SkyctlError):
    def __init__(self, status: int, cause: str, fix: str = "", headers: dict[str, str] | None = None) -> None:
        super().__init__(cause, fix)
        self.status = status
        self.headers = headers or {}


def too_slow() -> HttpError:
    return HttpError(503, "state or a provider did not answer in time", "Try again.")
