"""The settings, and the wiring."""

import pkgutil
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from plugward.plugins.channels._catalogue import channel_named
from plugward.plugins.channels._commands import register_commands
from plugward.plugins.channels._gateway import Gateway
from plugward.plugins.channels._local import LocalGateway, default_folder
from plugward.plugins.channels._operation import Storage
from plugward.plugins.channels._policy import Policies
from plugward.plugins.channels._registry import Registry
from plugward.plugins.channels._sending import Sender
from plugward.plugins.channels._telegram import BotApi, check_base_url
from plugward.sdk import ConfigError, PluginApi, Subject, plugin

_Seconds = Annotated[float, Meta(gt=0, le=600)]


class Settings(Struct, kw_only=True):
    tools: dict[str, str | list[str]] = {}
    """The patterns of the tools that send on each channel."""
    channel_params: dict[str, str] = {}
    """For a tool that sends on any channel: its pattern, and the param that names the channel."""
    credentials_dir: Path | None = None
    gateway: Any = None
    """A `Gateway`, or `"module:name"` of something that returns one when called."""
    gateway_timeout: _Seconds = 10.0
    send_tool: str = "send_message"
    """Blank offers none."""
    telegram_api: str = "https://api.telegram.org"
    telegram_timeout: _Seconds = 30.0
    max_retry_wait: Annotated[float, Meta(ge=0, le=600)] = 30.0

    def __post_init__(self) -> None:
        check_base_url(self.telegram_api)
        if self.gateway is not None and self.credentials_dir is not None:
            raise ValueError("`credentials_dir` is for the local gateway; drop it or `gateway`")


@plugin("channels", settings=Settings, version="1")
def channels(api: PluginApi[Settings]) -> None:
    settings = api.settings
    storage = Storage(api, _gateway(settings), settings.gateway_timeout)
    bot, policies = BotApi(settings.telegram_api, settings.telegram_timeout), Policies(storage)
    registry = Registry(storage, bot)
    api.expose(registry)
    register_commands(api, registry)

    @api.on_erase
    async def erase_sandbox(subject: Subject) -> int:
        """To this plugin a principal is a sandbox. Its tokens go with its channels."""
        if (sandbox := subject.principal) is None:
            return 0
        if row := await storage.rows.get(sandbox):
            for name in row.channels:  # even an unknown one may have a token
                await registry.remove(sandbox, name)
            await registry.forget(sandbox)
        await storage.journal.require_closed(storage.vault(), sandbox)
        return 1 if row else 0

    for name, tools in settings.tools.items():
        channel = channel_named(name).name
        description = f"Send on {channel} only while it is active"
        api.trusted_tool_policy(channel, description=description, tools=tools)(
            partial(policies.on_channel, channel)
        )
    for tool, param in settings.channel_params.items():
        description = f"Send on the channel in {param!r} only while it is active"
        api.trusted_tool_policy(f"{param} of {tool}", description=description, tools=tool)(
            partial(policies.on_named_channel, param)
        )
    if settings.send_tool:
        description = "Send on telegram only while it is active, and only to allowed chats"
        api.trusted_tool_policy("send", description=description, tools=settings.send_tool)(
            policies.on_telegram_chat
        )
        api.tool(settings.send_tool, description="Send a text message on Telegram")(
            Sender(storage, policies, bot, settings.max_retry_wait).send
        )


def _gateway(settings: Settings) -> Gateway:
    gateway = settings.gateway
    if gateway is None:
        return LocalGateway(settings.credentials_dir or default_folder())
    if isinstance(gateway, str):
        try:
            factory = pkgutil.resolve_name(gateway)
        except (ImportError, AttributeError, ValueError) as error:
            raise ConfigError(f"the gateway {gateway!r} cannot be imported: {error}") from None
        gateway = factory()
    if not isinstance(gateway, Gateway):
        raise ConfigError(
            "a gateway has `serves_nemoclaw`, `alive`, `probe`, `put`, `delete` and `resolve`,"
            f" and {type(gateway).__name__} does not"
        )
    return gateway
