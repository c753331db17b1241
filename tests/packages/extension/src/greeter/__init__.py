import os

from mcp.server import MCPServer

server = MCPServer("greeter")


@server.tool()
def greet(name: str) -> str:
    """Greets someone."""
    return f"{os.environ['GREETER_WORD']}, {name}, from {os.environ['GREETER_KEY']}"


def main() -> None:
    server.run()
