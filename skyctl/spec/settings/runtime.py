"""`runtime`: whether skyctl gives nodes the tools that they lack, and where it gets them."""

import re
from typing import Annotated

from pydantic import AfterValidator

from skyctl.spec.base import Model, invalid, spelled
from skyctl.spec.values import Text


def is_web(place: str) -> bool:
    return place.startswith(("http://", "https://"))


def flaw_in_mirror(place: str) -> tuple[str, str] | None:
    """Its cause and its fix."""
    if not place.strip() or ("://" in place and not is_web(place)):
        return "it is neither an HTTP(S) URL nor a folder", "Give the address of a mirror of conda-forge."
    if re.match(r"https?://[^/]*@", place):
        return "it holds a login, which every node would see", "Use a folder: `skyctl mirror` fills one."
    return None


def _check_mirror(place: str) -> str:
    if flaw := flaw_in_mirror(place):
        raise invalid(*flaw)
    return place


class Runtime(Model):
    enabled: bool = True
    mirror: Annotated[Text, AfterValidator(_check_mirror)] | None = None


def _respelled(value: object) -> object:
    """`runtime: off` is short for `enabled: false`."""
    return {"enabled": value not in (False, "off")} if isinstance(value, bool) or value in ("on", "off") else value


RuntimeSetting = Annotated[Runtime, spelled(_respelled, bool | Runtime)]
