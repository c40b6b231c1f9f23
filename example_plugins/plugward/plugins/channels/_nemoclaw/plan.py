"""Validating a messaging plan, and reading from it the little that the registry keeps.

Newer versions save a compact plan, without what they can derive from their manifests. So most
fields may be missing, but one that is there must be right.
"""

import re

from plugward.plugins.channels._catalogue import CATALOGUE, quoted
from plugward.plugins.channels._inputs import is_fingerprint
from plugward.plugins.channels._nemoclaw.document import Node
from plugward.plugins.channels._nemoclaw.manifests import (
    AGENTS,
    MANIFESTS,
    WORKFLOWS,
    is_placeholder,
)
from plugward.plugins.channels._nemoclaw.reading import Reading

_OWN = "one of the plan's channels"
_CHANNEL_ID = re.compile(r"[a-z][a-z0-9_-]{0,63}")
_TOKENS = {token.key for channel in CATALOGUE.values() for token in channel.tokens}


def read_plan(plan: Node, sandbox: str, owner_agent: object) -> Reading:
    """Raises `InvalidFile` at the first rule that the plan breaks."""
    plan["schemaVersion"].must_be(1)
    plan["sandboxName"].must_be(sandbox)
    agent = plan["agent"].one_of(AGENTS)
    if owner_agent is not None and agent != owner_agent:
        plan["agent"].refuse("must be the sandbox's agent")
    plan["workflow"].one_of(WORKFLOWS)

    channels: dict[str, Node] = {}
    for node in plan["channels"].items():
        if not _CHANNEL_ID.fullmatch(name := node["channelId"].expect(str)):
            node["channelId"].refuse("must be a channel's name, in lower case")
        if channels.setdefault(name, node) is not node:
            node["channelId"].refuse("repeats a channel")
    paused = [node.one_of(channels, _OWN) for node in plan["disabledChannels"].items()]
    if len(set(paused)) < len(paused):
        plan["disabledChannels"].refuse("repeats a channel")

    reading = Reading()
    for name, node in channels.items():
        _read_channel(node, name, name in paused, reading)
    _read_bindings(plan["credentialBindings"], sandbox, channels, reading)
    if not plan["networkPolicy"].left_out:
        _check_policy(plan["networkPolicy"], agent, channels)
    # These are NemoClaw's instructions to itself. None is kept or run, so it is enough here that
    # each belongs to a channel of the plan.
    for field in ("agentRender", "buildSteps", "stateUpdates", "healthChecks"):
        for step in plan[field].any_items():
            _check_handler(step, step["channelId"].one_of(channels, _OWN))
    return reading


def _read_channel(channel: Node, name: str, listed_as_paused: bool, reading: Reading) -> None:
    for hook in channel["hooks"].any_items():
        hook["channelId"].must_be(name)
        hook["handler"].expect(str)
        _check_handler(hook, name)
    inputs: dict[str, Node] = {}
    for node in channel["inputs"].any_items():
        if inputs.setdefault(node["inputId"].expect(str), node) is not node:
            node["inputId"].refuse("repeats an input")
        _read_input(node, name, reading)
    if name not in MANIFESTS:
        reading.dropped.append(f"{channel.path}, as there is no channel {quoted(name)}")
        return

    channel["authMode"].may_be(MANIFESTS[name].auth_mode)
    channel["selected"].flag(True)
    configured = channel["configured"].flag(True)
    active = channel["active"].flag(configured and _has_what_it_needs(name, inputs))
    stopped = channel["disabled"].flag(False), channel["pendingRemoval"].flag(False)
    active = active and not any(stopped) and not listed_as_paused
    if configured:
        reading.states[name] = "active" if active else "paused"
    elif active:
        reading.states[name] = "disputed"


def _has_what_it_needs(channel: str, inputs: dict[str, Node]) -> bool:
    """How NemoClaw decides on a channel that was saved without `active`."""
    return all(
        id in inputs
        and (inputs[id]["credentialAvailable"].flag(False) or inputs[id]["value"].present)
        for id, declared in MANIFESTS[channel].inputs.items()
        if declared.required
    )


def _read_input(node: Node, channel: str, reading: Reading) -> None:
    node["channelId"].may_be(channel)
    known = channel in MANIFESTS
    declared = MANIFESTS[channel].inputs.get(node["inputId"].expect(str)) if known else None
    kind = "secret" if declared and declared.credential_id else "config"
    if declared:
        node["kind"].may_be(kind)
    elif node["kind"].present:
        kind = node["kind"].one_of(("secret", "config"))
    if kind == "secret" and node["value"].present:
        node["value"].refuse("must not be there: a secret never has a value")
    if declared:
        node["required"].may_be(declared.required)
        node["sourceEnv"].may_be(declared.key)
        node["statePath"].may_be(declared.state_path)
        if node["value"].present:
            reading.config[declared.key] = node["value"].value
    elif known:
        reading.dropped.append(f"{node.path}, which is not an input of {channel}")


def _read_bindings(
    bindings: Node, sandbox: str, channels: dict[str, Node], reading: Reading
) -> None:
    seen = set()
    for binding in bindings.any_items():
        channel, env_key = binding["channelId"].one_of(channels, _OWN), binding["providerEnvKey"]
        if channel not in MANIFESTS:
            if env_key.expect(str) in _TOKENS:  # skipping it would hide a claim on that token
                env_key.refuse("must not be another channel's token")
            continue
        tokens = {token.key: token for token in CATALOGUE[channel].tokens}
        key = env_key.one_of(tokens, f"a token of {channel}")
        id, secret = next(pair for pair in MANIFESTS[channel].inputs.items() if pair[1].key == key)
        binding["sourceInput"].may_be(id)
        binding["credentialId"].may_be(secret.credential_id)
        binding["providerName"].may_be(sandbox + tokens[key].suffix)
        if (text := binding["placeholder"]).present and not is_placeholder(text.expect(str), key):
            text.refuse(f"must be the placeholder of {key}")
        if key in seen:
            binding.refuse("repeats a credential")
        seen.add(key)
        if (hash := binding["credentialHash"]).present:
            if not is_fingerprint(hash.value):
                hash.refuse("must be a SHA-256 hash in lower-case hex")
            reading.hashes[key] = hash.expect(str)


def _check_policy(policy: Node, agent: str, channels: dict[str, Node]) -> None:
    entries = [(e["channelId"].one_of(channels, _OWN), e) for e in policy["entries"].any_items()]
    # What a channel that we do not know calls its presets cannot be checked.
    foreign = [entry["presetName"].expect(str) for name, entry in entries if name not in MANIFESTS]
    for preset in policy["presets"].any_items():
        preset.one_of([*channels, *foreign], f"the preset of {_OWN}")
    for channel, entry in entries:
        if manifest := MANIFESTS.get(channel):
            alias = (manifest.agent_policy_keys or {}).get(agent)
            entry["presetName"].must_be(channel)
            entry["policyKeys"].must_be(alias or manifest.policy_keys)
            entry["source"].must_be("agent-alias" if alias else "manifest")


def _check_handler(step: Node, channel: str) -> None:
    handler = step["handler"]
    if handler.present and not handler.expect(str).startswith(("common.", f"{channel}.")):
        handler.refuse(f"must be a common handler or one of {channel}'s")
