"""Loading torch, which only training needs."""

import os

from buswarden.common.errors import require


def require_torch(purpose: str) -> None:
    # Threads that spin while they wait make training five times slower on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    require("torch", "train", purpose)
