"""What `history` shows."""

from skyctl.model.sync import Source
from skyctl.reconcile.session import Session
from skyctl.responses.common import FORMAT_VERSION, SourceInfo
from skyctl.responses.history import AcceptedPlanInfo, HistoryResponse


def history_of(session: Session) -> HistoryResponse:
    store = session.store()
    plans: list[AcceptedPlanInfo] = [
        {
            "serial": plan.serial,
            "time": plan.time,
            "actor": plan.actor,
            "digest": plan.digest,
            "changes": plan.changes,
            "source": source_info(plan.source),
        }
        for plan in (store.history() if store else ())
    ]
    return {"format_version": FORMAT_VERSION, "history": plans}


def source_info(source: Source | None) -> SourceInfo | None:
    if source is None:
        return None
    return {
        "place": source.place,
        "commit": source.commit,
        "author": source.author,
        "subject": source.subject,
        "is_edited": source.is_edited,
    }
