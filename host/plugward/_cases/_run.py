"""Running one case, on a host of its own."""

from dataclasses import replace

import msgspec
from msgspec import UNSET, Struct

from plugward._cases._explain import explain, mismatch
from plugward._cases._file import Answer, Call, Case, Words
from plugward.host import Config, DecisionRecord, Host, Withheld
from plugward.sdk import PlugwardError


class Result(Struct, frozen=True, kw_only=True):
    name: str
    passed: bool = True
    step: int | None = None
    """The one that failed, from 1. The rest were not run."""
    problem: str | None = None
    explanation: str | None = None
    record: DecisionRecord | None = None


async def run_case(config: Config, case: Case) -> Result:
    return await _Run(config, case).run()


class _Run:
    def __init__(self, config: Config, case: Case) -> None:
        # `notify` guards nothing, and needs secrets that whoever runs the tests may not have.
        plugins = tuple(entry for entry in config.plugins if entry.plugin != "notify")
        self._case, self._now = case, case.at
        self._host = Host.from_config(
            replace(config, plugins=plugins),
            store=":memory:",
            clock=lambda: self._now,
            background=False,
        )
        self._held: str | None = None
        self._record: DecisionRecord | None = None

    async def run(self) -> Result:
        async with self._host:
            for number, step in enumerate(self._case.calls, 1):
                self._now, self._record = self._now + step.wait, None
                try:
                    problem = await self._take(step)
                except PlugwardError as error:
                    problem = f"{error} ({error.code})"
                if problem:
                    return self._failure(number, problem)
        return Result(name=self._case.name)

    def _failure(self, number: int, problem: str) -> Result:
        headline, record = f"step {number}: {problem}", self._record
        return Result(
            name=self._case.name,
            passed=False,
            step=number,
            problem=problem,
            explanation=explain(headline, record) if record else headline,
            record=record,
        )

    async def _take(self, step: Call | Words | Answer) -> str | None:
        """Returns what went otherwise than expected."""
        key = step.session or self._case.session
        if isinstance(step, Call):
            return await self._call(key, step)
        if isinstance(step, Answer):
            return await self._answer(step)
        await self._host.sessions.append_message(key, role="user", content=step.owner, owner=True)
        return None

    async def _call(self, key: str, call: Call) -> str | None:
        host, case, shown = self._host, self._case, None
        if call.parent:  # a case may begin with a sub-agent's call
            await host.sessions.upsert(call.parent)
        decision = await host.check(
            key,
            call.tool or call.model,
            call.params,
            kind="tool" if call.tool else "model",
            call_id=call.call_id,
            parent=call.parent,
            principal=call.principal or case.principal,
            attrs=case.attrs if call.attrs is None else call.attrs,
        )
        if decision.allowed:
            shown = await host.report(decision, result=call.result, error=call.error)
        elif decision.outcome == "pending":
            self._held = decision.approval_id
        if (record := await host.decisions.get(decision.id)) is None:
            return decision.reason or "the call left no record"
        self._record, outcome = record, "pending" if call.expect == "ask" else call.expect
        if problem := mismatch(record, outcome, reason=call.reason, by=call.by, code=call.code):
            return problem
        if isinstance(shown, Withheld):
            return shown.reason
        shown = call.error if shown is None else shown
        if call.shown is not UNSET and _json(shown) != _json(call.shown):
            return f"expected the model to be shown {_json(call.shown)}, not {_json(shown)}"
        return None

    async def _answer(self, answer: Answer) -> str | None:
        if self._held is None:
            return "no call was held, so there is nothing to answer"
        try:
            await self._host.approvals.resolve(
                self._held,
                allow=answer.answer == "allow",
                by=answer.by,
                roles=answer.roles,
                params=answer.params,
                remember=answer.remember,
            )
        except PlugwardError as error:
            if error.code != answer.code:
                raise
            return None
        return answer.code and f"expected the answer to be refused with {answer.code!r}"


def _json(value: object) -> str:
    return msgspec.json.encode(value, order="sorted", enc_hook=str).decode()
