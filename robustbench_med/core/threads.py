"""How many threads a process should have, and how they should wait, so that it can share its machine.

torch starts a thread for each core, whatever a container's CPU quota is. Between two operations those threads
spin for milliseconds. On a busy machine they spin on the cores that the thread they wait for needs.
"""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_COUNT_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
_WAIT_VARIABLES = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME", "KMP_LIBRARY")
# Every OpenMP knows the policy. GNU's, which torch has on Linux, still spins for some microseconds first,
# which spares it a sleep between operations that follow each other at once. By itself it spins 300,000 times.
_BRIEF_WAITING = {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "1000"}


def thread_defaults(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables to add to an environment before torch loads. What its user has decided is left alone.

    Example:
        >>> thread_defaults({"OMP_NUM_THREADS": "4"})
        {'OMP_WAIT_POLICY': 'PASSIVE', 'GOMP_SPINCOUNT': '1000'}
        >>> thread_defaults({"OMP_NUM_THREADS": "4", "OMP_WAIT_POLICY": "ACTIVE"})
        {}
    """
    defaults: dict[str, str] = {}
    if not any(environment.get(name) for name in _WAIT_VARIABLES):
        defaults |= _BRIEF_WAITING
    cores = usable_cores()
    if cores < (os.cpu_count() or 1) and not any(environment.get(name) for name in _COUNT_VARIABLES):
        defaults["OMP_NUM_THREADS"] = str(cores)
    return defaults


def usable_cores() -> int:
    """How many cores this process can keep busy: those that it may run on, within any CPU quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *map(math.ceil, _quotas())])


def _quotas() -> Iterator[float]:
    """The CPU quota, in cores, of each of Linux's control groups that this process is in and that has one."""
    for folder in _cgroup_folders():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # of version 2, and of 1
            with suppress(OSError, ValueError):  # no such file, or "max" for no quota
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:  # version 1 has -1 for no quota
                    yield quota / period


def _cgroup_folders() -> Iterator[Path]:
    """The folders of this process's groups and of all above them. A container shows only the topmost."""
    try:
        memberships = _OWN_CGROUPS.read_text(errors="surrogateescape").splitlines()
    except OSError:  # not Linux
        return
    for membership in memberships:
        controllers, _, path = membership.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):  # version 2 names none
            root, group = _CGROUPS / "cpu" if controllers else _CGROUPS, PurePosixPath(path.lstrip("/"))
            yield from (root / ancestor for ancestor in (group, *group.parents))
