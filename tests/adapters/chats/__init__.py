"""A conversation with an agent in each framework, whose model is a `Script`.

`Chat(host, script, tools, **options)` keeps the history as the framework's users do. Its
`say(text, stream=False)` returns the answer, or raises `Ended` if the run ended in the framework's
way for a spent limit. With a list of scripts, each is the fallback of the one before.
"""

import importlib
from dataclasses import dataclass, field

from tests.adapters.drivers import PACKAGES, require

FRAMEWORKS = ["pydantic_ai", "langchain", "openai_agents", "adk"]


def chat(name, *arguments, **options):
    require(PACKAGES[name])
    return importlib.import_module(f"{__name__}.{name}").Chat(*arguments, **options)


class Ended(Exception):
    pass


class Overloaded(Exception):
    status_code = 503


@dataclass
class Asked:
    said: list[str]
    """The texts in the user's role."""
    tools: list[str]
    max_tokens: int | None


@dataclass
class Script:
    """Each step is a text, the name of a tool to call as `("name",)`, or an error."""

    steps: list = field(default_factory=list)
    name: str = "small"
    usage: tuple[int, int] = (10, 5)
    own_limit: int | None = None
    meanwhile: object = None
    asked: list[Asked] = field(default_factory=list)

    async def next(self, *request):
        self.asked.append(Asked(*request))
        if self.meanwhile:
            await self.meanwhile()
        if isinstance(step := self.steps.pop(0) if self.steps else "fine", Exception):
            raise step
        return (step, None) if isinstance(step, str) else ("", step[0])
