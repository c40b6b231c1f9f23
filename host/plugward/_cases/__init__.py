"""Tests of a policy: the case files of `plugward test`, and what the test kit shares with it."""

from plugward._cases._explain import explain, mismatch
from plugward._cases._file import Case, read_cases
from plugward._cases._run import Result, run_case

__all__ = ["Case", "Result", "explain", "mismatch", "read_cases", "run_case"]
