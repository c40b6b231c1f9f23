"""Validating a messaging plan, and reading from it the little that the registry keeps."""

from plugward.plugins.channels._catalogue import CATALOGUE
from plugward.plugins.channels._inputs import is_fingerprint
from plugward.plugins.channels._nemoclaw.document import Node
from plugward.plugins.channels._nemoclaw.manifests import AGENTS, MANIFESTS, WORKFLOWS, placeholder
from plugward.plugins.channels._nemoclaw.reading import Reading

_OWN = "one of the plan's channels"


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
        name = node["channelId"].one_of(CATALOGUE)
        if channels.setdefault(name, node) is not node:
            node["channelId"].refuse("repeats a channel")
    paused = [node.one_of(channels, _OWN) for node in plan["disabledChannels"].items()]
    if len(set(paused)) < len(paused):
        plan["disabledChannels"].refuse("repeats a channel")

    reading = Reading()
    for name, node in channels.items():
        _read_channel(node, name, name in paused, reading)
    _read_bindings(plan["credentialBindings"], sandbox, channels, reading)
    _check_policy(plan["networkPolicy"], agent, channels)
    # These are NemoClaw's instructions to itself. None is kept or run, so it is enough here that
    # each belongs to a channel of the plan.
    for field in ("agentRender", "buildSteps", "stateUpdates", "healthChecks"):
        for step in plan[field].items():
            _check_handler(step, step["channelId"].one_of(channels, _OWN))
    return reading


def _read_channel(channel: Node, name: str, listed_as_paused: bool, reading: Reading) -> None:
    channel["authMode"].must_be(MANIFESTS[name].auth_mode)
    active, _, configured, disabled = (
        channel[flag].expect(bool) for flag in ("active", "selected", "configured", "disabled")
    )
    active = active and not disabled and not listed_as_paused
    if configured:
        reading.states[name] = "active" if active else "paused"
    elif active:
        reading.states[name] = "disputed"
    for hook in channel["hooks"].items():
        hook["channelId"].must_be(name)
        hook["handler"].expect(str)
        _check_handler(hook, name)
    seen = set()
    for node in channel["inputs"].items():
        if (id := node["inputId"].expect(str)) in seen:
            node["inputId"].refuse("repeats an input")
        seen.add(id)
        _read_input(node, name, id, reading)


def _read_input(node: Node, channel: str, id: str, reading: Reading) -> None:
    node["channelId"].must_be(channel)
    if node["kind"].one_of(("secret", "config")) == "secret" and node["value"].present:
        node["value"].refuse("must not be there: a secret never has a value")
    if (declared := MANIFESTS[channel].inputs.get(id)) is None:
        reading.dropped.append(f"{node.path}, which is not an input of {channel}")
        return
    node["kind"].must_be("secret" if declared.credential_id else "config")
    node["required"].must_be(declared.required)
    node["sourceEnv"].must_be(declared.key)
    node["statePath"].must_be(declared.state_path)
    if node["value"].present:
        reading.config[declared.key] = node["value"].value


def _read_bindings(
    bindings: Node, sandbox: str, channels: dict[str, Node], reading: Reading
) -> None:
    seen = set()
    for binding in bindings.items():
        channel = binding["channelId"].one_of(channels, _OWN)
        secrets = {id: i for id, i in MANIFESTS[channel].inputs.items() if i.credential_id}
        secret = secrets[binding["sourceInput"].one_of(secrets, f"a secret input of {channel}")]
        token = next(token for token in CATALOGUE[channel].tokens if token.key == secret.key)
        binding["credentialId"].must_be(secret.credential_id)
        binding["providerEnvKey"].must_be(token.key)
        binding["providerName"].must_be(sandbox + token.suffix)
        binding["placeholder"].must_be(placeholder(token.key))
        if token.key in seen:
            binding.refuse("repeats a credential")
        seen.add(token.key)
        if (hash := binding["credentialHash"]).present:
            if not is_fingerprint(hash.value):
                hash.refuse("must be a SHA-256 hash in lower-case hex")
            reading.hashes[token.key] = hash.expect(str)


def _check_policy(policy: Node, agent: str, channels: dict[str, Node]) -> None:
    for preset in policy["presets"].items():
        preset.one_of(channels, f"the preset of {_OWN}")
    for entry in policy["entries"].items():
        channel = entry["channelId"].one_of(channels, _OWN)
        alias = (MANIFESTS[channel].agent_policy_keys or {}).get(agent)
        entry["presetName"].must_be(channel)
        entry["policyKeys"].must_be(alias or MANIFESTS[channel].policy_keys)
        entry["source"].must_be("agent-alias" if alias else "manifest")


def _check_handler(step: Node, channel: str) -> None:
    handler = step["handler"]
    if handler.present and not handler.expect(str).startswith(("common.", f"{channel}.")):
        handler.refuse(f"must be a common handler or one of {channel}'s")
