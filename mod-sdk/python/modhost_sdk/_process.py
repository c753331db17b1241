"""Runs a mod as the process that a host has started."""

import asyncio
import io
import logging
import os
import sys
import threading
from contextlib import suppress

from ._definition import Definition
from ._instance import Instance
from ._logging import HostLog
from ._peer import READ_LIMIT, Fault

_EXIT_SECONDS = 2
_STARTED_BY_HAND = """this program is a mod, so a modhost host has to start it.
From the folder that holds its mod.json:
  modhost dev .                runs it in a scratch host
  modhost install . --enable   installs it"""


def run(definition: Definition) -> None:
    path, token = os.environ.get("MOD_SOCKET"), os.environ.get("MOD_TOKEN")
    if not path or not token:
        sys.exit(_STARTED_BY_HAND)
    # Standard output is a pipe to the log, where Python would hold lines back.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    if failure := asyncio.run(_serve(definition, path, token)):
        sys.exit(failure)


async def _serve(definition: Definition, path: str, token: str) -> str | None:
    try:
        reader, writer = await asyncio.open_unix_connection(path, limit=READ_LIMIT)
    except OSError as error:
        return f"cannot reach the host at {path}: {error}"
    instance = Instance(definition, (reader, writer))
    root, log = logging.getLogger(), HostLog(instance.peer)
    # A mod that has set up logging itself keeps its choices.
    if not root.handlers:
        root.addHandler(log)
        if root.level == logging.WARNING:
            root.setLevel(logging.INFO)
    try:
        await instance.serve(token)
    except Fault as fault:
        return f"hello failed: {fault}"
    finally:
        root.removeHandler(log)
        # A mod must exit once its socket has closed, even if a thread or a task does not stop.
        deadline = threading.Timer(_EXIT_SECONDS, os._exit, [0])
        deadline.daemon = True
        deadline.start()
    with suppress(ConnectionError):
        await writer.wait_closed()
    return None
