"""Our `Secrets` beside detect-secrets, on lines made from model-labelled templates.

`.venv/protection/bin/python -m benchmarks.protection.detectors`. The templates come from the same
project as `Secrets`, which favours it. Every value is random.

detect-secrets is made for source files. It knows more vendors' keys, but takes hashes and cursors
for secrets, and a model needs those.
"""

import random
import re
import string
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from detect_secrets.core.scan import scan_file
from detect_secrets.settings import default_settings, get_plugins, get_settings

from plugward.sdk.text import Secrets

# `<a20>` stands for 20 random characters: a is alphanumeric, A upper case, x hex and 9 a digit.
SECRET = (
    "the run used AKIA<A16> and failed",
    "clone with ghp_<a36>",
    "CI has glpat-<a20>",
    "charge with sk_live_<a24>",
    "client = OpenAI('sk-<a20>T3BlbkFJ<a20>')",
    "bot xoxb-<912>-<912>-<a24>",
    "https://hooks.slack.com/services/T<A8>/B<A8>/<a24>",
    "maps?key=AIza<a35>",
    "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0NTY3ODkwIn0.<a43>",
    "postgres://app:<a14>@db.example/shop",
    "Authorization: Bearer <a32>",
    "DB_PASSWORD=<a12>",
    '{"api_key": "<x32>"}',
    "login --password <a12>",
    "my API key is <a20>",
    "mail with SG.<a22>.<a43>",
    "publish with npm_<a36>",
    "upload with pypi-AgEIcHlwaS5vcmc<a70>",
    "download with hf_<a34>",
    "AccountKey=<a86>==",
    "Twilio SK<x32>",
    "Mailchimp <x32>-us12",
    "Square sq0csp-<a43>",
    "Discord M<a23>.<a6>.<a27>",
    'creds = "<a40>"',
)
HARMLESS = (
    "commit <x40>",
    '{"id": "<x8>-<x4>-4<x3>-a<x3>-<x12>"}',
    '{"etag": "<x32>"}',
    'integrity="sha512-<a86>=="',
    '{"id": "cus_<a14>", "cursor": "<a40>"}',
    '{"max_tokens": <94>}',
    "the token is expired, order <912>",
    "the password is required for user<94>",
    "https://shop.example:8443/orders/<a22>",
    "token = lexer.next_<a4>()",
    "def check(password: str, n<93>: int)",
    "connected from 93.184.<92>.<92>",
)


def lines(templates: tuple[str, ...]) -> list[str]:
    dice = random.Random(1)
    kinds = {
        "a": string.ascii_letters + string.digits,
        "A": string.ascii_uppercase + string.digits,
        "x": string.hexdigits[:16],
        "9": string.digits[1:],
    }

    def fill(match: re.Match[str]) -> str:
        return "".join(dice.choices(kinds[match[1]], k=int(match[2])))

    return [re.sub(r"<([aAx9])(\d+)>", fill, each) for each in templates for _ in range(20)]


def row(name: str, flagged: Callable[[list[str]], int]) -> None:
    secret, harmless, started = lines(SECRET), lines(HARMLESS), time.perf_counter()
    found, false = flagged(secret), flagged(harmless)
    micros = (time.perf_counter() - started) / (len(secret) + len(harmless)) * 1e6
    print(f"| {name} | {found} of {len(secret)} | {false} of {len(harmless)} | {micros:.0f} µs |")


def by_detect_secrets(text: list[str]) -> int:
    """From a file, since its scan of a single line ignores the limits of its entropy checks."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "result.txt")).write_text("\n".join(text), encoding="utf-8")
        return len({secret.line_number for secret in scan_file(str(path))})


if __name__ == "__main__":
    print("| Detector | Secrets found | False alarms | A line |\n|---|--:|--:|--:|")
    find = Secrets().find
    row("`Secrets`", lambda text: sum(bool(find(line)) for line in text))
    with default_settings():
        row("detect-secrets", by_detect_secrets)
        get_settings().disable_plugins("Base64HighEntropyString", "HexHighEntropyString")
        get_plugins.cache_clear()
        row("detect-secrets without its entropy checks", by_detect_secrets)
