"""`plugward test`."""

from pathlib import Path
from typing import Annotated

import msgspec

from plugward._cases import read_cases, run_case
from plugward.cli import _output
from plugward.cli._common import ConfigOption, JsonOption, cases_beside, read_config, synchronous
from plugward.cli._parser import Argument, Commands


def register(app: Commands) -> None:
    app.add(test)


@synchronous
async def test(
    files: Annotated[
        list[Path] | None,
        Argument(metavar="[FILE]...", help="Case files. Default: plugward.test.toml."),
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> int:
    """Run a policy's test cases, each on a scratch store with a still clock.

    No tool runs. The exit status is 1 if a case fails. --json gives passed, failed and cases,
    each with file, name, passed, step, problem, explanation and record.
    """
    policy = read_config(config, None)
    assert policy is not None
    cases = [(path, case) for path in files or [cases_beside(config)] for case in read_cases(path)]
    for plugin in policy.plugins:
        if plugin.mode == "shadow":
            _output.note(f"warning: {plugin.plugin} is a shadow, so it stops no call")
    results, failed = [], 0
    for path, case in cases:
        result = await run_case(policy, case)
        results.append({"file": str(path), **msgspec.structs.asdict(result)})
        failed += not result.passed
        if not as_json:
            _output.line(f"{'ok  ' if result.passed else 'FAIL'}  {path}: {result.name}")
            for line in result.explanation.split("\n") if result.explanation else ():
                _output.line(f"      {line}")
    if as_json:
        _output.dump({"cases": results, "passed": len(cases) - failed, "failed": failed})
    else:
        _output.line(f"{len(cases) - failed:,} passed, {failed:,} failed.")
    return int(failed > 0)
