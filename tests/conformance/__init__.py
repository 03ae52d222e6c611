"""fvjp on PyTorch's own samples. docs/conformance.md gives the method."""

import pytest

pytest.importorskip("torch")
