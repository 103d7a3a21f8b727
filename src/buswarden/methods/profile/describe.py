"""A profile for people: what `show` prints, and what `learn` says that it can protect."""

import math
from itertools import permutations

from buswarden.common.errors import log
from buswarden.common.text import TextTable, counted, listed
from buswarden.methods.profile import limits
from buswarden.methods.profile.rules import company_rule, field_rule
from buswarden.methods.profile.schema import BusProfile, FieldProfile, MessageProfile, Profile
from buswarden.methods.profile.wording import lasting, learned_range

LITTLE_DATA_S = 120
COARSE_SHARE = 0.5  # of the periodic traffic, whose clock would hide one extra frame
MOST_NAMED = 12
_CHECKS_BY_LIMIT = {
    "leap_step": "leap", "rail_limit": "jump", "tears_limit": "torn", "slew_limit": "slew",
    "lead_limit": "runaway", "frozen_limit": "frozen", "lag_limit": "frozen",
}  # fmt: skip


def _related(bus: BusProfile) -> dict[tuple[str, str], list[str]]:
    """For each field, the others that an active relation or company judges it by."""
    ties = [(r.target, *r.sources) for r in bus.relations if not r.off]
    pairs = [pair for terms in ties for pair in permutations(terms, 2)]
    pairs += [(c.target, other) for c in bus.companies if not c.off for other in c.companions]
    partners: dict[tuple[str, str], list[str]] = {}
    for term, other in pairs:
        partners.setdefault((term.id, term.signal), []).append(f"{other.id} {other.signal}")
    return {name: list(dict.fromkeys(others)) for name, others in partners.items()}


def _field_checks(bus: BusProfile, message: MessageProfile, field: FieldProfile) -> list[str]:
    rules = [field_rule(message, field, bus.off)] + [
        company_rule(company, message, field, bus.off)
        for company in bus.companies
        if not company.off
        and (company.target.id, company.target.signal) == (message.id, field.field.name)
    ]
    armed = {name for rule in rules for name, limit in rule.items() if limit < math.inf}
    return list(dict.fromkeys(check for name, check in _CHECKS_BY_LIMIT.items() if name in armed))


def _is_missed(message: MessageProfile) -> bool:
    watched = not message.sleeps or message.witness or message.guard
    return bool(limits.stopped_us(message.timing) and watched and "silence" not in message.off)


def _rhythm(message: MessageProfile) -> str:
    timing = message.timing
    if timing.pattern == "sporadic":
        return "sporadic" if message.role == "ordinary" else message.role
    spread = f" to {lasting(timing.longest_gap_us)}" if timing.pattern == "mixed" else ""
    return lasting(timing.period_us) + spread


def _silence(message: MessageProfile) -> str:
    if not _is_missed(message):
        return "-"
    limit = lasting(message.margin * limits.stopped_us(message.timing))
    sign = message.witness or message.guard
    return f"{limit}, with {sign.id}" if message.sleeps and sign else limit


def _message_row(message: MessageProfile, related: dict[tuple[str, str], list[str]]) -> list[str]:
    counter, checksum = message.counter, message.checksum
    return [
        f"{message.id} {message.name}".rstrip(),
        f"{message.frames:,}",
        ",".join(map(str, sorted(message.lengths))),
        _rhythm(message),
        _silence(message),
        f"byte {counter.lsb >> 3}, mod {counter.modulus}" if counter else "-",
        f"byte {checksum.lsb >> 3}, {checksum.algorithm}" if checksum else "-",
        str(int(message.constant_mask or "0", 16).bit_count()),
        str(len(message.fields)),
        str(sum((message.id, field.field.name) in related for field in message.fields)),
        ", ".join(message.off),
    ]


def tables_of(profile: Profile) -> list[TextTable]:
    tables = []
    for bus in profile.buses:
        related = _related(bus)
        title = f"{bus.name}: {counted(len(bus.messages), 'message')}, from {bus.seconds:,.0f} s"
        columns = "Message Frames Bytes Period Silence Counter Checksum Constant Fields Related Off"
        tables.append(
            TextTable(title, columns.split(), [_message_row(m, related) for m in bus.messages])
        )
        rows = [
            [
                message.id,
                field.field.name,
                learned_range(field),
                ", ".join(checks),
                ", ".join(others[:3]),
            ]
            for message in bus.messages
            for field in message.fields
            for checks in [_field_checks(bus, message, field)]
            for others in [related.get((message.id, field.field.name), [])]
            if others or set(checks) - {"leap"}
        ]
        if rows:
            columns = "Message Signal Range Checks Related"
            tables.append(TextTable(f"{bus.name}: signals that move", columns.split(), rows))
    return tables


def _named(messages: list[MessageProfile]) -> str:
    return listed([message.id for message in messages], MOST_NAMED)


def summarise(profile: Profile) -> list[str]:
    """Say what is protected and what is not, and warn of what the data lacked."""
    notes = []
    for bus in profile.buses:
        related, messages = _related(bus), bus.messages
        moving = [(m, f) for m in messages for f in m.fields if f.usual_step]
        unmissed = [message for message in messages if not _is_missed(message)]
        watched = {message.id for message, _ in moving} | {can_id for can_id, _ in related}
        open_to_lies = [m for m in messages if m.id not in watched]
        counters = sum(message.counter is not None for message in messages)
        checksums = sum(message.checksum is not None for message in messages)
        notes += [
            f"{bus.name}: learned {counted(len(messages), 'message')} from {bus.seconds:,.0f} s "
            f"({counted(bus.frames, 'frame')}).",
            f"  Protected: every ID against injected frames "
            f"({sum(limits.is_punctual(m.timing) for m in messages)} down to a single one), "
            f"{len(messages) - len(unmissed)} against suspension.",
            f"  Against masquerade: {counted(counters, 'counter')}, "
            f"{counted(checksums, 'checksum')} and "
            f"{counted(len(moving), 'moving signal')}; {len(related)} signals are tied to others.",
        ]
        if unmissed:
            notes.append(f"  Not against suspension (no steady rhythm): {_named(unmissed)}.")
        if open_to_lies:
            notes.append(f"  Not against plausible lies (nothing moved): {_named(open_to_lies)}.")
        _warn_of_gaps(bus)
    if held_out := profile.held_out:
        hours = held_out.seconds / 3600
        rate, bound = held_out.alerts / hours, _poisson_bound(held_out.alerts) / hours
        notes.append(
            f"False alarms to expect in driving like this: about {rate:,.0f} an hour, and under "
            f"{bound:,.0f} with 95% confidence ({counted(held_out.alerts, 'alert')} in "
            f"{held_out.seconds:,.0f} s, each third judged by rules from the other two)."
        )
    return notes


def _poisson_bound(count: int) -> float:
    """The one-sided 95% bound on a rate, by the Wilson-Hilferty approximation."""
    shape = count + 1
    return float(shape * (1 - 1 / (9 * shape) + 1.645 / (3 * math.sqrt(shape))) ** 3)


def _warn_of_gaps(bus: BusProfile) -> None:
    if bus.seconds < LITTLE_DATA_S:
        log.warning(
            "%s: %.0f s is too little data to know the vehicle well. Expect false alarms and "
            "missed masquerades; ten minutes of varied driving is better.",
            bus.name, bus.seconds,
        )  # fmt: skip
    if not bus.relations and not bus.companies:
        log.warning(
            "%s: no signals were seen to move together, so there seems to be no driving in this "
            "data. Most masquerades will be missed, and driving may raise false alarms.",
            bus.name,
        )
    periodic = [message for message in bus.messages if message.timing.pattern != "sporadic"]
    blurred = sum(m.frames for m in periodic if m.timing.jitter_us > 0.8 * m.timing.period_us)
    if (
        blurred > COARSE_SHARE * sum(message.frames for message in periodic)
        or bus.usual_gap_us >= 900_000
    ):
        log.warning(
            "%s: the logger's clock is coarse or its times come in batches, so a few extra frames "
            "can go unseen on fast messages that have no counter.",
            bus.name,
        )
