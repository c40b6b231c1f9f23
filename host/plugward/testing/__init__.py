"""Testing plugins and stores with pytest."""

import pytest

pytest.register_assert_rewrite("plugward.testing._stores")

from plugward.testing._stores import StoreConformance, StoreFaultConformance  # noqa: E402

__all__ = ["StoreConformance", "StoreFaultConformance"]
