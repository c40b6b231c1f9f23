"""Laying an example over the template, for `plugward new --from`."""

import re
import tomllib
from pathlib import Path

from plugward.sdk import UsageError
from plugward.sdk.text import did_you_mean

NAMES = ("rewrite", "result-filter", "reservation", "scheduled-job", "tool-and-action")

_README = """\
# plugward-template

{summary}

Its code is in `src/plugward_template/__init__.py`.

```sh
pip install -e '.[test]'
pytest
plugward plugins inspect .
```

To use it, install it beside the host and name it in `plugward.toml`. This runs it in a confined
process of its own, which needs Linux:

```toml
{table}
```
"""


def as_template(folder: Path, name: str, template: dict[str, str]) -> dict[str, str]:
    """The template's files, with this example's code, tests and config under the same names."""
    if name not in NAMES:
        hint = did_you_mean(name, NAMES) or f"; the examples are {', '.join(NAMES)}"
        raise UsageError(f"there is no example {name!r}{hint}")
    module = name.replace("-", "_")
    code, tests, config = (
        (folder / file).read_text("utf-8")
        for file in (f"{module}.py", f"test_{module}.py", "plugward.toml")
    )
    summary = code.split('"""')[1]
    table = config.partition(f'source = "{module}.py"\n')[2].partition("\n\n")[0].strip()
    trust = "trusted = true\n" * tomllib.loads(table).get("trusted", False)
    project = re.sub(
        r"(?m)^description = .*", f'description = "{summary}"', template["pyproject.toml"]
    )
    if "every=" in code:
        project = project.replace('"plugward"]', '"plugward[cron]"]')
    head = template["plugward.toml"].partition("[plugins.")[0]
    return template | {
        "README.md": _README.format(summary=summary, table=f"[plugins.template]\n{table}"),
        "plugward.toml": f"{head}[plugins.template]\n{trust}",
        "pyproject.toml": project,
        "src/plugward_template/__init__.py": code.replace(
            f'@plugin("{name}"', '@plugin("template"'
        ),
        "tests/test_plugin.py": tests.replace(f"from {module} ", "from plugward_template "),
    }
