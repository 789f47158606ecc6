"""Keeps a span for each stretch of time that a rented or priced unit runs, in the transaction that records the unit."""

import json
import time
from collections.abc import Iterable

from skyctl.model.unit import AnyUnit, Phase, machines_in
from skyctl.state.sql import Sql


def keep(sql: Sql, workspace: str, units: Iterable[AnyUnit]) -> None:
    now = time.time()
    for unit in (unit for unit in machines_in(units) if unit.rental or unit.hourly_cost is not None):
        ends = [ended for (ended,) in sql("SELECT ended FROM span WHERE unit = :unit", unit=unit.id)]
        if None in ends and not unit.is_costing:
            close(sql, unit.id, min(unit.halted_at or now, now))
        elif None not in ends and unit.is_costing and unit.phase is Phase.READY:  # a create may be refused
            key = {"unit": unit.id, "number": len(ends), "workspace": workspace}
            facts = {"address": unit.address, "labels": json.dumps(unit.labels), "hourly_cost": unit.hourly_cost}
            sql.insert("span", [key | facts | {"began": now if ends else unit.created_at}])


def close(sql: Sql, unit: str, moment: float) -> None:
    sql("UPDATE span SET ended = :moment WHERE unit = :unit AND ended IS NULL", moment=moment, unit=unit)
