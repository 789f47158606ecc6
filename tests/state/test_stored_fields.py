"""Values are stored with their defaults left out, so no file in formats/ can show that every field still reads alike.

A field that is renamed, or given another default, changes what old state means: `delete_data`, for one. So
stored_fields.txt lists them all. Add a line for a new field. Never change or remove one, but for a class's name.
"""

import json
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from pathlib import Path
from typing import get_args, get_type_hints

from pydantic_core import to_jsonable_python

from skyctl.model.capacity import Shortage
from skyctl.model.resource import (
    Accepted,
    ClusterProgress,
    JobProgress,
    ManualActions,
    Progress,
    ReplicaSetProgress,
    ScheduleProgress,
    SweepProgress,
)
from skyctl.model.sync import Sync
from skyctl.model.unit import AnyUnit, Run
from skyctl.providers.buckets.mark import Mark
from skyctl.providers.kubernetes.endpoint import Routing
from skyctl.reconcile.effects.receipts import Receipt
from skyctl.reconcile.watch.notify.notifier import _Cursors
from skyctl.state.lease import Holder
from skyctl.state.sealed import Sealed, WatchKeys
from skyctl.state.tokens import Token
from skyctl.state.trim import _Buried

IN_STATE = (
    Accepted,
    ManualActions,
    JobProgress,
    ClusterProgress,
    SweepProgress,
    ScheduleProgress,
    ReplicaSetProgress,
    AnyUnit,
    Run,
    Sync,
    Shortage,
    Holder,
    Token,
    Sealed,
    WatchKeys,
    _Cursors,
    _Buried,
)
WITH_PROVIDERS = (Receipt, Mark, Routing)


def lines_of(kind):
    if is_dataclass(kind):
        hints = get_type_hints(kind)
        name = "Progress" if issubclass(kind, Progress) else kind.__name__  # all its types share one stored object
        for field in fields(kind):
            yield f"{name}.{field.metadata.get('alias', field.name)}{default_of(field)}"
            yield from lines_of(hints[field.name])
    elif isinstance(kind, type) and issubclass(kind, Enum):
        yield from (f"{kind.__name__}: {member.value}" for member in kind)
    for inner in get_args(kind):
        yield from lines_of(inner)


def default_of(field):
    value = field.default if field.default_factory is MISSING else field.default_factory()
    if value is MISSING:
        return ""
    is_plain = not is_dataclass(value) or value != type(value)()
    return f" = {json.dumps(to_jsonable_python(value)) if is_plain else '{}'}"


def test_each_stored_field_keeps_its_name_and_its_default():
    listed = set(Path(__file__).with_name("stored_fields.txt").read_text().splitlines())
    found = {line for kind in (*IN_STATE, *WITH_PROVIDERS) for line in lines_of(kind)}
    assert not listed - found, "what was stored before would be misread"
    assert not found - listed, "add these to stored_fields.txt"
