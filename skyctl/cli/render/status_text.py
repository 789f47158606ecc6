"""`status` as text. It prints from the JSON form, so the two cannot disagree."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from skyctl.cli.render import output
from skyctl.model.sync import Source
from skyctl.model.words import age_text

Json = dict[str, Any]


def print_status(report: Json, in_detail: bool, refreshed: bool, now: float) -> None:
    resources = report["resources"]
    if resources:
        output.table(("ADDRESS", "STATUS", "FOR", "NODES", "MESSAGE"), (_row(item, now) for item in resources))
    else:
        output.note("Nothing has been applied in this workspace.")
    if in_detail and not _print_members(resources[0]):
        _print_detail(resources[0], now)
    for warning in report["warnings"]:
        output.warning(warning)
    if not in_detail and (lines := list(_sync_lines(report, now))):
        print(output.inert("\n" + "\n".join(lines)))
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
        print("Nothing is driving. These need `skyctl apply` or `skyctl watch`:")
        for item in waiting:
            print(f"  {item['address']}, {item['needs_driver']}")


def _sync_lines(report: Json, now: float) -> Iterator[str]:
    sync = report["sync"]
    source = (sync and sync["is_live"] and sync["in_force"]) or report["revision"]
    if source and source["commit"]:
        yield f"Revision: {Source(**source)}" + (f": {source['subject']}" if source["subject"] else "")
    if report["suspended"]:
        yield "The workspace is suspended: `watch` changes and starts nothing until `skyctl resume`."
    if not sync:
        return
    verb = "Following" if sync["is_live"] else "No `watch` is following"
    yield f"{verb} {sync['place']}, last checked {age_text(now - sync['checked_at'])} ago."
    if sync["error"]:
        what = f"{Source(**sync['refused'])} is refused" if sync["refused"] else "It could not be read"
        yield f"{what}, so the last good revision stays in force:"
        yield from (f"  {line}" for line in sync["error"].splitlines())
    if sync["held_deletes"]:
        yield f"Deletes are held, for `skyctl apply` or `watch --prune`: {', '.join(sync['held_deletes'])}"
    if sync.get("held_losses"):  # an older server does not say
        held = ", ".join(sync["held_losses"])
        yield f"Changes that lose data are held with those that depend on them, for `skyctl apply`: {held}"
    if sync["held_changes"]:
        yield f"Changes are held, for `skyctl resume`: {', '.join(sync['held_changes'])}"


def _where(unit: Json) -> str:
    kind = unit.get("instance_type")  # an older server does not say
    return (f"{'spot ' * unit['spot']}{kind} " if kind else "") + f"on {unit['infra']}"


def _reach(holder: Json | None) -> str:
    """Who can reach the endpoints of its units, where their provider knows."""
    units = holder["units"] if holder else ()
    who = next((unit["reached_by"] for unit in units if unit.get("reached_by")), None)
    return f", which can be reached by: {', '.join(who)}" if who else ""


def _row(resource: Json, now: float) -> tuple[str, ...]:
    nodes = Counter(_where(unit) for unit in resource["units"] for _ in unit["nodes"])
    endpoint = resource["endpoint"] if "replicas" in resource and resource["status"] == "READY" else None
    return (
        resource["address"] + " (one-off)" * resource["one_off"] + " (suspended)" * resource["suspended"],
        resource["status"],
        age_text(now - resource["since"]) if resource["since"] else "-",
        ", ".join(f"{count} {where}" for where, count in nodes.items()) or "-",
        " ".join(filter(None, (resource["message"], endpoint and f"at {endpoint}{_reach(resource['gateway'])}"))),
    )


def _print_members(resource: Json) -> bool:
    """Whether it is of a sort that has them."""
    if "trials" in resource:
        _table(resource["trials"], "TRIAL", values=lambda row: " ".join(f"{k}={v}" for k, v in row["values"].items()))
    elif "ticks" in resource:
        _table(resource["ticks"], "TICK")
    elif "workers" in resource:
        _table(resource["workers"], "WORKER", version=_field("version"), jobs=lambda row: ", ".join(row["jobs"]))
    elif "replicas" in resource:
        counters = ("version", "port", "in_flight", "requests", "errors")
        _table(resource["replicas"], "REPLICA", **{key: _field(key) for key in counters})
        if resource["endpoint"]:
            print(
                f"\nEndpoint: {resource['endpoint']}"
                + (f" ({front['type']})" if (front := resource["gateway"]) else "")
                + _reach(front)
            )
    return bool(resource.keys() & {"trials", "ticks", "workers", "replicas"})


def _field(key: str) -> Callable[[Json], str]:
    return lambda row: "" if row[key] is None else str(row[key])


def _table(rows: list[Json], title: str, **columns: Callable[[Json], str]) -> None:
    """Leaves out a column that says nothing, or nothing that the address does not."""
    shown = {
        name: cell
        for name, cell in columns.items()
        if any(cell(row) and (name != "values" or "=" not in row["address"]) for row in rows)
    }
    if rows:
        print()
        output.table(
            (title, "STATUS", *(name.replace("_", " ").upper() for name in shown), "MESSAGE"),
            (
                (row["address"], row["status"], *(cell(row) or "-" for cell in shown.values()), row["message"])
                for row in rows
            ),
        )


def _print_detail(resource: Json, now: float) -> None:
    if nodes := [node for unit in resource["units"] for node in unit["nodes"]]:
        print()
        rows = ((str(rank), n["address"], ",".join(n["gpus"]) or "-", n["home"]) for rank, n in enumerate(nodes))
        output.table(("NODE", "ADDRESS", "GPUS", "HOME"), rows)
    for endpoint in (endpoint for unit in resource["units"] for endpoint in unit["endpoints"]):
        print(f"Endpoint: {endpoint}{_reach(resource)}")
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
