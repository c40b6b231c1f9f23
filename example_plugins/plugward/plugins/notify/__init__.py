"""Tell people of a waiting approval, its answer and a fault, by webhook or through Apprise.

[plugins.notify.settings]
console_url = "https://plugward.example.com"
webhooks.ops = { url = "https://ops.example.com/hook", secret_env = "OPS_SECRET" }
apprise.slack = { url_env = "SLACK_URL", events = ["approval.requested"] }
"""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from uuid import uuid4

from plugward.plugins.notify import _notices
from plugward.plugins.notify._notices import Notice
from plugward.plugins.notify._senders import DeliveryError, apprise_sender, webhook_sender
from plugward.plugins.notify._settings import Kind, Settings
from plugward.sdk import CommandContext, JobContext, PluginApi, plugin
from plugward.sdk.events import ApprovalRequested, ApprovalResolved, GuardFaulted

__all__ = ["notify"]

Send = Callable[[Notice], Awaitable[None]]

_ONE_FAULT_IN = timedelta(minutes=5)  # a broken guard fails on every call


@plugin("notify", settings=Settings, version="1")
def notify(api: PluginApi[Settings]) -> None:
    webhooks, services = api.settings.webhooks, api.settings.apprise
    senders = {name: webhook_sender(hook) for name, hook in webhooks.items()}
    senders |= {name: apprise_sender(service) for name, service in services.items()}
    for name, receiver in (*webhooks.items(), *services.items()):
        _subscribe(api, name, receiver.events, senders[name])

    @api.command("test", description="Send a notice to each receiver, now.")
    async def test(ctx: CommandContext) -> dict[str, str]:
        results = dict.fromkeys(senders, "sent")
        for name, send in senders.items():
            try:
                await send(Notice(uuid4().hex, "test", api.now(), "A test of Plugward's notices"))
            except DeliveryError as error:
                results[name] = str(error)
                ctx.fail()
        ctx.table(["receiver", "result"], results.items())
        return results


def _subscribe(api: PluginApi[Settings], name: str, kinds: tuple[Kind, ...], send: Send) -> None:
    """Each receiver has queues of its own, so one that is down is nothing to the others."""
    console, told = api.settings.console_url, dict[tuple[str, str], tuple[str, datetime]]()

    async def of_approval(event: ApprovalRequested | ApprovalResolved, ctx: JobContext) -> None:
        if approval := await api.approval(event.approval_id):
            await send(_notices.of_approval(event, approval, ctx, console))

    async def of_fault(event: GuardFaulted, ctx: JobContext) -> None:
        guard = event.plugin_id, event.guard_id
        id, at = told.get(guard, (ctx.id, ctx.created_at))
        if id == ctx.id or abs(ctx.created_at - at) >= _ONE_FAULT_IN:
            told[guard] = ctx.id, ctx.created_at
            await send(_notices.of_fault(event, ctx, console))

    if "approval.requested" in kinds:
        api.on(ApprovalRequested, durable=True, name=f"{name}.requested")(of_approval)
    if "approval.resolved" in kinds:
        api.on(ApprovalResolved, durable=True, name=f"{name}.resolved")(of_approval)
    if "guard.faulted" in kinds:
        api.on(GuardFaulted, durable=True, name=f"{name}.faulted")(of_fault)
