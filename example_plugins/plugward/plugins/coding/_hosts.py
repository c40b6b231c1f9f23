"""The host in a URL, as a program would read it."""

import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase

from plugward.plugins.coding._acts import NAME, UNKNOWN, is_known
from plugward.sdk.text import Secrets

_URL = re.compile(r"(?:[a-z][a-z0-9+.-]*://)?(?:[^/?#]*@)?(\[[^]]*\]|[^/?#:]*)")


def host_of(url: str) -> str:
    if url.lower().startswith("file:"):
        return "localhost"
    found = _URL.match(url.lower())
    # To some programs a backslash ends the host, and to others it does not.
    return found[1].strip("[]").removesuffix(".") if found and "\\" not in found[0] else UNKNOWN


def remote_of(location: str) -> str:
    """The host of a URL or of `user@host:path`, and `""` for a path on this machine."""
    return host_of(location) if re.match(r"[^/:]{2,}:", location) else ""


def carries_data(text: str) -> bool:
    """Whether a URL or a header holds a secret, or something that is only known when it runs."""
    rest = re.sub(r"^(\w+://)?[^\w/]+(?=/|$)", "", text.replace(NAME, ""))  # a base URL is no data
    return not is_known(rest) or Secrets().mask(text) != text


def is_listed(host: str, patterns: Iterable[str]) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        if address.is_loopback or address.is_unspecified:
            return True
    listed = ("localhost", "*.localhost", *patterns)
    return is_known(host) and any(fnmatchcase(host, pattern.lower()) for pattern in listed)
