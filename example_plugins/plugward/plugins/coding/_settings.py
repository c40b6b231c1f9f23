"""What the operator chooses, and the lists that those choices add to."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

Action = Literal["allow", "ask", "deny"]
_Text = Annotated[str, Meta(pattern=r"\S")]

SECRETS = (
    *(".env", ".env.*", "*.env", ".envrc", ".dev.vars", "/proc/*/environ"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.kdbx"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "/etc/shadow", "/etc/ssh/*_key"),
    *(".ssh/", ".gnupg/", ".aws/", ".azure/", ".config/gcloud/", ".kube/", ".password-store/"),
    *(".docker/config.json", ".config/gh/", ".netrc", ".pgpass", ".pypirc", "~/.npmrc"),
    *(".git-credentials", ".vault-token", ".cargo/credentials.toml", "credentials.tfrc.json"),
    *("credentials.json", ".credentials.json", "*service-account*.json", "library/keychains/"),
    *(".codex/auth.json", ".gemini/oauth_creds.json", ".gem/credentials", "*.tfstate"),
    *("!*.pub", "!.ssh/known_hosts", "!.ssh/config", "!.ssh/authorized_keys", "!.aws/config"),
    *("!*cert*.pem", "!*chain.pem", "!ca.pem", "!*public*.pem", "!/etc/ssl/certs/", "*key.pem"),
)
# A file with one of these words in its name shows the form of a secret, and holds none.
EXAMPLES = frozenset(("example", "sample", "template", "tmpl", "dist", "defaults", "schema"))

HOOK_SETTINGS = (
    *(".claude/settings.json", ".claude/settings.local.json", ".gemini/settings.json"),
    *(".codex/hooks.json", ".codex/config.toml", ".cursor/hooks.json"),
    *(".github/hooks/", ".copilot/hooks/", ".copilot/config.json", ".github/copilot/settings.json"),
)
OWN_FILES = ("plugward.toml", "plugward.db", "plugward.db-*")
INSTALLATION = (".local/state/plugward/", "site-packages/plugward/", "bin/plugward")
DEVICES = ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty", "/dev/fd/", "/proc/self/fd/")


class Actions(Struct, frozen=True):
    outside: Action = "ask"
    wipe: Action = "deny"
    guard: Action = "deny"
    sweep: Action = "ask"
    secret: Action = "ask"
    force_push: Action = "ask"
    download: Action = "ask"
    send: Action = "ask"
    fetch: Action = "allow"
    unclear: Action = "ask"


class Rule(Struct, frozen=True):
    command: _Text
    action: Action = "ask"
    reason: str = ""


class Settings(Struct, frozen=True):
    project: Path | None = None
    writable: list[_Text] = []
    hosts: list[_Text] = []
    secrets: list[_Text] = []
    protect: list[_Text] = []
    actions: Actions = Actions()
    rules: list[Rule] = []
