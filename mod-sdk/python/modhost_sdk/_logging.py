"""Sends the records of the `logging` module to the mod's log, each with the call that caused it."""

import asyncio
import logging
import threading
from contextlib import suppress
from typing import Any

from ._json import plain, present
from ._peer import Peer
from .call import current_parent

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_LEVELS = ((logging.ERROR, "error"), (logging.WARNING, "warn"), (logging.INFO, "info"))


class HostLog(logging.Handler):
    def __init__(self, peer: Peer) -> None:
        super().__init__()
        self._peer = peer
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            extra = {name: _as_json(value) for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
            level = next((name for least, name in _LEVELS if record.levelno >= least), "debug")
            entry = present(level=level, message=self.format(record), fields=extra or None, parent=current_parent())
        except Exception:
            self.handleError(record)
            return
        if threading.get_ident() == self._thread:
            self._peer.notify("log", entry)
        else:
            # A thread may outlast the loop.
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._peer.notify, "log", entry)


def _as_json(value: Any) -> Any:
    try:
        return plain(value)
    except (TypeError, ValueError):
        return repr(value)
