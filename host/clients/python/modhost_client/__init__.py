"""Extend a Python application with mods that modhost runs. It needs only the standard library."""

from .host import Host
from .points import All, Chain, First
from .types import Caller, HostError, ModStatus, Rejected, ServiceCall, ServiceError, User

__all__ = [
    "All",
    "Caller",
    "Chain",
    "First",
    "Host",
    "HostError",
    "ModStatus",
    "Rejected",
    "ServiceCall",
    "ServiceError",
    "User",
]
