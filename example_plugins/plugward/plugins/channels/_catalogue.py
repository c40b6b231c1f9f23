"""The channels that exist, with their credentials, config and hosts."""

from collections.abc import Mapping
from types import MappingProxyType

from msgspec import Struct

from plugward.plugins.channels._errors import ChannelError
from plugward.sdk.text import did_you_mean


class Format(Struct, frozen=True):
    pattern: str
    description: str


class Token(Struct, frozen=True):
    """A credential. `key` is also the environment variable that supplies it."""

    key: str
    suffix: str
    """NemoClaw's gateway holds it under the sandbox's name plus this."""
    format: Format = Format(r"[!-~]+", "printable ASCII with no spaces")


class Option(Struct, frozen=True):
    """A config value. `key` is also the environment variable that supplies it."""

    key: str
    format: Format | None = None
    choices: tuple[str, ...] = ()
    is_list: bool = False
    required: bool = False
    advisory: bool = False
    """Whether a value that is out of `format` is only worth a warning."""
    aliases: tuple[str, ...] = ()


class Channel(Struct, frozen=True):
    name: str
    tokens: tuple[Token, ...]
    options: tuple[Option, ...]
    hosts: tuple[str, ...]


_FLAG = ("0", "1")
_ID = Format(r"\S+", "an id with no spaces")
_SNOWFLAKE = Format(r"[0-9]{17,20}", "a Discord id of 17 to 20 digits")


def _prefixed(prefix: str) -> Format:
    return Format(rf"{prefix}[A-Za-z0-9_-]+", f"{prefix} followed by letters, digits, _ and -")


_CHANNELS = (
    Channel(
        "discord",
        tokens=(Token("DISCORD_BOT_TOKEN", "-discord-bridge"),),
        options=(
            Option("DISCORD_SERVER_ID", _SNOWFLAKE, is_list=True, advisory=True),
            Option("DISCORD_USER_ID", _SNOWFLAKE, is_list=True, advisory=True),
            Option("DISCORD_REQUIRE_MENTION", choices=_FLAG),
        ),
        hosts=(
            "discord.com",
            "gateway.discord.gg",
            "*.discord.gg",
            "cdn.discordapp.com",
            "media.discordapp.net",
        ),
    ),
    Channel(
        "slack",
        tokens=(
            Token("SLACK_BOT_TOKEN", "-slack-bridge", _prefixed("xoxb-")),
            Token("SLACK_APP_TOKEN", "-slack-app", _prefixed("xapp-")),
        ),
        options=(
            Option("SLACK_ALLOWED_USERS", _ID, is_list=True),
            Option("SLACK_ALLOWED_CHANNELS", _ID, is_list=True),
        ),
        hosts=(
            "slack.com",
            "api.slack.com",
            "hooks.slack.com",
            "wss-primary.slack.com",
            "wss-backup.slack.com",
        ),
    ),
    Channel(
        "telegram",
        tokens=(Token("TELEGRAM_BOT_TOKEN", "-telegram-bridge"),),
        options=(
            Option(
                "TELEGRAM_ALLOWED_IDS",
                Format(r"-?[0-9]+|@[A-Za-z0-9_]+", "a numeric chat id or an @username"),
                is_list=True,
                aliases=("TELEGRAM_AUTHORIZED_CHAT_IDS", "TELEGRAM_CHAT_ID"),
            ),
            Option("TELEGRAM_REQUIRE_MENTION", choices=_FLAG),
            Option("TELEGRAM_GROUP_POLICY", choices=("open", "allowlist", "disabled")),
        ),
        hosts=("api.telegram.org",),
    ),
    Channel(
        "wechat",
        tokens=(Token("WECHAT_BOT_TOKEN", "-wechat-bridge"),),
        options=(
            Option("WECHAT_ACCOUNT_ID", _ID, required=True),
            Option("WECHAT_BASE_URL", Format(r"https://\S+", "an https:// URL")),
            Option("WECHAT_USER_ID", _ID),
            Option("WECHAT_ALLOWED_IDS", _ID, is_list=True),
        ),
        hosts=("*.weixin.qq.com",),
    ),
    Channel(
        "whatsapp",
        tokens=(),
        options=(Option("WHATSAPP_ALLOWED_IDS", _ID, is_list=True),),
        hosts=(
            "web.whatsapp.com",
            "*.web.whatsapp.com",
            "whatsapp.net",
            "*.whatsapp.net",
            "raw.githubusercontent.com",
        ),
    ),
)

CATALOGUE: Mapping[str, Channel] = MappingProxyType({c.name: c for c in _CHANNELS})


def find_channel(name: object) -> Channel | None:
    return CATALOGUE.get(name.strip().lower()) if isinstance(name, str) else None


def channel_named(name: str) -> Channel:
    if channel := find_channel(name):
        return channel
    hint = did_you_mean(str(name), CATALOGUE) or f" (the channels are: {', '.join(CATALOGUE)})"
    raise ChannelError(f"there is no channel {quoted(name)}{hint}", code="unknown_channel")


def quoted(word: object) -> str:
    """A name for a message, unless it could be a token that was put in the wrong place."""
    plain = isinstance(word, str) and len(word) <= 40 and word.replace("_", "").isalpha()
    return repr(word) if plain else "of that name"
