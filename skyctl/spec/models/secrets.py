"""References to secrets. A manifest's normal form says where a value is, never what it is."""

from typing import Annotated, Any

from pydantic import model_validator

from skyctl.spec.base import Model, invalid, spelled
from skyctl.spec.values import EnvName, Scalar, TaskVariable, Text


class SecretSource(Model):
    env: EnvName | None = None
    file: Text | None = None
    aws: Text | None = None
    kubernetes: Text | None = None

    @property
    def stored(self) -> tuple[str, str] | None:
        """The provider that stores the secret, and the secret's name there."""
        return next(((key, name) for key in ("aws", "kubernetes") if (name := getattr(self, key))), None)

    @model_validator(mode="after")
    def _check(self) -> "SecretSource":
        if len(self.model_fields_set) != 1:
            raise invalid("a secret has exactly one source", "Write `{env: NAME}`, `{file: PATH}` or null.")
        return self


def _refuse_value(value: Any) -> Any:
    if not isinstance(value, dict):
        raise invalid("a secret cannot be written here", "Write `{env: NAME}` or `{file: PATH}`.")
    return value


Referenced = Annotated[SecretSource, spelled(_refuse_value, SecretSource)]


def references_as_map(value: Any) -> Any:
    """SkyPilot's list form: `secrets:NAME` and `secrets:workspace.NAME` both arrive as NAME."""
    if isinstance(value, list) and all(isinstance(item, str) and item.startswith("secrets:") for item in value):
        return dict.fromkeys(item.removeprefix("secrets:").rpartition(".")[2] for item in value)
    return value


def _read_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: None if source == {"env": name} else source for name, source in value.items()}
    return value


Secrets = Annotated[
    dict[TaskVariable, SecretSource | None], spelled(_read_secrets, dict[str, SecretSource | Scalar | None] | list[str])
]
