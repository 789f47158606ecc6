"""What a webhook receives: its body, and the headers that sign it."""

import hashlib
import hmac
import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

from skyctl.reconcile.watch.notify.news import Notice

_FORMAT_VERSION = 1
_SLACK_LINES, _SLACK_WIDTH, _GENERIC_WIDTH = 20, 300, 2000
# The places where a chat service would see a mention, a link or a bare host name.
_LIVE = re.compile(r"(?<=@)|(?<=:)(?=//)|(?<=\])(?=\()|(?<=\w\.)(?=[^\W\d]{2})")


def body_of(style: str, project: str, workspace: str, notices: Sequence[Notice]) -> bytes:
    if style == "slack":
        text = "\n".join(map(_inert, [f"skyctl: {project} ({workspace})", *_lines(notices)]))
        return json.dumps({"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}).encode()
    events = [
        {
            "id": notice.event.id,
            "time": datetime.fromtimestamp(notice.event.time, UTC).isoformat(timespec="seconds"),
            "type": notice.topic,
            "address": notice.event.address,
            "status": notice.event.status,
            "message": _cut(notice.event.message, _GENERIC_WIDTH),
        }
        for notice in notices
    ]
    body = {"format_version": _FORMAT_VERSION, "project": project, "workspace": workspace, "events": events}
    return json.dumps(body).encode()


def signature_headers(secret: str, body: bytes, now: float) -> dict[str, str]:
    """The time is signed too, so that a receiver can refuse a replay."""
    stamp = str(int(now))
    digest = hmac.new(os.fsencode(secret), f"{stamp}.".encode() + body, hashlib.sha256).hexdigest()
    return {"X-Skyctl-Timestamp": stamp, "X-Skyctl-Signature": f"sha256={digest}"}


def _lines(notices: Sequence[Notice]) -> list[str]:
    lines = []
    for notice in notices[:_SLACK_LINES]:
        event = notice.event
        message = _cut(" ".join(event.message.split()), _SLACK_WIDTH)
        lines.append(f"[{notice.topic}] {event.address} {event.status}" + (f": {message}" if message else ""))
    if rest := Counter(notice.topic for notice in notices[_SLACK_LINES:]):
        counts = ", ".join(f"{topic}: {count}" for topic, count in rest.items())
        lines.append(f"and {rest.total()} more ({counts}), which `skyctl events` lists")
    return lines


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def _inert(text: str) -> str:
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _LIVE.sub("\N{ZERO WIDTH SPACE}", escaped)
