"""`status` as text. It prints from the JSON form, so the two cannot disagree."""

from typing import Any

from skyctl.cli import output
from skyctl.model.age import age_text

Json = dict[str, Any]


def print_status(report: Json, in_detail: bool, refreshed: bool, now: float) -> None:
    resources = report["resources"]
    if resources:
        output.table(("ADDRESS", "STATUS", "FOR", "NODES", "MESSAGE"), (_row(item, now) for item in resources))
    else:
        output.note("Nothing has been applied in this workspace.")
    if in_detail:
        _print_detail(resources[0], now)
    for warning in report["warnings"]:
        output.warning(warning)
    if not resources:
        return
    if refreshed or report["observed_at"] is None:
        seen = "As the providers show it now." if refreshed else "No driver has looked at the providers yet."
    else:
        seen = f"As last seen {age_text(now - report['observed_at'])} ago; --refresh looks now."
    print(f"\n{seen}")
    if report["driver"]:
        print(f"Being driven by {report['driver']}.")
    elif waiting := [item for item in resources if item["needs_driver"]]:
        print("Nothing is driving. These need `skyctl apply`:")
        for item in waiting:
            print(f"  {item['address']}, {item['needs_driver']}")


def _row(resource: Json, now: float) -> tuple[str, ...]:
    return (
        resource["address"] + (" (one-off)" if resource["one_off"] else ""),
        resource["status"],
        age_text(now - resource["since"]) if resource["since"] else "-",
        ", ".join(f"{len(unit['nodes'])} on {unit['infra']}" for unit in resource["units"] if unit["nodes"]) or "-",
        resource["message"],
    )


def _print_detail(resource: Json, now: float) -> None:
    if nodes := [node for unit in resource["units"] for node in unit["nodes"]]:
        print()
        rows = ((str(rank), n["address"], ",".join(n["gpus"]) or "-", n["home"]) for rank, n in enumerate(nodes))
        output.table(("NODE", "ADDRESS", "GPUS", "HOME"), rows)
    for endpoint in (endpoint for unit in resource["units"] for endpoint in unit["endpoints"]):
        print(f"Endpoint: {endpoint}")
    if resource["runs"]:
        print()
        output.table(
            ("SPEC", "ATTEMPT", "STATUS", "EXIT", "STARTED", "TOOK", "MESSAGE"),
            (_run(run, now) for run in resource["runs"]),
        )


def _run(run: Json, now: float) -> tuple[str, ...]:
    return (
        str(run["generation"]),
        str(run["attempt"]),
        run["status"],
        "-" if run["exit_code"] is None else str(run["exit_code"]),
        output.clock(run["started_at"]),
        age_text((run["ended_at"] or now) - run["started_at"]),
        run["message"],
    )
