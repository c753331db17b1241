import logging
from dataclasses import dataclass
from typing import Annotated

from modhost_sdk import Collection, Host, Mod, Tx

VISITS = Collection("visits", str, int)

logger = logging.getLogger(__name__)
mod = Mod()


@dataclass
class Greeting:
    message: str


@dataclass
class Visitor:
    name: str = "world"


@mod.get("/hello")
@mod.tool(read_only=True)
async def greet(host: Host, name: Annotated[str, "Who is greeted."] = "world") -> Greeting:
    """Greets someone."""
    greeting = await host.settings.get("greeting")
    logger.info("greeted %s", name)
    return Greeting(f"{greeting}, {name}!")


# A handler that takes a Tx may run again after a crash, and counts once all the same.
@mod.post("/visits")
async def visit(tx: Tx, visitor: Visitor) -> int:
    visits = tx.collection(VISITS)
    count = (await visits.get(visitor.name) or 0) + 1
    await visits.put(visitor.name, count)
    return count


if __name__ == "__main__":
    mod.run()
