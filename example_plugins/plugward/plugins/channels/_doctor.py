"""`doctor`: what needs an operator, and what to do about it."""

from typing import Literal

from msgspec import Struct

from plugward.plugins.channels._errors import GatewayError
from plugward.plugins.channels._local import LocalGateway
from plugward.plugins.channels._operation import Operation
from plugward.plugins.channels._rows import Credential, Row
from plugward.plugins.channels._status import survey


class Finding(Struct, frozen=True):
    level: Literal["ok", "info", "warn", "fail"]
    code: str
    sandbox: str | None
    message: str


class Diagnosis(Struct, frozen=True, kw_only=True):
    schema_version: int = 1
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        return all(finding.level != "fail" for finding in self.findings)


async def doctor(op: Operation, sandbox: str | None) -> Diagnosis:
    rows, overlaps = await survey(op, sandbox)
    findings = [Finding("warn", "notice", None, warning) for warning in op.warnings]
    if not (alive := await op.vault.alive()):
        message = "the credential gateway is not available, so no token was checked"
        findings.append(Finding("warn", "gateway_unavailable", None, message))
    findings += [Finding("warn", c.reason.replace("-", "_"), sandbox, str(c)) for c in overlaps]
    overlapping = {name for conflict in overlaps for name in conflict.sandboxes}
    for name, row in rows.items():
        problems = _doubts(op, name, row)
        for channel in row.having("active") if alive else ():
            for credential in row.channels[channel].credentials.values():
                problems += await _check_credential(op, name, channel, credential)
        findings += problems or [_summary(name, row, sound=alive and name not in overlapping)]
    if not rows:
        findings.append(Finding("info", "no_sandboxes", None, "there are no sandboxes"))
    return Diagnosis(findings=findings)


def _doubts(op: Operation, sandbox: str, row: Row) -> list[Finding]:
    findings = []
    if unknown := row.having("unknown"):
        message = (
            f"it is unknown whether it has {', '.join(unknown)}:"
            f" {op.backfill.reason(sandbox, row.channels[unknown[0]])}; `add` those that it has,"
            " then `settle` it"
        )
        findings.append(Finding("warn", "channel_unknown", sandbox, message))
    for name in row.having("disputed"):
        message = f"{name} is disputed: {row.channels[name].note}; `start`, `stop` or `remove` it"
        findings.append(Finding("warn", "channel_disputed", sandbox, message))
    return findings


async def _check_credential(
    op: Operation, sandbox: str, channel: str, credential: Credential
) -> list[Finding]:
    try:
        await op.vault.token(credential)
    except GatewayError as error:
        if error.code == "gateway_unavailable":
            return [Finding("warn", error.code, sandbox, f"{channel} was not checked: {error}")]
        # An import brings no tokens, so their absence is a step to take and not a fault.
        expected = credential.imported and error.code == "credential_missing"
        message = f"{error}; supply the {channel} token with `add`"
        return [Finding("warn" if expected else "fail", error.code, sandbox, message)]
    gateway = op.vault.gateway
    if isinstance(gateway, LocalGateway) and await gateway.is_exposed(credential.name):
        message = f"others have access to the file of its {channel} token; `rebuild` it"
        return [Finding("warn", "credential_exposed", sandbox, message)]
    return []


def _summary(sandbox: str, row: Row, *, sound: bool) -> Finding:
    active, paused = row.having("active"), row.having("paused")
    parts = [f"active: {', '.join(active)}"] if active else []
    parts += [f"paused, so not checked: {', '.join(paused)}"] if paused else []
    level: Literal["ok", "info"] = "ok" if active and sound else "info"
    return Finding(level, "channels", sandbox, "; ".join(parts) or "no channels")
