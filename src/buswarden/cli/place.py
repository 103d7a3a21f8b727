from typing import Annotated

import msgspec
import typer

from buswarden.cli.console import print_tables
from buswarden.cli.options import ModelPath, TextOrJson
from buswarden.common.errors import BuswardenError, log
from buswarden.common.text import TextTable
from buswarden.deploy.ecus import read_ecus
from buswarden.deploy.placement import Pairing, Placement, place
from buswarden.methods.registry import load


def command(
    model: ModelPath,
    ecus: Annotated[
        str, typer.Argument(metavar="ECUS.toml", help="The ECUs, as in examples/ecus.toml.")
    ],
    format: TextOrJson = "text",
) -> None:
    """Assign a model's branches to ECUs."""
    placement = place(load(model), read_ecus(ecus))
    if format == "json":
        print(msgspec.json.encode(placement).decode())
    else:
        print_tables(_tables(placement))
    if placement.reason:
        raise BuswardenError(f"{ecus}: there is no assignment: {placement.reason}")
    if (share := placement.loads[0].bus_share or 0) > 1:
        log.warning(
            "The partial logits alone need %.0f%% of the bus. Use a faster one.", 100 * share
        )


def _tables(placement: Placement) -> list[TextTable]:
    ecus = [
        (each.ecu, *_indices(each.idle_rate, each.availability), f"{each.free_mb:.3f}")
        for each in placement.ecus
    ]
    pairings = [
        (p.branch, p.ecu, *_indices(p.calculation_rate, p.memory_ratio, p.occupation), _verdict(p))
        for p in placement.pairings
    ]
    tables = [
        TextTable("ECUs", ("ECU", "Idle rate S", "Availability U", "Idle MB"), ecus),
        TextTable(
            "Each branch on each ECU",
            ("Branch", "ECU", "Calculation c", "Memory m", "Occupation O", "Allowed"),
            pairings,
        ),
    ]
    if not placement.assignment:
        return tables
    chosen = [
        (p.branch, p.ecu, *_indices(p.margin), f"{p.total_mb:.3f}") for p in placement.assignment
    ]
    loads = [
        (each.name, f"{each.frames_per_window:,}", _percent(each.bus_share))
        for each in placement.loads
    ]
    title = f"Added bus load at {placement.bit_rate / 1000:g} kbit/s"
    if placement.frames_per_s:
        title += f", watching {placement.frames_per_s:,.0f} frames/s"
    return [
        *tables,
        TextTable("Best assignment", ("Branch", "ECU", "Margin U - O", "Needs MB"), chosen),
        TextTable(title, ("Sent for each window", "Frames", "Share of the bus"), loads),
    ]


def _indices(*values: float) -> list[str]:
    return [f"{value:.4f}" for value in values]


def _percent(share: float | None) -> str:
    return "unknown: set frames_per_s" if share is None else f"{share:.1%}"


def _verdict(pairing: Pairing) -> str:
    faults = {"O is over U": pairing.margin < 0, "too little memory": not pairing.fits_memory}
    return "yes" if pairing.allowed else "no: " + ", ".join(f for f, has in faults.items() if has)
