"""The TOML file that says what each ECU has to spare."""

import tomllib
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from buswarden.common.errors import BuswardenError
from buswarden.common.files import PathLike

_Fraction = Annotated[float, Meta(ge=0, le=1)]
_Weight = Annotated[int, Meta(ge=1, le=1000)]
_Parsed = TypeVar("_Parsed")
_ECU_KEYS = (
    "Each [[ecu]] takes a name, idle_processor and idle_memory (fractions from 0 to 1), "
    "capacity_mb, and risk (a whole number from 1)."
)


class Ecu(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, Meta(min_length=1, max_length=100)]
    idle_processor: _Fraction
    idle_memory: _Fraction
    capacity_mb: Annotated[float, Meta(ge=1e-6, le=1e9)]
    risk: _Weight  # higher is more critical

    @property
    def free_mb(self) -> float:
        return self.idle_memory * self.capacity_mb


class Vehicle(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    ecus: tuple[Ecu, ...] = msgspec.field(name="ecu")
    alpha: _Weight = 1
    beta: _Weight = 2
    bit_rate: Annotated[int, Meta(ge=1_000, le=10**9)] = 500_000  # of the bus between the ECUs
    frames_per_s: Annotated[float, Meta(gt=0, le=1e6)] | None = None  # on the bus that is watched


def read_ecus(path: PathLike) -> Vehicle:
    try:
        document = _lower_keys(tomllib.loads(Path(path).read_text("utf-8-sig")))
    except OSError as error:
        raise BuswardenError(f"{path}: {error.strerror}. Check the ECU file's path.") from error
    except (ValueError, RecursionError) as error:
        raise BuswardenError(f"{path}: is not TOML in UTF-8: {error}. {_ECU_KEYS}") from error
    entries = document.get("ecu")
    if not entries or not isinstance(entries, list):
        raise BuswardenError(f"{path}: has no [[ecu]] table. {_ECU_KEYS}")
    for number, entry in enumerate(entries, 1):
        name = f" ({entry['name']})" if isinstance(entry, dict) and "name" in entry else ""
        _convert(entry, Ecu, f"{path}, ECU {number}{name}", _ECU_KEYS)
    remedy = "Above the ECUs go alpha, beta and bit_rate (whole numbers), and frames_per_s."
    vehicle = _convert(document, Vehicle, str(path), remedy)
    name, count = Counter(ecu.name.casefold() for ecu in vehicle.ecus).most_common(1)[0]
    if count > 1:
        raise BuswardenError(f"{path}: {count} ECUs are named {name!r}. Give each its own name.")
    return vehicle


def _lower_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key.lower(): _lower_keys(item) for key, item in value.items()}
    return list(map(_lower_keys, value)) if isinstance(value, list) else value


def _convert(value: Any, kind: type[_Parsed], place: str, remedy: str) -> _Parsed:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise BuswardenError(f"{place}: {str(error).replace('$.', '')}. {remedy}") from error
