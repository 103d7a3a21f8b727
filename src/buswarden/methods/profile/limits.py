"""From what learning saw to where a check fires.

A rule needs evidence before it needs margin: one that too little data stands behind is left off.
"""

import math

from buswarden.kernels.profile.fields import TEAR
from buswarden.kernels.profile.frames import FAULT
from buswarden.methods.profile.schema import (
    BusProfile,
    Company,
    FieldProfile,
    MessageProfile,
    Relation,
    Timing,
    Witness,
)
from buswarden.signals.infer.checksum import Checksum

NEVER = math.inf
MANY_FRAMES = 400
FEW_CHANGES = 30
MANY_CHANGES = 200
PLENTY_OF_CHANGES = 1000
FAST_US = 25_000  # faster messages have no need of events between their cycles
EVENTFUL_US = 150_000  # where some messages are also sent on events, any this slow may be
SLOW_US = 250_000
SHORT_HOLD_US = 500_000
GLIMPSE_S = 30
CLOCK_TOLERANCE = 0.98
FAILED_MARGIN = 2.0  # for a field that raised a false alarm on held-out data


def period_us(timing: Timing) -> float:
    """The shortest average period allowed."""
    if timing.pattern == "mixed" and timing.period_us > EVENTFUL_US:
        return EVENTFUL_US / 2
    return timing.period_us * (0.5 if timing.pattern == "sporadic" else CLOCK_TOLERANCE)


def is_punctual(timing: Timing) -> bool:
    """Whether the clock is good enough to show one frame too many."""
    return timing.pattern == "periodic" and timing.earliest_us <= 0.35 * timing.period_us


def early_us(message: MessageProfile) -> float:
    timing = message.timing
    if is_punctual(timing):
        return message.margin * 0.7 * timing.period_us
    spare_frames = {"periodic": 3, "mixed": 6, "sporadic": 12}[timing.pattern]
    if message.role in ("diagnostic", "transport"):
        spare_frames = 255
    return message.margin * (1.5 * timing.earliest_us + spare_frames * period_us(timing))


def lost_us(timing: Timing) -> float:
    """A longer gap than this has lost a frame."""
    if timing.pattern == "sporadic":
        return timing.period_us
    late_us = 1.5 * timing.period_us + timing.jitter_us
    return max(late_us, timing.longest_gap_us + timing.period_us / 4)


def stopped_us(timing: Timing) -> float:
    """After this long a message has stopped; 0 for one without a rhythm."""
    if timing.pattern == "sporadic":
        return 0
    periods = 8 if timing.period_us <= SLOW_US else 5.5
    return max(3 * timing.longest_gap_us, periods * timing.period_us, SLOW_US)


def overhang_us(message: MessageProfile, witness: Witness) -> float:
    return message.margin * (stopped_us(message.timing) + 1.5 * witness.overhang_us)


def fault_tally(faults: int, frames: int) -> float:
    """One bad counter or checksum is evidence if many frames had none. Else it takes several."""
    if faults == 0:
        return FAULT if frames >= MANY_FRAMES else 1.5 * FAULT
    return 4 * FAULT if faults <= frames / 1000 else NEVER


def constant_bits(bus: BusProfile, message: MessageProfile) -> float:
    """Most bits that never changed in learning are flags that nobody happened to set."""
    if bus.constants_settled or message.role == "claim":
        return message.margin
    return message.margin * 16 if message.frames >= MANY_FRAMES else NEVER


def is_sure(bus: BusProfile, checksum: Checksum) -> bool:
    """A sum can fit by chance while few bytes move. A CRC, or a habit of the bus, cannot."""
    alike = sum(m.checksum.algorithm == checksum.algorithm for m in bus.messages if m.checksum)
    return bool(checksum.polynomial) or alike >= 3 or bus.constants_settled


def joint_jump(message: MessageProfile) -> float:
    return message.margin * (1.25 * message.largest_joint_jump + 12)


def span(field: FieldProfile) -> int:
    return field.high - field.low


def usual_span(field: FieldProfile) -> int:
    """The span without what flags and codes for "invalid" add to it."""
    return min(span(field), 1 << field.sure_bits) if field.sure_bits else span(field)


def is_thin(field: FieldProfile) -> bool:
    return field.changes < MANY_CHANGES or not field.usual_step


def watched_s(message: MessageProfile) -> float:
    return message.frames * message.timing.period_us / 1e6


def may_wrap(message: MessageProfile, field: FieldProfile) -> bool:
    """A field that was hardly seen may be a signed one that has yet to go below zero."""
    return field.wraps or (field.changes < PLENTY_OF_CHANGES and watched_s(message) < GLIMPSE_S)


def counter_spare(message: MessageProfile) -> int:
    """What was only glimpsed may count something that can stop, such as a wheel's turns."""
    glimpsed = watched_s(message) < GLIMPSE_S and message.frames < MANY_FRAMES
    wide = message.counter is not None and message.counter.modulus >= 8
    return 2 if message.counter_slips or (glimpsed and wide) else 0


def leap_step(field: FieldProfile, bits: int) -> float:
    if bits < 7:
        return NEVER
    if is_thin(field):
        least = span(field) if field.usual_step else (1 << min(bits, 16)) / 8
        return max(2 * field.largest_step, least)
    return max(2 * field.startling_step, span(field) / 8)


def reach(field: FieldProfile) -> float:
    return span(field) / 2 + 4


def edge_step(field: FieldProfile) -> float:
    return 2 * field.largest_edge_step


def flag_step(field: FieldProfile) -> float:
    """An inferred field may have swallowed a flag. A DBC's has not."""
    if field.described or not field.usual_step:
        return NEVER
    return max(24 * field.usual_step, usual_span(field) / 2, 0.75 * (1 << field.sure_bits))


def joint_step(field: FieldProfile) -> float:
    return max(field.usual_step, usual_span(field) / 256, 1)


def jump(message: MessageProfile, field: FieldProfile) -> float:
    """A field that was only glimpsed may well hold flags that have yet to be set."""
    return _any_jump(field) if watched_s(message) >= GLIMPSE_S else NEVER


def jump_to_rail(field: FieldProfile) -> float:
    """Zero and all ones are what a forger likes best, so a jump to those takes less."""
    if is_thin(field):
        return _any_jump(field)
    least = max(3 * field.largest_jump, 8 * field.usual_step, usual_span(field) / 32)
    return min(least, _any_jump(field))


def _any_jump(field: FieldProfile) -> float:
    if not field.usual_step:
        return NEVER
    limit = max(6 * (field.largest_jump + field.usual_step), 2.5 * field.largest_step, 8)
    return 1.5 * limit if is_thin(field) else limit


def tears(field: FieldProfile) -> float:
    return NEVER if is_thin(field) else 2 * field.most_tears + 2.1 * TEAR


def familiar_trend(field: FieldProfile) -> float:
    return 1.5 * field.largest_trend + 2


def slew(field: FieldProfile) -> float:
    if not field.usual_step:
        return NEVER
    return max(8 * field.largest_trend, 0.15 * span(field), 48)


def frozen_us(field: FieldProfile) -> float:
    """Only for a field that was never seen to rest, but at the ends of its range."""
    restless = field.changes >= PLENTY_OF_CHANGES and field.longest_still_us <= SLOW_US
    if not restless or not field.usual_step or field.wraps:  # a pulse counter stops anywhere
        return NEVER
    return 4 * field.longest_still_us + 1_200_000


def rounding(relation: Relation) -> float:
    return 1 + sum(abs(source.factor) for source in relation.sources)


def _staleness(relation: Relation) -> float:
    """Room for slow messages, whose hold is long, to come in another phase on the next drive."""
    return max(relation.hold_us - SHORT_HOLD_US, 0) / 5_000_000


def is_exact(relation: Relation) -> bool:
    """Whether it is proven, and so tight that one side must be computed from the other."""
    tight = relation.largest_error < relation.swing / 100
    return relation.alone and tight and not _staleness(relation)


def relation_error(relation: Relation) -> float:
    if relation.of == "trends":
        factor = 1.2 + 6 / math.sqrt(relation.trials + 1)
        share = 0.06 if is_exact(relation) else 0.16 + _staleness(relation)
        return factor * relation.largest_error + share * relation.swing + 2 * rounding(relation)
    if relation.swing == 1:  # a mirrored flag
        return relation.largest_error + 0.5
    return 3 * relation.largest_error + 0.05 * relation.swing + 2 * rounding(relation)


def swing(field: FieldProfile) -> float:
    """A field's scale among its companions."""
    return field.largest_trend + field.usual_step + 1


def lead(company: Company, message: MessageProfile, field: FieldProfile) -> float:
    """The longer a field was watched, the less is added to the most that it ever led."""
    doubt = 0.4 + 4.5 / math.sqrt(max(watched_s(message), 1))
    noise = swing(field) / 16 + 1.8 * (field.usual_step + 1)
    return 4 * company.largest_lead + usual_span(field) / 50 + doubt * noise


def lag(company: Company, field: FieldProfile) -> float:
    return NEVER if company.largest_lag is None else 3 * company.largest_lag + swing(field) / 12


def usual_gap_us(bus: BusProfile) -> float:
    return max(1.5 * bus.usual_gap_us, 2000)


def unseen_gap_us(bus: BusProfile) -> float:
    return max(bus.seconds / 3, 3) * 1e6


def load_period_us(bus: BusProfile) -> float:
    return 1e6 / (1.3 * bus.busiest_second + 200)
