"""What a plan is asked to bring about. A saved plan keeps exactly this, to plan it again when it is applied."""

from dataclasses import dataclass, field

from skyctl.model.resource import Content


@dataclass(frozen=True, slots=True)
class Desired:
    content: Content
    needs: tuple[str, ...] = ()
    group: str = ""
    renamed_from: str | None = None
    rotated: tuple[str, ...] = ()  # secrets whose value is not the accepted one
    one_off: bool = False
    pipeline: str = ""  # the address of the pipeline or the group of a SkyPilot file that it is a Job of
    baseline: Content | None = None  # what was accepted, if today's rules take the same files in another way


@dataclass(frozen=True, slots=True)
class Request:
    desired: dict[str, Desired] = field(default_factory=dict)
    targets: tuple[str, ...] = ()
    replace: tuple[str, ...] = ()
    destroy: bool = False
    allow_empty: bool = False
    prunes: bool = True  # deletes what has no manifest
    spared: tuple[str, ...] = ()  # left as they are, as they are suspended
    written: dict[str, str] = field(default_factory=dict)  # the specs that the policy hook was given
