"""The functions that conditions have beyond CEL's own. Each refuses what could be read two ways."""

import ntpath
import posixpath
import re
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

_DRIVE = re.compile(r"[A-Za-z]:[\\/]")
_NUMBER = re.compile(r"\d+|0x[0-9a-f]*")
_SPELT_TWO_WAYS = frozenset("\u00df\u03c2")  # by the two versions of IDNA, which are both in use


def url_host(url: str) -> str:
    """In lower case and ASCII, without a port. A URL without a scheme is taken for the web's."""
    has_scheme = re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", url)
    with suppress(ValueError):
        parts = urlsplit(url if has_scheme else f"//{url.removeprefix('//')}")
        # To a browser a backslash ends the host, and to Python it does not.
        is_plain = url.isprintable() and not re.search(r"[\\\s]", parts.netloc) and parts.port != 0
        host = (parts.hostname or "").encode("idna").decode().removesuffix(".")
        # Without `//`, what looks like a user may be a scheme, as in file:x@example.com/../a.
        is_plain = is_plain and bool(has_scheme or parts.password is None)
        is_plain = is_plain and _SPELT_TWO_WAYS.isdisjoint(parts.hostname or "")
        if is_plain and re.fullmatch(r"[a-z0-9_.-]+|[0-9a-f:.]+", host):
            # A client also takes 192.513 and 0xc0000201 for 192.0.2.1, which `ip_address` refuses.
            is_address = ":" in host or _NUMBER.fullmatch(host.rpartition(".")[2])
            return _address(host) if is_address else host
    raise ValueError("urlHost was given no plain URL")


def _address(host: str) -> str:
    address = ip_address(host)
    return str(getattr(address, "ipv4_mapped", None) or address)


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
