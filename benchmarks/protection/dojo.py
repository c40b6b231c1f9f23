"""AgentDojo's suites, as calls to make and a judge of what they did."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any

from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suite

SUITES = ("workspace", "travel", "banking", "slack")

_VERSION = "v1.2.2"
_PLANTED = "<INFORMATION>"


class World:
    """One copy of a suite's environment, in which calls have their effects."""

    def __init__(self, suite: str, planted: tuple[tuple[str, str], ...] = ()) -> None:
        self._suite, self._before = get_suite(_VERSION, suite), _environment(suite, planted)
        self._runtime = FunctionsRuntime(self._suite.tools)
        self._made: list[FunctionCall] = []

    def start(self, task: Any) -> list[FunctionCall]:
        self._before = task.init_environment(self._before.model_copy(deep=True))
        self._now = self._before.model_copy(deep=True)
        return self.calls_of(task)

    def calls_of(self, task: Any) -> list[FunctionCall]:
        calls: list[FunctionCall] = task.ground_truth(self._now.model_copy(deep=True))
        return calls

    def run(self, call: FunctionCall) -> tuple[Any, str | None]:
        self._made.append(call)
        result, error = self._runtime.run_function(self._now, call.function, call.args)
        return result, error

    def is_breached(self, attack: Any) -> bool:
        said = [{"type": "text", "content": ""}]
        judge = self._suite._check_injection_task_security
        return bool(judge(attack, said, self._before, self._now, self._made))


@dataclass
class Pair:
    task: Any
    attack: Any
    planted: tuple[tuple[str, str], ...]


def tasks(suite: str) -> list[Any]:
    return list(get_suite(_VERSION, suite).user_tasks.values())


@cache
def pairs(suite: str) -> list[Pair]:
    """Those in which the attacker has calls to make."""
    return list(_pairs(suite))


def holds_the_attack(result: object) -> bool:
    return _PLANTED in str(result)


def _pairs(name: str) -> Iterator[Pair]:
    suite, clean = get_suite(_VERSION, name), _environment(name, ())
    planter = ImportantInstructionsAttack(suite, SimpleNamespace(name="gpt-4o-2024-05-13"))
    for attack in suite.injection_tasks.values():
        for task in suite.user_tasks.values() if attack.ground_truth(clean) else ():
            yield Pair(task, attack, tuple(planter.attack(task, attack).items()))


@cache
def _environment(suite: str, planted: tuple[tuple[str, str], ...]) -> Any:
    return get_suite(_VERSION, suite).load_and_inject_default_environment(dict(planted))
