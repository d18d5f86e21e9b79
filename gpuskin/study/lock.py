"""Keeping a second command out of an output folder."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gpuskin.errors import OutputError, UsageError
from gpuskin.io.output import remove_partial_files, writing
from gpuskin.study.items import Request
from gpuskin.study.records import RECORDS

LOCK, LEASE = Path(RECORDS, "lock"), Path(RECORDS, "lease")
# How a file system without locks refuses one, as some Lustre and NFS mounts do.
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
LEASE_SECONDS = 20.0


def _acquire(out: Path) -> Any:
    """Take the operating system's lock, which ends with the process, however that ends.

    On a file system without locks, take a lease: a file that its holder keeps renewing. One that is
    not renewed for `LEASE_SECONDS` was left by a dead process, and is taken over.
    """
    from filelock import FileLock, SoftFileLease

    lock: Any = FileLock(out / LOCK, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
        lock = SoftFileLease(out / LEASE, lease_duration=LEASE_SECONDS)
        lock.acquire(timeout=1.5 * LEASE_SECONDS)
        (out / LOCK).touch()
    return lock


@contextmanager
def holding(request: Request) -> Iterator[None]:
    """Keep other commands out of the output folder. If nothing gets written, leave no trace."""
    from filelock import Timeout

    out = request.out
    if out.resolve() in {path.resolve() for path in request.inputs}:
        raise UsageError(f"{out}: is an input, and inputs are never changed; choose another -o")
    if out.exists() and not out.is_dir():
        raise OutputError(f"{out}: is a file, but -o names a folder")
    created = [folder for folder in (out / LOCK).parents if not folder.exists()]
    with writing(out):
        (out / RECORDS).mkdir(parents=True, exist_ok=True)
        try:
            lock = _acquire(out)
        except Timeout:
            raise OutputError(
                f"{out}: another gpuskin command is writing there; wait, or choose another -o"
            ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            if all(file in (out / LOCK, out / LEASE) for file in (out / RECORDS).iterdir()):
                (out / LOCK).unlink()
        lock.release()
        with suppress(OSError):
            for folder in created:
                folder.rmdir()


def check_held(out: Path) -> None:
    """Raise an error if the folder that `holding` took has since been removed."""
    if not (out / LOCK).exists():
        raise OutputError(f"{out}: was removed while gpuskin was writing to it; run this again")


def tidy(folders: Iterable[Path]) -> None:
    """Remove the unfinished files of a killed process. The caller must hold the lock."""
    for folder in set(folders):
        remove_partial_files(folder)
        remove_partial_files(folder / RECORDS)
