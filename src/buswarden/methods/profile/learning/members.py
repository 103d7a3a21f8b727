"""Fields as relations and companies see them: tick by tick."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from buswarden.kernels.profile.records import FRACTION_BITS
from buswarden.methods.profile.schema import FieldProfile, MessageProfile, Term

UNIT = 1 << FRACTION_BITS  # of a trend
SMALLEST_SPAN = 16


class Course(NamedTuple):
    trend: NDArray[np.int32]
    value: NDArray[np.int32]
    live: NDArray[np.bool_]


class Member(NamedTuple):
    message: MessageProfile
    field: FieldProfile
    course: Course

    def term(self, factor: float = 1.0) -> Term:
        return Term(id=self.message.id, signal=self.field.field.name, factor=float(f"{factor:.6g}"))


def all_live(members: list[Member]) -> NDArray[np.bool_]:
    """At which ticks two or three fields are all followed."""
    live: NDArray[np.bool_] = members[0].course.live & members[1].course.live
    return live & members[-1].course.live
