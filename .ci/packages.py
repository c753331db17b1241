"""Fails if a published crate's package lacks a file that its build reads.

A verified `cargo package` builds everything again. This takes what the compiler read in the last build instead.
"""

import json
import os
import re
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path

LICENCES = ["LICENSE-APACHE", "LICENSE-MIT"]
# The other crates are parts of `modhost`, which nobody depends on directly.
WITH_README = ["modhost", "modhost-protocol", "modhost-sdk"]


def cargo(*arguments: str) -> str:
    return subprocess.run(["cargo", *arguments, "--locked"], check=True, stdout=subprocess.PIPE, text=True).stdout


def inputs(manifest: str, messages: list[str]) -> Iterator[str]:
    """Each target's main file, and all that the library is made of, embedded files included."""
    for message in map(json.loads, messages):
        if message["reason"] == "compiler-artifact" and message["manifest_path"] == manifest:
            yield message["target"]["src_path"]
            for metadata in (Path(name) for name in message["filenames"] if name.endswith(".rmeta")):
                rules = metadata.with_name(metadata.stem.removeprefix("lib") + ".d").read_text()
                yield from (name.replace("\\ ", " ") for name in re.findall(r"^([^#\n].*):$", rules, re.MULTILINE))


def name_in_package(path: Path, folder: Path) -> str:
    """`include_dir!` resolves links, and a package holds a linked folder's files under the link's name."""
    for link in folder.glob("embedded/*"):
        if link.is_dir() and path.is_relative_to(link.resolve()):
            path = link / path.relative_to(link.resolve())
    return os.path.relpath(path, folder)


def main() -> None:
    os.chdir(Path(__file__).resolve().parent.parent)
    workspace = json.loads(cargo("metadata", "--no-deps", "--format-version=1"))
    target, generated = Path(workspace["target_directory"]), Path(workspace["build_directory"])
    messages = cargo("build", "--workspace", "--quiet", "--message-format=json").splitlines()
    published = [crate for crate in workspace["packages"] if crate["publish"] is None]
    selection = [f"--package={crate['name']}" for crate in published]
    cargo("package", "--quiet", "--no-verify", "--allow-dirty", "--exclude-lockfile", *selection)
    faults = []
    for crate in published:
        top, folder = f"{crate['name']}-{crate['version']}", Path(crate["manifest_path"]).parent
        with tarfile.open(target / "package" / f"{top}.crate") as package:
            packed = {name.removeprefix(f"{top}/") for name in package.getnames()}
        # Links are not resolved: a package holds a linked file under the link's name.
        read = {Path(os.path.abspath(name)) for name in inputs(crate["manifest_path"], messages)}
        needed = {name_in_package(path, folder) for path in read if not path.is_relative_to(generated)}
        if len(needed) < 5:
            faults.append(f"{top}: the compiler's list of inputs was not found")
        needed.update(LICENCES, ["README.md"] if crate["name"] in WITH_README else [])
        faults += [f"{top}: the package lacks {name}" for name in sorted(needed - packed)]
    sys.exit("\n".join(faults) or None)


main()
