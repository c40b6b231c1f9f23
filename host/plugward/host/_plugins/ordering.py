"""The load order: as listed, except that a plugin follows those it requires."""

from collections.abc import Mapping, Sequence


def in_dependency_order(requires: Mapping[str, Sequence[str]]) -> tuple[list[str], dict[str, str]]:
    """Return the order, and a message for each plugin that is left out for closing a cycle."""
    order: list[str] = []
    cycles: dict[str, str] = {}

    def visit(id: str, path: list[str]) -> None:
        if id in path:
            cycles[id] = "its requirements form a cycle: " + " -> ".join(
                [*path[path.index(id) :], id]
            )
        elif id in requires and id not in order and id not in cycles:
            for required in requires[id]:
                visit(required, [*path, id])
            if id not in cycles:
                order.append(id)

    for id in requires:
        visit(id, [])
    return order, cycles
