"""What NemoClaw declares about each channel, which a plan may leave out but not contradict."""

import re
from typing import NamedTuple

AGENTS = ("openclaw", "hermes")
WORKFLOWS = ("onboard", "add-channel", "remove-channel", "start-channel", "stop-channel", "rebuild")


class Input(NamedTuple):
    key: str
    state_path: str | None = None
    required: bool = False
    credential_id: str | None = None
    """Only a secret has one."""


class Manifest(NamedTuple):
    auth_mode: str
    inputs: dict[str, Input]
    policy_keys: list[str]
    agent_policy_keys: dict[str, list[str]] | None = None


def _secret(key: str, credential_id: str) -> Input:
    return Input(key, required=True, credential_id=credential_id)


MANIFESTS = {
    "discord": Manifest(
        "token-paste",
        {
            "botToken": _secret("DISCORD_BOT_TOKEN", "discordBotToken"),
            "serverId": Input("DISCORD_SERVER_ID", "discordGuilds.serverId"),
            "requireMention": Input("DISCORD_REQUIRE_MENTION", "discordGuilds.requireMention"),
            "userId": Input("DISCORD_USER_ID", "discordGuilds.userIds"),
        },
        ["discord"],
    ),
    "slack": Manifest(
        "token-paste",
        {
            "botToken": _secret("SLACK_BOT_TOKEN", "slackBotToken"),
            "appToken": _secret("SLACK_APP_TOKEN", "slackAppToken"),
            "allowedUsers": Input("SLACK_ALLOWED_USERS", "allowedIds.slack"),
            "allowedChannels": Input("SLACK_ALLOWED_CHANNELS", "slackConfig.allowedChannels"),
        },
        ["slack"],
    ),
    "telegram": Manifest(
        "token-paste",
        {
            "botToken": _secret("TELEGRAM_BOT_TOKEN", "telegramBotToken"),
            "allowedIds": Input("TELEGRAM_ALLOWED_IDS", "allowedIds.telegram"),
            "requireMention": Input("TELEGRAM_REQUIRE_MENTION", "telegramConfig.requireMention"),
            "groupPolicy": Input("TELEGRAM_GROUP_POLICY", "telegramConfig.groupPolicy"),
        },
        ["telegram_bot"],
        {"hermes": ["telegram"]},
    ),
    "wechat": Manifest(
        "host-qr",
        {
            "botToken": _secret("WECHAT_BOT_TOKEN", "wechatBotToken"),
            "accountId": Input("WECHAT_ACCOUNT_ID", "wechatConfig.accountId", required=True),
            "baseUrl": Input("WECHAT_BASE_URL", "wechatConfig.baseUrl"),
            "userId": Input("WECHAT_USER_ID", "wechatConfig.userId"),
            "allowedIds": Input("WECHAT_ALLOWED_IDS", "allowedIds.wechat"),
        },
        ["wechat_bridge"],
    ),
    "whatsapp": Manifest(
        "in-sandbox-qr",
        {"allowedIds": Input("WHATSAPP_ALLOWED_IDS", "allowedIds.whatsapp")},
        ["whatsapp"],
    ),
}


def is_placeholder(text: str, key: str) -> bool:
    """In its plain form or Slack's, and with or without a revision."""
    forms = "openshell:resolve:env:|(?:xoxb|xapp)-OPENSHELL-RESOLVE-ENV-"
    return bool(re.fullmatch(rf"(?:{forms})(?:v\d{{1,20}}_)?{key}", text))
