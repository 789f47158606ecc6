"""An endpoint's Service and the pods behind it, with the routes that are recorded on them. Pure."""

from dataclasses import dataclass, field

from skyctl.model.codec import decode
from skyctl.model.traffic import Backend, Routes
from skyctl.providers.kubernetes import names
from skyctl.providers.kubernetes.names import Json
from skyctl.providers.kubernetes.pod import annotation, is_running


def check_key(backend: Backend) -> str:
    return backend.probe.key if backend.probe else "connect"


@dataclass(frozen=True, slots=True)
class Target:
    """A backend as it is recorded: without its probe, whose texts are not for all who can list Services."""

    id: str
    unit: str
    port: int
    check: str  # the key of its probe
    is_routed: bool
    is_rehearsal: bool = False  # a further backend of one unit only tries its probe, beside the one in force


@dataclass(frozen=True, slots=True)
class Routing:
    serial: int = 0
    targets: tuple[Target, ...] = ()
    exposure: str = ""  # the settings under which it was opened

    @classmethod
    def of(cls, routes: Routes, exposure: str) -> "Routing":
        first = {backend.unit: backend.id for backend in reversed(routes.backends)}
        targets = (
            Target(each.id, each.unit, each.port, check_key(each), each.weight > 0, first[each.unit] != each.id)
            for each in routes.backends
        )
        return cls(routes.serial, tuple(targets), exposure)


@dataclass(frozen=True)
class Endpoint:
    id: str
    service: Json
    heads: dict[str, Json] = field(default_factory=dict)  # the head pod of each unit of its workspace

    @property
    def routing(self) -> Routing:
        try:
            return decode(Routing, annotation(self.service, names.ROUTING))
        except ValueError:
            return Routing()

    @property
    def port(self) -> int:
        return int(self.service["spec"]["ports"][0]["port"])

    def pod_of(self, target: Target) -> Json | None:
        return pod if is_running(pod := self.heads.get(target.unit)) else None

    def selected(self) -> dict[str, Json]:
        """The pods that it leads to, while they are ready."""
        return {unit: pod for unit, pod in self.heads.items() if pod["metadata"]["labels"].get(names.BEHIND) == self.id}

    def is_as_recorded(self) -> bool:
        targets = [target for target in self.routing.targets if self.pod_of(target)]
        selected = {unit for unit, pod in self.selected().items() if is_running(pod)}
        return (
            self.service["spec"].get("selector") == {names.BEHIND: self.id}
            and self.service["spec"]["ports"][0].get("targetPort") == names.PORT
            and selected == {target.unit for target in targets if target.is_routed}
        )
