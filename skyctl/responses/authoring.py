"""The responses of `validate` and `graph`."""

from typing_extensions import TypedDict

from skyctl.responses.common import ProblemInfo, Response


class ValidateResponse(Response):
    valid: bool
    addresses: list[str]
    errors: list[ProblemInfo]
    warnings: list[ProblemInfo]


class GraphNodeInfo(TypedDict):
    address: str
    group: str | None


GraphEdgeInfo = TypedDict("GraphEdgeInfo", {"from": str, "to": str, "kind": str})


class GraphResponse(Response):
    nodes: list[GraphNodeInfo]
    edges: list[GraphEdgeInfo]
