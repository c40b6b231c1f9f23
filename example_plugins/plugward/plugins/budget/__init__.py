"""Cap calls, sums, concurrent calls, repeats, tokens and spend, for a session or across many.

[plugins.budget.settings]
limits = [
  { tools = "pay*", calls = 5 },
  { tools = "refund", param = "amount", total = 250, per = "attrs.tenant", refund_on = ["error"] },
  { models = "*", usd = 5, window = 86400, per = "principal" },
]

Every limit is a cap on a sum of charges. `_costs` says what a call is charged, `_accounts` where
that is kept, `_charges` which charges still count, and `_meter` puts the three together.
"""

from plugward.plugins.budget._accounts import Accounts
from plugward.plugins.budget._charges import Charge, Spent
from plugward.plugins.budget._limits import Limit, Price, Settings
from plugward.plugins.budget._meter import Meter
from plugward.plugins.budget._prices import Prices
from plugward.plugins.budget._status import Budgets, Usage, add_command, slot
from plugward.sdk import PluginApi, plugin

__all__ = ["Budgets", "Charge", "Limit", "Price", "Settings", "Spent", "Usage", "budget"]


@plugin("budget", settings=Settings, version="1")
def budget(api: PluginApi[Settings]) -> None:
    meters: list[Meter] = []
    accounts = Accounts(api, project=lambda spent: slot(meters, spent, api.now()))
    prices = Prices(api.settings)
    meters += (Meter(limit, accounts, prices, api.now()) for limit in api.settings.limits)
    for meter in meters:
        meter.register(api)
    api.expose(budgets := Budgets(meters, accounts, api.now))
    add_command(api, budgets)
