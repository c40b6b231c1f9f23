"""What it costs to run a policy in a process of its own."""

from functools import partial

from benchmarks.speed.measure import Figure, Keys, Plan, interleave, per_second, rate, ratios
from plugward.host import Host, PluginConfig

_PLUGIN = """
from plugward.sdk import Allow, Deny, plugin

@plugin("quota")
def quota(api):
    used = api.session_extension("used", int, description="Calls so far", default=0)

    @api.trusted_tool_policy("look", description="Reads its state", tools="look")
    def look(call, ctx):
        return Deny("spent") if ctx.get(used) < 0 or call.params["amount"] > 100 else None

    @api.trusted_tool_policy("pay", description="Writes its state", tools="pay")
    def pay(call, ctx):
        return Allow(used.becomes(ctx.get(used) + 1))

    total = api.keyed_state("total", int).at("all")

    @api.trusted_tool_policy("share", description="A key", tools="share", reads=lambda _: [total])
    def share(call, ctx):
        return Allow(total.becomes((ctx.get(total) or 0) + 1))
"""
_CASES = {
    "that reads, 1 task": ("look", 1, 100),
    "that reads, 64 tasks": ("look", 64, 100),
    "that writes, 1 task": ("pay", 1, 100),
    "that writes, 64 tasks": ("pay", 64, 1000),
    "that writes, 64 tasks on one session": ("pay", 64, 1),
    "that writes, 64 tasks on one declared key": ("share", 64, 100),
}


async def isolated(plan: Plan) -> list[Figure]:
    source = plan.folder / "quota.py"
    source.write_text(_PLUGIN)

    def host(isolated):
        plugin = PluginConfig(source, trusted=True, isolated=isolated)
        return Host(plan.folder / f"{isolated}.db", plugins=[plugin])

    async def check(host, tool, key):
        assert await host.check(key, tool, {"amount": 3, "to": "bob@example.com"})

    figures = []
    async with host(False) as near, host(True) as far:
        for name, (tool, tasks, sessions) in _CASES.items():
            trials = {
                side: partial(
                    rate, partial(check, h, tool), Keys(sessions), tasks, plan.seconds, h.flush
                )
                for side, h in (("near", near), ("far", far))
            }
            inside, outside = (await interleave(trials, plan.rounds)).values()
            figures.append(
                Figure(
                    f"A check with an isolated policy {name}, cost",
                    *(ratios(inside, outside), "in process", 4, 2),
                    f"{per_second(outside)}; {per_second(inside)}",
                    lower_is_better=True,
                )
            )
    return figures
