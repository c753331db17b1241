"""Answers with a file, or with the part of it that the request asks for."""

import asyncio
import mimetypes
import os
import re
import stat
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import BinaryIO

from .errors import Refusal

_PART_BYTES = 256 * 1024


def answer_with_file(
    request: Mapping[str, str], path: str | os.PathLike[str], content_type: str | None
) -> tuple[int, dict[str, str], AsyncIterator[bytes] | None]:
    # The head and the body come from one open file, since another may take its name meanwhile.
    file = _open(path)
    details = os.fstat(file.fileno())
    length, tag = details.st_size, _tag(details)
    known = [each.strip().removeprefix("W/") for each in request.get("if-none-match", "").split(",")]
    if tag in known or "*" in known:
        file.close()
        return 304, {"etag": tag}, None
    asked = _range_in(request.get("range", ""), length) if request.get("if-range", tag) == tag else None
    if asked is not None and not asked:
        file.close()
        return 416, {"content-range": f"bytes */{length}"}, None
    part = asked or range(length)
    headers = {
        "content-type": content_type or _type_of(path),
        "content-length": str(len(part)),
        "accept-ranges": "bytes",
        "etag": tag,
    }
    if asked:
        headers["content-range"] = f"bytes {part.start}-{part.stop - 1}/{length}"
    return 206 if asked else 200, headers, _read(file, part)


def _open(path: str | os.PathLike[str]) -> BinaryIO:
    # Opening a named pipe would block.
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        if stat.S_ISREG(os.stat(path).st_mode):
            return open(path, "rb")
    raise Refusal(404, "there is no such file")


def _tag(details: os.stat_result) -> str:
    # A package's files may all have one modification time, so this takes the time of the last change of any kind.
    return f'"{details.st_size:x}-{details.st_ctime_ns:x}"'


def _type_of(path: str | os.PathLike[str]) -> str:
    kind, compression = mimetypes.guess_type(path)
    if kind is None or compression:
        return "application/octet-stream"
    return f"{kind}; charset=utf-8" if kind.startswith("text/") else kind


def _range_in(header: str, length: int) -> range | None:
    """Empty if the range lies outside the file. `None` if the header is ignored, as HTTP allows for several ranges."""
    match = re.fullmatch(r"bytes=([0-9]{0,19})-([0-9]{0,19})", header.strip())
    first, last = match.groups() if match else ("", "")
    if not first:
        return range(max(length - int(last), 0), length) if last else None
    if not last:
        return range(int(first), length)
    return range(int(first), min(int(last) + 1, length)) if int(first) <= int(last) else None


async def _read(file: BinaryIO, part: range) -> AsyncIterator[bytes]:
    with file:
        file.seek(part.start)
        left = len(part)
        while left:
            piece = await asyncio.to_thread(file.read, min(left, _PART_BYTES))
            if not piece:
                raise OSError(f"{file.name} became shorter while it was sent")
            left -= len(piece)
            yield piece
