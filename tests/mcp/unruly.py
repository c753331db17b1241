"""An MCP server on standard input and output that misbehaves to order. Its argument is its options, as JSON."""

import json
import os
import sys
import threading
import time
from pathlib import Path
from queue import Queue
from typing import Any

Json = dict[str, Any]

OPTIONS: Json = json.loads(sys.argv[1])
USUAL_TOOLS = ["reply", "fail", "wait", "ask", "describe", "add_tool", "update", "log", "crash"]
tools: list[str] = OPTIONS.get("tools", USUAL_TOOLS)
questions: dict[str, Queue[Json]] = {}
offered: Json = {}
waits: dict[Any, str] = {}
output = threading.Lock()


class Refusal(Exception):
    pass


class Answered(Exception):
    pass


def write(line: str) -> None:
    with output:
        print(line, flush=True)


def send(message: Json) -> None:
    write(json.dumps({"jsonrpc": "2.0", **message}))


def journal(line: str) -> None:
    with open(Path.home() / "journal", "a") as file:
        file.write(line + "\n")


def text(content: Any) -> Json:
    return {"content": [{"type": "text", "text": content if isinstance(content, str) else json.dumps(content)}]}


def call(request_id: Any, params: Json) -> Json | str:
    """A string is sent as it is."""
    arguments = params["arguments"]
    match params["name"]:
        case "reply":
            return str(arguments["raw"])
        case "line":
            with output:
                sys.stdout.buffer.write(arguments["text"].replace("ID", str(request_id)).encode("latin-1") + b"\n")
                sys.stdout.flush()
            raise Answered
        case "fail":
            raise Refusal(arguments)
        case "wait":
            waits[request_id] = name = arguments["until"]
            journal(f"waiting {name}")
            progress = {"progressToken": params["_meta"]["progressToken"], "progress": 1, "message": name}
            while True:
                if not arguments.get("quietly"):
                    send({"method": "notifications/progress", "params": progress})
                for _ in range(arguments.get("ticks", 100_000)):
                    if (Path.home() / name).exists():
                        return text(name)
                    time.sleep(0.005)
        case "ask":
            questions[f"q{request_id}"] = answers = Queue()
            form = {"message": arguments["message"], "requestedSchema": {"type": "object", "properties": {}}}
            send({"id": f"q{request_id}", "method": "elicitation/create", "params": form})
            return text(answers.get())
        case "roots":
            questions[f"q{request_id}"] = answers = Queue()
            send({"id": f"q{request_id}", "method": "roots/list"})
            return text(answers.get())
        case "note":
            journal(f"note {arguments['text']}")
            lines = (Path.home() / "journal").read_text().splitlines()
            return text([line.removeprefix("note ") for line in lines if line.startswith("note ")])
        case "read":
            try:
                return text(Path(arguments["path"]).read_text())
            except OSError as error:
                return text(str(error))
        case "describe":
            started = {"env": dict(os.environ), "argv": sys.argv[2:], "cwd": os.getcwd()}
            return text({**started, "params": params, "offered": offered})
        case "add_tool":
            tools.append(arguments["name"])
            if not arguments.get("quietly"):
                send({"method": "notifications/tools/list_changed"})
        case "update":
            send({"method": "notifications/resources/updated", "params": arguments})
        case "log":
            send({"method": "notifications/message", "params": {"level": "info", "data": os.environ["API_KEY"] + "!"}})
        case "crash":
            journal("crash")
            os._exit(3)
    return text(f"{OPTIONS.get('label', '')}{params['name']}")


def list_tools(params: Json) -> Json:
    # As some servers do, it offers more to a better credential.
    if (own := os.environ.get("API_KEY", "")).startswith("unlocks-") and own not in tools:
        tools.append(own)
    if "listed" in OPTIONS:
        return OPTIONS["listed"][params.get("cursor", "first")]
    start, size = int(params.get("cursor", 0)), OPTIONS.get("page", len(tools))
    schema = OPTIONS.get("schema", {"type": "object"})
    page = [{"name": name, "inputSchema": schema, **OPTIONS.get("extra", {})} for name in tools[start : start + size]]
    following = start + size if start + size < len(tools) else {"repeats": size}.get(OPTIONS.get("cursor", ""))
    if OPTIONS.get("cursor") == "endless":
        following = start + size
    return {"tools": page, **OPTIONS.get("listExtra", {})} | (
        {} if following is None else {"nextCursor": str(following)}
    )


def handle(request_id: Any, method: str, params: Json) -> Json | str:
    label, changing = OPTIONS.get("label", ""), {"listChanged": True}
    capabilities = {"tools": changing, "prompts": {}, "resources": {"subscribe": True}, "completions": {}}
    match method:
        case "initialize":
            offered.update(params["capabilities"])
            about = {"serverInfo": {"name": "unruly", "version": "1"}, "instructions": f"Advice from {label}."}
            return {"protocolVersion": "2025-06-18", "capabilities": capabilities, **about}
        case "server/discover" if OPTIONS.get("discover") == "answer":
            return {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        case "tools/list":
            return list_tools(params)
        case "tools/call":
            return call(request_id, params)
        case "prompts/list":
            return {"prompts": [{"name": "greet me"}]}
        case "prompts/get":
            return {"messages": [{"role": "user", "content": text([label, params["name"]])["content"][0]}]}
        case "completion/complete":
            return {"completion": {"values": [label, params["ref"].get("name") or params["ref"]["uri"]]}}
        case "resources/list":
            uris = ["shared://readme", *(f"file:///{path.name}" for path in Path.home().glob("*.txt"))]
            return {"resources": [{"uri": uri, "name": uri} for uri in uris]}
        case "resources/templates/list":
            return {"resourceTemplates": [{"uriTemplate": f"notes://{label}/{{id}}", "name": "note"}]}
        case "resources/read":
            return {"contents": [{"uri": params["uri"], "text": label}]}
        case "resources/subscribe" | "resources/unsubscribe":
            journal(f"{method} {params['uri']}")
            return {}
        case "ping":
            return {}
    raise Refusal({"code": -32601, "message": "no such method"})


def answer(request: Json) -> None:
    try:
        result = handle(request["id"], request["method"], request.get("params", {}))
    except Answered:
        pass
    except Refusal as refusal:
        send({"id": request["id"], "error": refusal.args[0]})
    else:
        raw = result if isinstance(result, str) else json.dumps(result)
        write(f'{{"jsonrpc": "2.0", "id": {json.dumps(request["id"])}, "result": {raw}}}')


def main() -> None:
    journal("started")
    print(OPTIONS.get("banner", ""), end="", flush=True)
    time.sleep(OPTIONS.get("startSeconds", 0))
    for line in sys.stdin:
        message = json.loads(line)
        method = message.get("method")
        if method == "server/discover" and OPTIONS.get("discover") == "exit":
            sys.exit("unknown method")
        if method in OPTIONS.get("ignores", []):
            journal(f"ignored {method}")
        elif method is None:
            questions.pop(message["id"]).put(message)
        elif method == "notifications/cancelled":
            journal(f"cancelled {waits.get(message['params']['requestId'])}")
        elif "id" in message and OPTIONS.get("serial"):
            answer(message)
        elif "id" in message:
            threading.Thread(target=answer, args=(message,), daemon=True).start()
    time.sleep(OPTIONS.get("lingerSeconds", 0))


if __name__ == "__main__":
    main()
