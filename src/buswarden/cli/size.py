import json
from typing import Any

from buswarden.cli.console import print_tables
from buswarden.cli.options import ModelPath, TextOrJson
from buswarden.common.text import TextTable
from buswarden.deploy.size import COUNTS, size
from buswarden.methods.registry import load

_HEADINGS = ("Part", "Parameters", "Deployed", "Multiply-accumulates", "Flash bytes", "RAM bytes")


def command(
    model: ModelPath,
    format: TextOrJson = "text",
) -> None:
    """Count a model's parameters, operations and memory."""
    sizes = size(load(model))
    if format == "json":
        print(json.dumps(sizes))
        return
    parts = sizes["parts"]
    rows = [
        [part["name"], *(f"{part[name]:,}" for name in COUNTS)]
        for part in (*parts, sizes | {"name": "total"})
    ]
    tables = [TextTable(f"A {sizes['method']} model", _HEADINGS, rows)]
    if extras := [name for name in _keys(parts) if name not in ("name", *COUNTS)]:
        rows = [
            [part["name"], *(_figure(part.get(name)) for name in extras)]
            for part in parts
            if not part.keys().isdisjoint(extras)
        ]
        headings = [name.replace("_mb", " MB").replace("_", " ") for name in extras]
        tables.append(TextTable("", ["Part", *(h[:1].upper() + h[1:] for h in headings)], rows))
    print_tables(tables)


def _keys(parts: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for part in parts for name in part))


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
