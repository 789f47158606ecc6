"""The dependency graph, drawn. An address holds no character that either language would need escaped."""

from collections.abc import Sequence

from skyctl.responses.authoring import GraphEdgeInfo, GraphNodeInfo, GraphResponse
from skyctl.responses.common import FORMAT_VERSION
from skyctl.spec.models.manifest import Job, Manifest


def as_json(manifests: Sequence[Manifest]) -> GraphResponse:
    edges: list[GraphEdgeInfo] = [
        {
            "from": need,
            "to": item.address,
            "kind": "runs_on" if isinstance(item, Job) and item.runs_on == need else "depends_on",
        }
        for item in manifests
        for need in item.needs
    ]
    groups = {item.address: item.group.name for item in manifests if isinstance(item, Job) and item.group}
    addresses = sorted({item.address for item in manifests} | {edge["from"] for edge in edges})
    nodes: list[GraphNodeInfo] = [{"address": address, "group": groups.get(address)} for address in addresses]
    return {"format_version": FORMAT_VERSION, "nodes": nodes, "edges": edges}


def _by_group(graph: GraphResponse) -> dict[str | None, list[str]]:
    groups: dict[str | None, list[str]] = {}
    for node in graph["nodes"]:
        groups.setdefault(node["group"], []).append(node["address"])
    return groups


def as_mermaid(graph: GraphResponse) -> str:
    ids = {node["address"]: f"n{index}" for index, node in enumerate(graph["nodes"])}
    lines = ["flowchart LR"]
    for index, (group, addresses) in enumerate(_by_group(graph).items()):
        nodes = [f'  {ids[address]}["{address}"]' for address in addresses]
        lines += [f'  subgraph g{index} ["{group}"]', *(f"  {node}" for node in nodes), "  end"] if group else nodes
    for edge in graph["edges"]:
        lines.append(f"  {ids[edge['from']]} {'-.->' if edge['kind'] == 'runs_on' else '-->'} {ids[edge['to']]}")
    return "\n".join(lines)


def as_dot(graph: GraphResponse) -> str:
    lines = ["digraph skyctl {", "  rankdir=LR;", "  node [shape=box];"]
    for group, addresses in _by_group(graph).items():
        nodes = [f'  "{address}";' for address in addresses]
        lines += (
            [f'  subgraph "cluster_{group}" {{', f'    label="{group}";', *(f"  {n}" for n in nodes), "  }"]
            if group
            else nodes
        )
    for edge in graph["edges"]:
        lines.append(f'  "{edge["from"]}" -> "{edge["to"]}"{" [style=dashed]" if edge["kind"] == "runs_on" else ""};')
    return "\n".join([*lines, "}"])
