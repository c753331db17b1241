"""Write mods for modhost in Python.

from modhost_sdk import Mod

mod = Mod()

@mod.get("/hello/{name}")
async def hello(name: str) -> str:
    return f"Hello, {name}!"

if __name__ == "__main__":
    mod.run()
"""

from ._arguments import Body, Query
from .call import Call, Caller, Delivery
from .errors import DefinitionError, HostError, Refusal, Reject
from .host import Host
from .mod import Mod, Socket
from .response import Response
from .scheduler import Job
from .sockets import Client
from .storage import Batch, Collection, Entry, Page, Records, Storage, Tx
from .upload import Upload
from .values import Change

__all__ = [
    "Batch",
    "Body",
    "Call",
    "Caller",
    "Change",
    "Client",
    "Collection",
    "DefinitionError",
    "Delivery",
    "Entry",
    "Host",
    "HostError",
    "Job",
    "Mod",
    "Page",
    "Query",
    "Records",
    "Refusal",
    "Reject",
    "Response",
    "Socket",
    "Storage",
    "Tx",
    "Upload",
]
