"""Expanding folders and archives into the recordings that they hold."""

import os
from pathlib import PurePath

from buswarden.capture.formats.registry import BINARY_FORMATS
from buswarden.capture.labels import SIDECAR_SUFFIX, is_label_file
from buswarden.capture.source import Source, is_url, remote_system
from buswarden.common.errors import BuswardenError, log
from buswarden.common.text import counted, listed

_PACKED = (".gz", ".xz", ".bz2")
# A file that is named like data is never passed over, so that a damaged one gets its error.
_DATA = (".log", ".asc", ".blf", ".trc", ".mf4", ".mdf", ".crtd", ".parquet", ".xlsx")
_TABULAR = (".csv", ".tsv")
_NOT_DATA = (
    SIDECAR_SUFFIX, ".json", ".jsonl", ".md", ".dbc", ".model", ".html", ".pdf", ".png", ".toml",
    ".py", ".c", ".h",
)  # fmt: skip


def expand(name: str) -> list[str]:
    """The recordings that a name stands for: itself, unless it is a folder or an archive."""
    files = _files_in(name)
    if files is None:
        return [name]
    kept: list[str] = []
    passed: list[str] = []
    while files:
        file = files.pop()
        if file.lower().endswith(".zip") and len(members := _members(file)) > 1:
            files += members
        else:
            (kept if _is_recording(file) else passed).append(file)
    if not kept:
        others = f", only {counted(len(passed), 'other file')}" if passed else ""
        raise BuswardenError(f"{name}: holds no captures or tables{others}.")
    if passed:
        names = listed([PurePath(file).name for file in sorted(passed)], 3)
        log.info("%s: passed over %s (%s).", name, counted(len(passed), "other file"), names)
    return sorted(kept)


def _files_in(name: str) -> list[str] | None:
    if os.path.isdir(name):
        return _walk(name, set())
    if is_url(name):
        system, path = remote_system(name)
        if system.isdir(path):
            return [
                name.rstrip("/") + found[len(path.rstrip("/")) :] for found in system.find(path)
            ]
    if name == "-" or name.lower().endswith(_DATA + _TABULAR + _PACKED):
        return None
    members = _members(name)
    return members if len(members) > 1 or (members and not Source(name).exists()) else None


def _walk(folder: str, visited: set[str]) -> list[str]:
    visited.add(os.path.realpath(folder))
    files = []
    for entry in os.scandir(folder):
        if not entry.is_dir():
            files.append(entry.path)
        elif not entry.name.startswith(".") and os.path.realpath(entry.path) not in visited:
            files += _walk(entry.path, visited)
    return files


def _members(name: str) -> list[str]:
    try:
        return Source(name).members()
    except BuswardenError:  # opening it will say why
        return []


def is_named_like_data(name: str) -> bool:
    return _unpacked_name(name).endswith(_DATA)


def _unpacked_name(name: str) -> str:
    base = PurePath(name).name.lower()
    return base.rpartition(".")[0] if base.endswith(_PACKED) else base


def _is_recording(name: str) -> bool:
    base = _unpacked_name(name)
    if base.startswith((".", "~$")) or base.endswith(_NOT_DATA):
        return False
    if base.endswith(_DATA):
        return True
    source = Source(name)
    if source.is_stream:
        return False
    try:
        if is_label_file(source):
            return False
    except BuswardenError:  # opening it will say why
        return True
    return base.endswith(_TABULAR) or _has_rows(source.head)


def _has_rows(head: bytes) -> bool:
    """Tell data under any name from a licence, a note or a picture."""
    if head.startswith(tuple(BINARY_FORMATS)):
        return True
    digits = len(head) - len(head.translate(None, b"0123456789"))
    return b"\0" not in head and digits > len(head) / 8
