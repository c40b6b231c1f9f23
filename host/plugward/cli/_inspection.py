"""What `plugward plugins inspect` found, in words. All of it is a stranger's text."""

from collections.abc import Iterator
from typing import Any

from plugward.cli import _output

Row = tuple[str, str, str]

_GUARDS = {"hook": "hook", "policy": "policy", "after": "after-hook"}


def rows(found: dict[str, Any]) -> Iterator[Row]:
    """The kind, name and details of each thing that the plugin declares."""
    for guard in found["guards"]:
        yield _GUARDS[guard["kind"]], guard["id"], _join(_sees(guard), guard["description"])
    yield from (("tool filter", id, "may hide tools from the model") for id in found["filters"])
    for state in found["extensions"]:
        slot = state["slot_key"] and f"shown as the slot {state['slot_key']}"
        shared = state["inherit"] and "shared with sub-agents"
        yield "session state", state["namespace"], _join(state["description"], shared, slot)
    for keys in found["keyed"]:
        by = keys["keyed_by"] and f"by {keys['keyed_by']}"
        yield "keyed state", keys["namespace"], _join(by, _lifetime(keys))
    for kind in ("tool", "action"):
        for each in found[f"{kind}s"]:
            params = ", ".join(_properties(each["schema"]))
            yield kind, f"{each['name']}({params})", each["description"]
    for job in found["jobs"]:
        every, on = job["every"] and f"at {job['every']}", job["event"] and f"on {job['event']}"
        yield "job", job["name"], every or on or "when it queues one"
    yield from (("service", id, "runs as long as the host") for id in found["services"])
    yield from (("event", name, "") for name in dict.fromkeys(found["events"]))
    if found["erasers"]:
        yield "eraser", "", "takes part in erasures"
    for name, schema in _properties(found["settings"]).items():
        yield "setting", name, _setting(schema)
    yield from (("requires", id, "") for id in found["requires"])
    if found["needs_trust"]:
        yield "needs", "trusted", "for its policies"
    yield from (("grant", grant, use) for grant, use in found["grants"].items())
    yield from (("not isolable", what, "") for what in found["cannot_cross"])
    yield from (("warning", "", text) for text in (*found["warnings"], *found["rejected"].values()))


def config(found: dict[str, Any], source: str | None) -> Iterator[str]:
    """The table that would run it with all that it can use."""
    yield f"[plugins.{_output.brief(found['id']) if '.' in found['id'] else found['id']}]"
    isolable = not found["cannot_cross"]
    if not isolable:
        yield "# It cannot be isolated, so it would run inside your server, with all its rights."
    tools = [tool["name"] for tool in found["tools"]]
    keys = {"source": source, "isolated": isolable, "trusted": found["needs_trust"]}
    keys |= {"grants": list(found["grants"]), "allow.tools": isolable and tools}
    yield from (f"{key} = {_output.brief(value)}" for key, value in keys.items() if value)


def _sees(guard: dict[str, Any]) -> str:
    tools = "every tool" if guard["tools"] is None else ", ".join(guard["tools"])
    models = guard["models"] and f"the models {', '.join(guard['models'])}"
    return "on " + " and ".join(filter(None, (tools, models)))


def _lifetime(keys: dict[str, Any]) -> str:
    if keys["ttl"]:
        return f"kept for {keys['ttl']:g} s"
    if keys["scope"] == "session":
        return "goes with its session"
    return "kept until it lapses" if keys["lapses"] else "kept for good"


def _properties(schema: Any) -> dict[str, Any]:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties if isinstance(properties, dict) else {}


def _setting(schema: Any) -> str:
    if not isinstance(schema, dict):
        return ""
    default = "default" in schema and f"by default {_output.brief(schema['default'], 80)}"
    return _join(schema.get("type"), schema.get("description"), default)


def _join(*parts: object) -> str:
    return "; ".join(str(part) for part in parts if part)
