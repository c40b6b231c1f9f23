"""The functions that conditions have beyond CEL's own. Each refuses what could be read two ways."""

import ntpath
import posixpath
import re
from contextlib import suppress
from urllib.parse import urlsplit

_DRIVE = re.compile(r"[A-Za-z]:[\\/]")


def url_host(url: str) -> str:
    """In lower case and ASCII, without a port. A URL without a scheme is taken for the web's."""
    has_scheme = re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", url)
    with suppress(ValueError):
        parts = urlsplit(url if has_scheme else f"//{url.removeprefix('//')}")
        # To a browser a backslash ends the host, and to Python it does not.
        is_plain = url.isprintable() and not re.search(r"[\\\s]", parts.netloc) and parts.port != 0
        host = (parts.hostname or "").encode("idna").decode().removesuffix(".")
        if is_plain and re.fullmatch(r"[a-z0-9_.-]+|[0-9a-f:.]+", host):
            return host
    raise ValueError("urlHost was given no plain URL")


def in_folder(path: str, folder: str) -> bool:
    """Whether it is the folder or lies below it, with `..` resolved. Links cannot be seen."""
    system = ntpath if _DRIVE.match(folder) else posixpath
    if path.startswith("~") or (system is posixpath and ("\\" in path or _DRIVE.match(path))):
        raise ValueError("inFolder was given a path with `~`, or one for another system")
    if not path or not folder or system.isabs(path) != system.isabs(folder):
        raise ValueError("inFolder needs two absolute paths, or two relative ones")
    below, top = (
        [
            part
            for part in system.normcase(system.normpath(each)).split(system.sep)
            if part not in ("", ".")
        ]
        for each in (path, folder)
    )
    return below[: len(top)] == top and ".." not in below[len(top) :]
