"""Finding out at set-up whether a framework is there, and is one that we can guard."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from plugward.sdk import MissingExtraError, UsageError


@contextmanager
def needs_extra(extra: str, feature: str, *packages: str) -> Iterator[None]:
    """Around a framework's imports. Any other import error keeps its own message."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in packages:
            raise
        raise MissingExtraError.of(extra, feature) from error


def rely_on(framework: str, probes: Mapping[str, Callable[[], object]]) -> None:
    """Require private names, without which calls would go unchecked. Each probe tries one out."""
    for name, probe in probes.items():
        cause = None
        try:
            if probe():
                continue
        except (AttributeError, ImportError, KeyError, TypeError) as error:
            cause = error
        raise UsageError(
            f"this version of {framework} cannot be guarded, because its `{name}` is gone or has"
            " changed; use the version that the adapter's page names",
            code="unsupported_framework",
        ) from cause
