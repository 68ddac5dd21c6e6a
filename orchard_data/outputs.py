"""Outputs appear whole or not at all, and replace only what we wrote."""

from __future__ import annotations

import json
import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from orchard_data.errors import InputError

INVENTORY = ".orchard.json"
INVENTORY_VERSION = 1


def write_atomic(path: Path, content: bytes | str) -> None:
    """Write a file under a temporary name, then move it into place. Text is UTF-8 with no translation."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error


@contextmanager
def exclusive(out: Path) -> Iterator[None]:
    """Hold the right to write `out`; a second process is refused. The system frees it after a kill."""
    from filelock import FileLock, Timeout

    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out.with_name(f".{out.name}.busy"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(out, "another command is writing here", "Wait for it to finish.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def staged_folder(out: Path, kind: str, adopt: Collection[str] = ()) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `out` if the block ends without an error.

    `out` must be absent, empty or an earlier output of the same `kind`, and stays readable meanwhile.
    Files that others added to it are carried over. Files named in `adopt` count as ours.
    """
    out = out.resolve()
    staging, retired = (out.with_name(f".{out.name}.orchard-{role}") for role in ("new", "old"))
    with exclusive(out):
        if retired.exists() and not out.exists():  # Killed between the two renames below.
            retired.rename(out)
        for leftover in (staging, retired):
            shutil.rmtree(leftover, ignore_errors=True)
        ours = _our_files(out, kind, adopt)
        staging.mkdir()
        try:
            yield staging
            written = _files_under(staging)
            inventory = {"format_version": INVENTORY_VERSION, "kind": kind, "files": sorted(written)}
            (staging / INVENTORY).write_bytes(json.dumps(inventory, indent=0).encode())
            for name in _files_under(out) - ours:
                if name in written:
                    raise InputError(out / name, "is not ours and would be overwritten", "Move it away.")
                (staging / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(out / name, staging / name, follow_symlinks=False)
            if out.exists():
                out.rename(retired)
            staging.rename(out)
            shutil.rmtree(retired, ignore_errors=True)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _our_files(out: Path, kind: str, adopt: Collection[str]) -> set[str]:
    remedy = "Choose a new or empty folder with --out."
    if Path.cwd().is_relative_to(out):
        raise InputError(out, "holds the working folder, so it cannot be replaced", remedy)
    if not (out / INVENTORY).is_file():
        if out.is_file() or (out.exists() and any(entry.name not in adopt for entry in out.iterdir())):
            raise InputError(out, f"holds files that are not an earlier {kind}", remedy)
        return set(adopt)
    try:
        inventory = json.loads((out / INVENTORY).read_bytes())
        found, files = inventory["kind"], inventory["files"]
    except (ValueError, KeyError, TypeError):
        raise InputError(out / INVENTORY, "is damaged", remedy) from None
    if found != kind:
        raise InputError(out, f"holds an earlier {found}", remedy)
    return {INVENTORY, *files, *adopt}


def _files_under(root: Path) -> set[str]:
    """Return the relative POSIX names of files and links, without following links."""
    names: set[str] = set()
    folders = [""] if root.is_dir() else []
    while folders:
        prefix = folders.pop()
        with os.scandir(root / prefix) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{prefix}{entry.name}/")
                else:
                    names.add(prefix + entry.name)
    return names
