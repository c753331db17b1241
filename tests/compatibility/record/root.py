"""Furnishes a root, backs it up, and records what it answers."""

import contextlib
import gzip
import io
import json
import shutil
import sqlite3
import tarfile
from pathlib import Path

from serving import FOLDER, TEST_KEY, Host, Json, write_lines

KEPT = ["modhost.db", "modhost.toml", "mods", "releases", "snapshots", "workspace"]
SKILL = "---\ndescription: A skill from {}.\n---\nDo as it says.\n"
READ = [
    "mods",
    "mods/ledger/settings",
    "mods/ledger/secrets",
    "mods/ledger/timeline",
    "agents",
    "agents/ada/profile",
    "skills?agent=ada",
    "jobs",
    "operator",
    "conversations/ada/first",
    "models/connections",
    "audit?action=grant",
    "audit?subject=audit",
    "tokens",
]


def record(scratch: Path, out: Path) -> None:
    host = Host(scratch / "root")
    token = furnish(host)
    # The drop-in's place is the one path that the store holds.
    with contextlib.closing(sqlite3.connect(host.root / "modhost.db", isolation_level=None)) as store:
        store.execute("UPDATE releases SET provenance = replace(provenance, ?, '/srv/modhost')", [str(host.root)])
        store.execute("VACUUM")
    host.cli("backup", str(out / "backup.tar.gz"))
    for name in KEPT:
        (out / "root").mkdir(exist_ok=True)
        shutil.move(host.root / name, out / "root" / name)
    (out / "test-only.key").write_text(TEST_KEY + "\n")
    write_lines(out / "answers.jsonl", answers(Host(shutil.copytree(out / "root", scratch / "copy")), token))


def contents(path: Path) -> bytes:
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def furnish(host: Host) -> str:
    """Returns the agent's token."""
    files = {
        "modhost.toml": "[mods.ledger]\nmemoryMb = 512\n",
        "mods/dropped/mod.json": json.dumps({"id": "dropped", "name": "A drop-in"}),
        "workspace/global/skills/shared/SKILL.md": SKILL.format("the workspace"),
    }
    for name, text in files.items():
        (host.root / name).parent.mkdir(parents=True, exist_ok=True)
        (host.root / name).write_text(text)
    with host.serving():
        upload(host, 1)
        host.cli("settings", "set", "ledger", "currency", "¥")
        host.cli("settings", "set", "ledger", "limits", '{"daily": 12.5, "tags": ["a", null]}')
        host.cli("secrets", "set", "ledger", "bank", text="a-test-secret")
        upload(host, 2)
        token: str = host.cli("agents", "add", "ada")["token"]
        host.cli("grant", "ada", "ledger", "state", "--ask", "--pinned")
        host.cli("agents", "limit", "ada", "120")
        host.cli("tokens", "add", "on-call", "--role", "viewer")
        host.cli("policy", "set", "ledger", "timeouts.callMs", "45000")
        # Calls that are this close together share a row of the audit trail.
        for _ in range(3):
            host.exchange("POST /api/v1/mods/ledger/tools/audit", {})
        host.cli("operator", "--name", "Grace", "--timezone", "Europe/Lisbon")
        model = ["--adapter", "openai-chat", "--url", "http://127.0.0.1:9/v1", "--model", "small", "--key"]
        host.cli("models", "set", "local", *model, text="a-test-key")
        host.exchange("PUT /api/v1/skills/stored", SKILL.format("the store").encode())
        host.exchange("PUT /api/v1/agents/ada/skills/stored")
        host.exchange("PUT /api/v1/skills/stored/label", {"label": "experimental"})
        host.exchange("PUT /api/v1/agents/ada/profile/RULES", b"Be brief.")
        host.exchange("POST /api/v1/conversations/ada/first", {"messages": [{"role": "user", "content": "Ship it"}]})
    return token


def upload(host: Host, release: int) -> None:
    """As an upload, a package leaves no path in the store."""
    source, packed = FOLDER / "mods/ledger", io.BytesIO()
    manifest = json.loads((source / "mod.json").read_text()) | {"version": f"{release}.0.0", "dataVersion": release}
    files = {name: (source / name).read_bytes() for name in ["ledger.py", "skills/counting/SKILL.md"]}
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, data in (files | {"mod.json": json.dumps(manifest).encode()}).items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    status, text = host.send("POST", "/api/v1/packages?enable=true", packed.getvalue(), "application/octet-stream")
    assert status == 200, text


def answers(host: Host, token: str) -> list[Json]:
    state = "POST /api/v1/mods/ledger/tools/state"
    with host.serving():
        return [
            host.exchange(state, {}),
            *(host.exchange(f"GET /api/v1/{path}") for path in READ),
            # A token that was not known would get 401.
            host.exchange("GET /api/mods/ledger/", status=403, bearer=token),
            host.exchange("POST /api/v1/mods/ledger/rollback", {"restoreData": True}),
            host.exchange(state, {}),
        ]
