"""The control groups whose limits bind this process: a container's, or a job's under systemd or Slurm."""

from contextlib import suppress
from pathlib import Path, PurePosixPath

ROOT, OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cgroup_folders(controller: str) -> list[Path]:
    """The folders of the process's group and of all above it, in cgroups 2 and 1. Some may not exist."""
    groups = {"": "/", controller: "/"}  # a container sees its own group at the root
    with suppress(OSError, ValueError):
        for line in OWN_GROUPS.read_text("utf-8").splitlines():
            _, controllers, group = line.split(":", 2)
            groups |= {name: group for name in controllers.split(",") if name in groups}
    inner = {name: PurePosixPath(group.lstrip("/")) for name, group in groups.items()}
    return [ROOT / name / folder for name, group in inner.items() for folder in (group, *group.parents)]
