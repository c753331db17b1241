"""Starts, weighs and ends processes. Only a child of this program, or a descendant of one, is ever signalled."""

import os
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from bench import Failure

Command = Sequence[str | Path | float]
Child = subprocess.Popen[bytes]
GRACE = 30


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    # Tells it from a later process with the same pid.
    started: str

    def kill(self) -> None:
        with self.killer() as kill:
            kill()

    @contextmanager
    def killer(self) -> Iterator[Callable[[], None]]:
        """Does the checking beforehand, so that a caller can time the signal alone."""
        handle = os.pidfd_open(self.pid)
        try:
            now = find(self.pid)
            if now is None or now.started != self.started:
                raise ProcessLookupError(f"process {self.pid} is gone")
            yield lambda: signal.pidfd_send_signal(handle, signal.SIGKILL)
        finally:
            os.close(handle)


def find(pid: int) -> Process | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return Process(pid, int(fields[1]), fields[19].decode())


def descendants(child: Child) -> list[Process]:
    # Once it is reaped, its pid may be a stranger's.
    if child.poll() is not None:
        return []
    children = defaultdict(list)
    for name in os.listdir("/proc"):
        if name.isdigit() and (process := find(int(name))):
            children[process.parent].append(process)
    found = children.pop(child.pid, [])
    for process in found:
        found.extend(children.pop(process.pid, []))
    return found


def family(child: Child) -> list[int]:
    return [child.pid, *(process.pid for process in descendants(child))]


def cpu_seconds(pids: Iterable[int]) -> float:
    """User and kernel time, to the nanosecond. A process that has ended counts for nothing."""
    total = 0.0
    for pid in pids:
        with suppress(OSError):
            # The clock that `clock_getcpuclockid` gives on Linux.
            total += time.clock_gettime(~pid << 3 | 2)
    return total


def own_pid(pid: int) -> int | None:
    try:
        lines = Path(f"/proc/{pid}/status").read_bytes().splitlines()
    except OSError:
        return None
    return next((int(line.split()[-1]) for line in lines if line.startswith(b"NSpid:")), None)


def megabytes(pids: Iterable[int], kind: str) -> float:
    """The sum of one line of their `smaps_rollup`, such as `Rss`, in millions of bytes."""
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith(f"{kind}:")) * 1024 / 1e6


def peak_megabytes(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) * 1024 / 1e6


def kill_past(child: Child, limit_mb: float, has_ended: Event) -> None:
    while not has_ended.wait(0.05):
        if peak_megabytes(child.pid) > limit_mb:
            child.kill()


@contextmanager
def started(command: Command, folder: Path, captures: bool = False) -> Iterator[Child]:
    """It runs in the folder, and logs there. Ctrl-C does not reach it, so that it is ended in order."""
    with (folder / "log").open("ab") as log:
        child = subprocess.Popen(
            [str(word) for word in command],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if captures else log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield child
    finally:
        stop(child)


def stop(child: Child) -> None:
    family = descendants(child)
    try:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(GRACE)
    finally:
        child.kill()
        child.wait()
        for process in family:
            with suppress(ProcessLookupError):
                process.kill()


def result_of(child: Child, timeout: float) -> str:
    printed = child.communicate(timeout=timeout)[0]
    if child.returncode != 0:
        raise Failure(f"a measuring program ended with {child.returncode}")
    return printed.decode()


def output(command: Command, folder: Path, timeout: float) -> str:
    with started(command, folder, captures=True) as child:
        return result_of(child, timeout)


def wait_until(child: Child, what: str, holds: Callable[[], bool], seconds: float = 60, step: float = 0.002) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if child.poll() is not None:
            raise Failure(f"a process ended with {child.returncode} before {what}")
        if time.monotonic() > deadline:
            raise Failure(f"{seconds} s passed before {what}")
        time.sleep(step)
