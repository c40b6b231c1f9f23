"""A Bot API on loopback, a gateway and a store that can fail, and NemoClaw's shapes."""

import hashlib
import json
import re
import threading
from contextlib import asynccontextmanager, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest

from plugward.host import Host
from plugward.sdk import PlugwardError, StoreError
from plugward.stores import MemoryStore

TOKEN = "123456789:AA" + "made-up-one_" * 3
OTHER_TOKEN = "987654321:AA" + "made-up-two_" * 3
TELEGRAM = {"TELEGRAM_BOT_TOKEN": TOKEN}
OTHER_TELEGRAM = {"TELEGRAM_BOT_TOKEN": OTHER_TOKEN}
SLACK = {"SLACK_BOT_TOKEN": "xoxb-made-up-bot", "SLACK_APP_TOKEN": "xapp-made-up-app"}
OTHER_SLACK = {key: value + "-2" for key, value in SLACK.items()}
CHANNELS = ["discord", "slack", "telegram", "wechat", "whatsapp"]
TOOLS = {name: f"{name}_*" for name in CHANNELS}


def sha256(token):
    return hashlib.sha256(token.encode()).hexdigest()


@contextmanager
def refused(code, match=None):
    with pytest.raises(PlugwardError, match=match) as caught:
        yield caught
    assert caught.value.code == code, caught.value


def failure(status, description, **parameters):
    reply = {"ok": False, "error_code": status, "description": description}
    return status, reply | ({"parameters": parameters} if parameters else {})


def flood(seconds):
    return failure(429, f"Too Many Requests: retry after {seconds}", retry_after=seconds)


class BotServer(ThreadingHTTPServer):
    """`getMe` and `sendMessage` as published. Items of `script` stand in for the next replies."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.released = threading.Event()
        self.reset()

    def reset(self):
        self.released.set()
        self.released = threading.Event()
        self.script, self.requests, self.delivered, self.previewed = [], [], [], []

    def answer(self, token, method, params):
        if token not in (TOKEN, OTHER_TOKEN):
            return failure(401, "Unauthorized")
        if method == "getMe":
            user = {"id": 1, "is_bot": True, "first_name": "Bot", "username": "made_up_bot"}
            return 200, {"ok": True, "result": user}
        if not params["text"].strip():
            return failure(400, "Bad Request: message text is empty")
        if len(params["text"].encode("utf-16-le")) > 2 * 4096:
            return failure(400, "Bad Request: message is too long")
        self.delivered.append((params["chat_id"], params["text"]))
        if not params.get("link_preview_options", {}).get("is_disabled"):
            self.previewed += [word for word in params["text"].split() if "://" in word]
        chat = {"id": params["chat_id"], "type": "private"}
        message = {"message_id": len(self.delivered), "date": 1, "chat": chat}
        return 200, {"ok": True, "result": message | {"text": params["text"]}}

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        token, method = map(unquote, re.fullmatch("/bot([^/]+)/(\\w+)", self.path).groups())
        assert self.headers["Content-Type"] == "application/json"
        params = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append((token, method))
        reply = server.script.pop(0) if server.script else None
        reply = reply() if callable(reply) else reply
        if reply == "stall":
            server.released.wait()
        if reply in ("stall", "hang up"):
            return
        status, body = reply or server.answer(token, method, params)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Location", server.url + "/botelsewhere/getMe")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_CONNECT(self):
        self.server.requests.append(("CONNECT", self.path))
        self.send_error(403)

    def log_message(self, *_):
        pass


class FakeGateway:
    """Stands for the gateway that NemoClaw used. `before(verb, name)` may raise or wait."""

    serves_nemoclaw = True

    def __init__(self):
        self.secrets, self.calls, self.up, self.before = {}, [], True, None

    def fail(self, verb, part=""):
        async def before(called, name):
            if called == verb and part in name:
                raise RuntimeError(f"the backend says no to {TOKEN}")

        self.before = before

    async def _enter(self, verb, name=""):
        self.calls.append(verb)
        if self.before:
            await self.before(verb, name)

    async def alive(self):
        await self._enter("alive")
        return self.up

    async def probe(self, name):
        await self._enter("probe", name)
        return "present" if name in self.secrets else "absent"

    async def put(self, name, key, secret):
        assert name not in self.secrets
        self.secrets[name] = secret  # first, as when only the answer is lost
        await self._enter("put", name)

    async def delete(self, name):
        await self._enter("delete", name)
        self.secrets.pop(name, None)

    async def resolve(self, name):
        await self._enter("resolve", name)
        return self.secrets.get(name)


class FlakyStore(MemoryStore):
    """`fault` strikes the next commit of a sandbox's row."""

    fault = None
    down = False

    async def commit(self, batch):
        fault = None
        if any("/sandboxes/" in key for key in batch.writes):
            fault, self.fault = self.fault, None
        if fault == "refuse" or (self.down and batch.writes):
            raise StoreError("the disk is full")
        if fault in (None, "lose the answer", "lose the answer and go down"):
            await super().commit(batch)
        if fault:
            self.down = fault.endswith("go down")
            code = "store_unavailable" if fault == "go down" else "commit_unknown"
            raise StoreError("the connection was lost", code=code)


async def records(store):
    """Everything that the plugin has stored, with revisions."""
    found = await store.scan("", limit=10_000)
    return {key: value for key, value in found.items() if re.search("/(sandboxes|changes)/", key)}


@asynccontextmanager
async def open_host(store, bot_url, *, clock=None, plugins=(), **settings):
    settings = {"telegram_api": bot_url, "tools": TOOLS} | settings
    options = {"settings": {"channels": settings}, "clock": clock, "background": False}
    async with Host(store, plugins=["channels", *plugins], **options) as host:
        yield host


async def states(registry, sandbox):
    status = await registry.status(sandbox)
    return {name: channel.state for name, channel in status.sandboxes[sandbox].channels.items()}


async def check(host, sandbox, channel="telegram"):
    return await host.check("chat", f"{channel}_post", {}, principal=sandbox)


def tokens_in(folder):
    return sorted(path.read_text() for path in Path(folder).glob("*"))


def registry_file(folder, **rows):
    path = folder / "sandboxes.json"
    path.write_text(json.dumps({"sandboxes": rows, "defaultSandbox": None}, indent=2))
    return path


def flat_row(**fields):
    """Telegram, active and with config, and WhatsApp, paused."""
    return {
        "agent": "openclaw",
        "messagingChannels": ["telegram", "whatsapp"],
        "disabledChannels": ["whatsapp"],
        "messagingChannelConfig": {"TELEGRAM_ALLOWED_IDS": "11,22"},
        "providerCredentialHashes": {"TELEGRAM_BOT_TOKEN": sha256(TOKEN)},
    } | fields


def plan(sandbox):
    """The twin of `flat_row`."""
    flags = {"active": True, "selected": True, "configured": True, "disabled": False}
    ours = {"channelId": "telegram"}
    secret = {"inputId": "botToken", "kind": "secret", "sourceEnv": "TELEGRAM_BOT_TOKEN"}
    config = {"inputId": "allowedIds", "kind": "config", "sourceEnv": "TELEGRAM_ALLOWED_IDS"}
    config |= {"required": False, "statePath": "allowedIds.telegram", "value": "11,22"}
    telegram = ours | flags | {"authMode": "token-paste"}
    telegram["inputs"] = [ours | secret | {"required": True}, ours | config]
    telegram["hooks"] = [ours | {"id": "paste", "phase": "enroll", "handler": "common.tokenPaste"}]
    whatsapp = flags | {"channelId": "whatsapp", "authMode": "in-sandbox-qr", "hooks": []}
    whatsapp |= {"active": False, "disabled": True, "inputs": []}
    binding = {
        "credentialId": "telegramBotToken",
        "sourceInput": "botToken",
        "providerName": f"{sandbox}-telegram-bridge",
        "providerEnvKey": "TELEGRAM_BOT_TOKEN",
        "placeholder": "openshell:resolve:env:TELEGRAM_BOT_TOKEN",
        "credentialHash": sha256(TOKEN),
    }
    entry = {"presetName": "telegram", "policyKeys": ["telegram_bot"], "source": "manifest"}
    return {
        "schemaVersion": 1,
        "sandboxName": sandbox,
        "agent": "openclaw",
        "workflow": "add-channel",
        "channels": [telegram, whatsapp],
        "disabledChannels": ["whatsapp"],
        "credentialBindings": [ours | binding],
        "networkPolicy": {"presets": ["telegram"], "entries": [ours | entry]},
        "agentRender": [ours | {"kind": "json-fragment", "target": "openclaw.json"}],
        "buildSteps": [],
        "stateUpdates": [],
        "healthChecks": [],
    }


def plan_row(sandbox):
    return {"agent": "openclaw", "messaging": {"schemaVersion": 1, "plan": plan(sandbox)}}


def legacy_row():
    return {"model": "m", "policies": ["telegram"]}
