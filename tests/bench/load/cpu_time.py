"""The CPU time of processes, by the names of their threads."""

import resource
from collections import Counter
from pathlib import Path


def by_thread(pid: int) -> Counter[str]:
    """Nanoseconds so far, of the threads that are still there."""
    spent: Counter[str] = Counter()
    for task in Path(f"/proc/{pid}/task").iterdir():
        try:
            spent[(task / "comm").read_text().strip()] += int((task / "schedstat").read_text().split()[0])
        except (FileNotFoundError, ProcessLookupError):
            continue
    return spent


def of_children() -> float:
    """Nanoseconds of the child processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) * 1e9
