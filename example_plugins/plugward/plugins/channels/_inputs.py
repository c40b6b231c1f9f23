"""Checking sandbox names, tokens and config. New input is refused; imported input is cleaned."""

import hashlib
import re
from collections.abc import Mapping

from plugward.plugins.channels._catalogue import Channel, Option, quoted
from plugward.plugins.channels._errors import ChannelError

MAX_NAME = 128
MAX_VALUE = 4096

_TOKEN_SHAPES = re.compile(
    r"\d{6}:AA[\w-]{30}"  # Telegram
    r"|\b(?:xox[a-z]|xapp)-\d+-[\w-]{8}"  # Slack
    r"|[\w-]{24}\.[\w-]{6}\.[\w-]{27}"  # Discord
)


def looks_like_token(text: str) -> bool:
    """For catching one that was pasted in the wrong place, before it is stored or shown."""
    return _TOKEN_SHAPES.search(text) is not None


def fingerprint(token: str) -> str:
    """The same as NemoClaw's, so that imported hashes can be compared."""
    return hashlib.sha256(token.strip().encode()).hexdigest()


def is_fingerprint(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch("[0-9a-f]{64}", value) is not None


def sandbox_named(name: object) -> str:
    if not (
        isinstance(name, str)
        and 0 < len(name) <= MAX_NAME
        and name.isprintable()
        and name == name.strip()
    ):
        problem = f"1 to {MAX_NAME} printable characters, with no space at either end"
        raise ChannelError(f"a sandbox's name is {problem}", code="invalid_sandbox")
    if looks_like_token(name):
        raise ChannelError("the sandbox's name looks like a token", code="invalid_sandbox")
    return name


def checked_tokens(channel: Channel, given: Mapping[str, str]) -> dict[str, str]:
    """The tokens, trimmed. A blank one counts as not given."""
    _refuse_others(channel, given, [token.key for token in channel.tokens], "invalid_token")
    tokens = {}
    for token in channel.tokens:
        if value := given.get(token.key, "").strip():
            if len(value) > MAX_VALUE or not re.fullmatch(token.format.pattern, value):
                form = f"{token.format.description}, up to {MAX_VALUE:,} characters"
                raise ChannelError(f"{token.key} must be {form}", code="invalid_token")
            tokens[token.key] = value
    return tokens


def checked_config(
    channel: Channel, given: Mapping[str, str], tokens: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """The config under its canonical keys, and warnings. A blank value counts as not given."""
    _refuse_others(channel, given, config_keys(channel), "invalid_channel_config")
    config, warnings = {}, []
    for option in channel.options:
        if not (value := _value(option, given)):
            continue
        holds_token = any(token in value for token in tokens.values())
        problem = "holds a token" if holds_token else _unusable(option, value)
        if not problem and (problem := _misshapen(option, value)) and option.advisory:
            warnings.append(f"{option.key} {problem}")
        elif problem:
            raise ChannelError(f"{option.key} {problem}", code="invalid_channel_config")
        config[option.key] = value
    return config, warnings


def cleaned_config(
    channel: Channel, given: Mapping[str, object]
) -> tuple[dict[str, str], list[str]]:
    """What is usable of imported config, and what was dropped.

    A list with an odd id in it stays, because to drop an allowlist would be to open it.
    """
    keys = [key for key in config_keys(channel) if given.get(key) is not None]
    texts = {key: re.sub("[\r\n]", "", text) for key in keys if isinstance(text := given[key], str)}
    dropped = [f"{key}, which is not a string" for key in keys if key not in texts]
    config = {}
    for option in channel.options:
        if value := _value(option, texts):
            if problem := _unusable(option, value):
                dropped.append(f"{option.key}, which {problem}")
            else:
                config[option.key] = value
    return config, dropped


def config_keys(channel: Channel) -> list[str]:
    return [key for option in channel.options for key in (option.key, *option.aliases)]


def _value(option: Option, given: Mapping[str, str]) -> str:
    values = (given.get(key, "").strip() for key in (option.key, *option.aliases))
    value = next(filter(None, values), "")
    if option.is_list:
        return ",".join(dict.fromkeys(filter(None, map(str.strip, value.split(",")))))
    return value


def _unusable(option: Option, value: str) -> str | None:
    if len(value) > MAX_VALUE:
        return f"is over the limit of {MAX_VALUE:,} characters"
    if not value.isprintable():
        return "holds a character that cannot be printed"
    if looks_like_token(value):
        return "looks like a token"
    if option.choices and value not in option.choices:
        return f"must be one of: {', '.join(option.choices)}"
    return None


def _misshapen(option: Option, value: str) -> str | None:
    items = value.split(",") if option.is_list else [value]
    for number, item in enumerate(items, 1):
        if option.format and not re.fullmatch(option.format.pattern, item):
            place = f"has an item, number {number}, that " if option.is_list else ""
            return f"{place}is not {option.format.description}"
    return None


def _refuse_others(channel: Channel, given: Mapping[str, str], keys: list[str], code: str) -> None:
    for key, value in given.items():
        if key not in keys:
            known = f"it takes {', '.join(keys)}" if keys else "it takes none"
            raise ChannelError(f"{channel.name} has no key {quoted(key)}; {known}", code=code)
        if not isinstance(value, str):
            raise ChannelError(f"{key} must be a string", code=code)
