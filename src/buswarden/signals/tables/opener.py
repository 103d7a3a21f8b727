"""Opening a table in the layout that its header shows. Polars is loaded only once it is one."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from buswarden.capture.options import ReadOptions
from buswarden.capture.recording import Recording
from buswarden.capture.source import Source
from buswarden.common.errors import BuswardenError
from buswarden.signals.series import Signals
from buswarden.signals.tables.columns import assign_columns
from buswarden.signals.tables.header import sniff_header

if TYPE_CHECKING:
    import polars as pl

    from buswarden.signals.tables.sheets import Sheet


def open_table(source: Source, options: ReadOptions) -> Recording[Any] | None:
    """Open CSV, xlsx or Parquet, or return None if it is no table. xlsx may hold frames."""
    sheet: Sheet
    if source.head.startswith(b"PAR1"):
        from buswarden.capture.formats.parquet import scanned
        from buswarden.signals.tables.sheets import typed_sheet

        sheet = typed_sheet(source.name, "parquet", lambda: scanned(source))
    elif source.head.startswith(b"PK\x03\x04"):
        from buswarden.signals.tables.workbook import frames_in, workbook_sheet

        sheet = workbook_sheet(source)
        if frames := frames_in(sheet, source.name, options):
            return frames
    elif header := sniff_header(source):
        from buswarden.signals.tables.sheets import TextSheet

        sheet = TextSheet(source, header)
    else:
        return None
    if table := _in_layout(source.name, sheet, options):
        table.source = source
    return table


def table_from_frame(frame: "pl.DataFrame", options: ReadOptions) -> Recording[Signals]:
    from buswarden.signals.tables.sheets import frame_sheet

    if (table := _in_layout("-", frame_sheet("the data frame", frame), options)) is None:
        raise BuswardenError("The data frame needs a column of times and columns of readings.")
    return table


def _in_layout(name: str, sheet: "Sheet", options: ReadOptions) -> Recording[Signals] | None:
    from buswarden.signals.tables.decoded import DecodedTable
    from buswarden.signals.tables.long import LongTable, PairedTable
    from buswarden.signals.tables.wide import WideTable

    if (columns := assign_columns(sheet.header, options, name)) is None:
        return None
    layouts: dict[str, Callable[..., Recording[Signals]]] = {
        "wide": WideTable,
        "long": LongTable,
        "pairs": PairedTable,
        "decoded": DecodedTable,
    }
    return layouts[columns.layout](name, sheet, columns, options)
