"""What this process's driver has done, for `/metrics`."""

from dataclasses import dataclass, field

BOUNDS = (0.005, 0.025, 0.1, 0.5, 2.5, 10.0)  # in seconds


@dataclass
class Meter:
    """Only the driver's thread writes it. A field is replaced whole, so that another thread may copy it at any time."""

    passes: tuple[int, ...] = (0,) * (len(BOUNDS) + 1)  # how many turns took up to each bound, and then all
    seconds: float = 0.0
    drifts: int = 0
    errors: dict[tuple[str, str], int] = field(default_factory=dict)  # by provider and call

    def count_pass(self, seconds: float) -> None:
        within = (*(seconds <= bound for bound in BOUNDS), True)
        self.passes = tuple(count + is_in for count, is_in in zip(self.passes, within, strict=True))
        self.seconds += seconds

    def count_error(self, provider: str, call: str) -> None:
        self.errors = self.errors | {(provider, call): self.errors.get((provider, call), 0) + 1}


METER = Meter()
