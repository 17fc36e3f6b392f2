"""A websocket to a policy server, on which no wait is unbounded."""

import os
import socket
import threading
from contextlib import suppress
from typing import Any

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import connect

from airvla_ros.engines.base_policy import RefusedError
from airvla_ros.engines.remote_wire import MAX_MESSAGE_BYTES, pack, unpack
from airvla_ros.spec.errors import InputError, one_line

KEY_VARIABLE = "AIRVLA_API_KEY"
_SECONDS_TO_CONNECT = 3.0


def authorization(api_key: str) -> str:
    if not (api_key.isascii() and api_key.isprintable()) or api_key != api_key.strip():
        raise InputError("the API key must be printable ASCII, with no space at either end")
    return f"Api-Key {api_key}"


class Link:
    """Any failure closes it for good, so that a late reply is never taken for the next request's."""

    def __init__(self, address: str) -> None:
        self._address, key = address, os.environ.get(KEY_VARIABLE)
        try:
            opening = connect(
                address,
                additional_headers={"Authorization": authorization(key)} if key else None,
                compression=None,
                max_size=MAX_MESSAGE_BYTES,
                open_timeout=_SECONDS_TO_CONNECT,
                ping_interval=None,
                proxy=None,
            )
            self._connection = opening.__enter__()  # left by `close`, with no closing handshake to wait for
        except InvalidStatus as error:
            reason = bytes(error.response.body).decode(errors="replace").strip()[:200] or error.response.reason_phrase
            raise InputError(f"{address} turned us away: {' '.join(reason.split())}") from error
        except (OSError, ValueError, WebSocketException) as error:
            raise InputError(f"cannot connect to {address}: {one_line(error)}") from error
        self.greeting = self.exchange(None, _SECONDS_TO_CONNECT)

    def exchange(self, request: dict[str, Any] | None, timeout: float) -> dict[Any, Any]:
        # The library's timeout covers only receiving, and a stalled link blocks sending too.
        deadline = threading.Timer(timeout, self.close)
        deadline.start()
        try:
            if request is not None:
                self._connection.send(pack(request))
            reply = self._connection.recv()
        except ConnectionClosed as error:
            late = deadline.finished.wait(0.01)
            awaited = "greeting" if request is None else "reply"
            cause = f"sent no {awaited} within {timeout:g} s" if late else "closed the connection"
            raise InputError(f"{self._address} {cause}") from error
        finally:
            deadline.cancel()
        if isinstance(reply, str):
            self.close()
            cause = reply.strip().rpartition("\n")[2][:300]  # openpi sends a traceback, whose last line is the cause
            raise RefusedError(f"{self._address}: {cause}")
        try:
            return unpack(reply)
        except InputError as error:
            self.close()
            raise InputError(f"{self._address}: {error}") from error

    def close(self) -> None:
        with suppress(OSError):
            self._connection.socket.shutdown(socket.SHUT_RDWR)
