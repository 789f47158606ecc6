"""A connection that ends at the worst moment fails the command, and never hangs it."""

from unittest import mock

import paramiko
import pytest

from skyctl.providers.ssh.link import Link
from skyctl.providers.ssh.target import Unreachable


class ClosedAsItAsks(paramiko.Channel):
    def _event_pending(self):
        with self.lock:
            self._set_closed()
        super()._event_pending()


@pytest.mark.timeout(30)
def test_a_close_just_before_the_request_for_a_command_is_noticed():
    channel, transport = ClosedAsItAsks(1), mock.Mock(**{"get_exception.return_value": None})
    channel.transport, channel.active = transport, True
    transport.open_session.return_value = channel
    link = Link(mock.Mock())
    with mock.patch.object(link, "transport", return_value=transport), pytest.raises(Unreachable, match="stopped"):
        link.run("true")
