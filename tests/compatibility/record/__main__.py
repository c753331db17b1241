"""Writes versions/<this version>: a root, its backup, their answers and a wire conversation."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import conversation
import root
from serving import BINARIES, FOLDER

subprocess.run(["cargo", "build", "--quiet", "--workspace", "--bins"], cwd=FOLDER, check=True)
version = subprocess.check_output([BINARIES / "modhost", "--version"], text=True).split()[-1]
target = FOLDER / "versions" / version
if target.exists() and sys.argv[1:] != ["--replace"]:
    sys.exit(f"{target} exists. If that version is not yet released, add --replace.")
with tempfile.TemporaryDirectory() as name:
    scratch = Path(name).resolve()
    (made := scratch / "made").mkdir()
    root.record(scratch, made)
    conversation.record(scratch, made)
    for path in made.rglob("*"):
        if path.is_file() and any(bytes(place) in root.contents(path) for place in [scratch, FOLDER]):
            sys.exit(f"{path.relative_to(made)} holds a path of this machine")
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(made, target)
print(f"wrote {target}")
