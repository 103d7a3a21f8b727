"""Learning when a message may be absent: what else stops, or which bit is clear, when it is."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from buswarden.kernels.profile.silence import WAKING_US
from buswarden.methods.profile import limits
from buswarden.methods.profile.learning.content import field_values
from buswarden.methods.profile.learning.rhythm import wakes
from buswarden.methods.profile.learning.traffic import Spans, Times, Traffic
from buswarden.methods.profile.rules import value_bits
from buswarden.methods.profile.schema import BusProfile, MessageProfile, Witness

LONGEST_WITNESS_US = 30_000_000
LONGEST_GUARD_US = 5_000_000
OUTLIVING_US = 1_000_000
LEAST_SHARE = 0.8  # of a message's waking time that its witness or guard must cover
MOST_FLAG_FLIPS = 200


class _Sign(NamedTuple):
    """A possible witness or guard, with the times when it says that messages are awake."""

    witness: Witness
    message: MessageProfile
    spans: Spans


def learn_sleep(bus: BusProfile, traffic: Traffic) -> None:
    """Give the messages that sleep their witnesses and guards, or widen those that they have."""
    rhythmic = [m for m in bus.messages if limits.stopped_us(m.timing)]
    talks = {m.key: _talking(m, traffic) for m in rhythmic}
    absences = {m.key: _absences(m, talks[m.key], traffic.sessions) for m in rhythmic}
    sleepers = [m for m in rhythmic if len(absences[m.key].starts)]
    if not sleepers:
        return
    witnesses = [_Sign(Witness(id=m.id), m, talks[m.key]) for m in rhythmic]
    guards = [sign for m in rhythmic for sign in _flags(m, traffic)]
    for message in sleepers:
        absent, present = absences[message.key], talks[message.key]
        others = [sign for sign in witnesses if sign.message is not message]
        if message.sleeps:
            for old in filter(None, (message.witness, message.guard)):
                same = [s for s in (*others, *guards) if _identity(s.witness) == _identity(old)]
                overhang_us = int(_overlaps(same, absent)[0].max(initial=0))
                old.overhang_us = min(max(old.overhang_us, overhang_us), 1 << 28)
        else:
            message.sleeps = True
            message.witness = _best(others, absent, present, LONGEST_WITNESS_US)
            telling = _telling(guards, others, absent)
            message.guard = _best(telling, absent, present, LONGEST_GUARD_US)


def _telling(guards: list[_Sign], witnesses: list[_Sign], absent: Spans) -> list[_Sign]:
    """A bit tells more than its message's presence only if that message talks on."""
    outliving = {
        sign.message.key
        for sign, overlap_us in zip(witnesses, _overlaps(witnesses, absent)[0], strict=True)
        if overlap_us > max(3 * sign.message.timing.longest_gap_us, OUTLIVING_US)
    }
    return [sign for sign in guards if sign.message.key in outliving]


def _identity(witness: Witness) -> tuple[object, ...]:
    return witness.id, witness.signal, witness.bit, witness.value


def _runs(times: Times, firsts: NDArray[np.bool_]) -> Spans:
    return Spans(times[firsts], times[np.append(firsts[1:], True)])


def _talking(message: MessageProfile, traffic: Traffic) -> Spans:
    if message.key not in traffic.tracks:
        return Spans(traffic.times[:0], traffic.times[:0])
    times = traffic.tracks[message.key].times
    return _runs(times, wakes(times, message.timing, traffic.sessions))


def _absences(message: MessageProfile, talks: Spans, sessions: Spans) -> Spans:
    """When the bus was awake without the message for long enough to notice, or nearly so."""
    starts = np.sort(np.concatenate([sessions.starts, talks.ends]))
    ends = np.sort(np.concatenate([talks.starts, sessions.ends]))
    grace_us = np.where(np.isin(starts, sessions.starts), WAKING_US / 2, 0)
    long = ends - starts > limits.stopped_us(message.timing) + grace_us
    return Spans(starts[long], ends[long])


def _flags(message: MessageProfile, traffic: Traffic) -> list[_Sign]:
    if message.key not in traffic.tracks:
        return []
    signs = []
    for field in message.fields:
        if not 0 < field.changes <= MOST_FLAG_FLIPS or field.field.selectors:
            continue
        times, values = field_values(field, traffic.tracks[message.key])
        if not len(times):
            continue
        fresh = wakes(times, message.timing, traffic.sessions)
        flipped = int(np.bitwise_or.reduce(values ^ values[0]))
        for bit in (bit for bit in range(value_bits(field)) if flipped >> bit & 1):
            flag = values >> bit & 1
            firsts = fresh | (np.diff(flag, prepend=flag[0]) != 0)
            starts, ends = _runs(times, firsts)
            # It holds until the next frame, or until that is well overdue.
            following = np.append(starts[1:], np.iinfo(np.int64).max)
            ends = np.minimum(following, ends + round(2 * limits.lost_us(message.timing)))
            for value in (0, 1):
                held = flag[firsts] == value
                witness = Witness(id=message.id, signal=field.field.name, bit=bit, value=value)
                signs.append(_Sign(witness, message, Spans(starts[held], ends[held])))
    return signs


def _overlaps(signs: list[_Sign], spans: Spans) -> tuple[Times, Times]:
    """For each sign, its longest and its total overlap with these spans."""
    longest, total = np.zeros((2, len(signs)), np.int64)
    if signs:
        owners = np.repeat(np.arange(len(signs)), [len(sign.spans.starts) for sign in signs])
        starts, ends = (np.concatenate([sign.spans[side] for sign in signs]) for side in (0, 1))
        for start, end in zip(*spans, strict=True):
            met = np.flatnonzero((ends > start) & (starts < end))
            overlap = np.minimum(ends[met], end) - np.maximum(starts[met], start)
            np.maximum.at(longest, owners[met], overlap)
            np.add.at(total, owners[met], overlap)
    return longest, total


def _best(signs: list[_Sign], absent: Spans, present: Spans, most_us: int) -> Witness | None:
    overhangs, covered = _overlaps(signs, absent)[0], _overlaps(signs, present)[1]
    choices = [
        (
            2 * overhang
            + sign.message.timing.longest_gap_us
            + 1e7 * (1 - cover / max(present.total_us, 1)),
            at,
        )
        for at, (sign, overhang, cover) in enumerate(zip(signs, overhangs, covered, strict=True))
        if overhang <= most_us and cover >= LEAST_SHARE * present.total_us
    ]
    if not choices:
        return None
    at = min(choices)[1]
    best = signs[at].witness
    return Witness(
        id=best.id,
        signal=best.signal,
        bit=best.bit,
        value=best.value,
        overhang_us=int(overhangs[at]),
    )
