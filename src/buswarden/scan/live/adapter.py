"""Adapter: one python-can channel, opened to listen and never to send."""

import contextlib
import math
import re
import socket
import struct
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import can

from buswarden.common.errors import BuswardenError, log

POLL_S = 0.05
RETRY_S = 1.0
LAST_FRAMES_S = 2.0  # after a stop, the longest that a backlog is read

# Each of python-can's drivers has its own word for it.
LISTEN_ONLY: dict[str, dict[str, Any]] = {
    "cantact": {"monitor": True},
    "kvaser": {"driver_mode": False},
    "nixnet": {"listen_only": True},
    "pcan": {"state": can.BusState.PASSIVE},
    "seeedstudio": {"operation_mode": "silent"},
    "slcan": {"listen_only": True},
    "systec": {"state": can.BusState.PASSIVE},
    "vector": {"listen_only": True},
}
NO_WIRE = ("virtual", "udp_multicast")
FD_BY_TIMING = ("pcan", "slcan")  # these ignore `data_bitrate`
FD_CLOCK_HZ, SAMPLE_POINT_PERCENT = 80_000_000, 80.0

HOST_CLOCKED = ("socketcan", *NO_WIRE)
NEAR_S = 0.1
SLEW = 200e-6  # more than a crystal drifts, and far less than a sender jitters
WRAP_S = 2**32 / 1e6  # where a 32-bit count of microseconds starts again

# From Linux's socket.h and sock_diag.h
SO_MEMINFO, MEMINFO_DROPS = 55, struct.Struct("32xI")
SOCKET_BUFFER_BYTES = 8 << 20


@dataclass(frozen=True)
class BusSettings:
    interface: str
    bitrate: int | None = None
    fd: bool = False
    data_bitrate: int | None = None
    options: Mapping[str, str] = field(default_factory=dict)  # passed on to the driver

    def __post_init__(self) -> None:
        if self.interface not in can.VALID_INTERFACES:
            known = ", ".join(sorted(can.VALID_INTERFACES))
            raise BuswardenError(f"There is no interface {self.interface!r}. Choose from: {known}.")
        fixed = {"interface", "channel", "ignore_config", *LISTEN_ONLY.get(self.interface, {})}
        if clash := fixed.intersection(self.options):
            raise BuswardenError(f"buswarden sets {min(clash)} itself. Leave that option out.")
        if self.data_bitrate and not self.bitrate:
            raise BuswardenError("--data-bitrate needs --bitrate too.")

    def arguments(self) -> dict[str, Any]:
        """What `can.Bus` takes, besides the channel."""
        given: dict[str, Any] = {"bitrate": self.bitrate} if self.bitrate else {}
        # Unless it is asked for them, SocketCAN hides FD frames, an attacker's included.
        if self.fd or self.data_bitrate or self.interface == "socketcan":
            given["fd"] = True
        if self.bitrate and self.data_bitrate and self.interface in FD_BY_TIMING:
            given["timing"] = can.BitTimingFd.from_sample_point(
                FD_CLOCK_HZ, self.bitrate, SAMPLE_POINT_PERCENT, self.data_bitrate,
                SAMPLE_POINT_PERCENT,
            )  # fmt: skip
        elif self.data_bitrate:
            key = "fd_bitrate" if self.interface == "nixnet" else "data_bitrate"
            given[key] = self.data_bitrate
        given |= {key: can.util.cast_from_string(text) for key, text in self.options.items()}
        quiet = LISTEN_ONLY.get(self.interface, {})
        return given | quiet | {"interface": self.interface, "ignore_config": True}


class DeviceClock:
    """Keeps an adapter's own clock near the host's, so that channels and reconnections agree."""

    def __init__(self) -> None:
        self._offset_s: float | None = None
        self._last_s = 0.0

    def convert(self, device_s: float, host_s: float) -> float:
        step_s, self._last_s = device_s - self._last_s, device_s
        if self._offset_s is not None and abs(step_s + WRAP_S) < 60:
            self._offset_s += WRAP_S
        elif self._offset_s is None or step_s < -1:
            self._offset_s = host_s - device_s if abs(host_s - device_s) > NEAR_S else 0.0
        elif abs(behind_s := host_s - device_s - self._offset_s) > NEAR_S:
            self._offset_s += math.copysign(step_s * SLEW, behind_s)
        return device_s + self._offset_s


class Adapter:
    def __init__(self, settings: BusSettings, channel: str) -> None:
        """`channel` may be BUS=CHANNEL, to give it the name under which it was learned."""
        named = re.fullmatch(r"(\w+)=(.+)", channel)
        self.name, self._channel = named.groups() if named else (channel, channel)
        self.connected = False
        self.lost = 0  # as far as the driver tells
        self._lost_before = 0  # on earlier connections
        self._settings = settings
        self._title = f"{settings.interface} channel {self._channel}"
        try:
            self._bus = self._connect()
        except Exception as error:  # drivers raise anything, NameError included
            raise BuswardenError(
                f"Cannot open {self._title}: {str(error).rstrip('.')}. Check the channel's name, "
                "and that the adapter is plugged in and its driver installed."
            ) from error
        if settings.interface == "socketcan":
            log.info("%s acknowledges frames unless 'ip link' has set listen-only on.", channel)
        elif settings.interface not in (*LISTEN_ONLY, *NO_WIRE):
            log.warning(
                "python-can has no listen-only mode for %s. buswarden sends no frames, but the "
                "adapter acknowledges them, and disturbs the bus if its bit rate is wrong.",
                settings.interface,
            )

    def run(self, deliver: Callable[[can.Message], None], stopping: Callable[[], bool]) -> None:
        """Receive until told to stop, through any number of disconnections."""
        while True:
            try:
                return self._receive(deliver, stopping)
            except Exception as error:
                log.warning("Lost %s (%s). Trying again every second.", self._title, error)
            finally:
                self.close()
            if not self._reconnect(stopping):
                return None

    def close(self) -> None:
        self.connected, self._lost_before = False, self.lost
        with contextlib.suppress(Exception):  # an unplugged adapter cannot be told
            self._bus.shutdown()

    def _connect(self) -> can.BusABC:
        channel: Any = can.util.cast_from_string(self._channel)
        bus = can.Bus(channel, **self._settings.arguments())
        for sender in ("send", "send_periodic"):
            setattr(bus, sender, _refuse_to_send)
        if kernel_queue := _linux_socket(bus):
            kernel_queue.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SOCKET_BUFFER_BYTES)
        self.connected = True
        return bus

    def _reconnect(self, stopping: Callable[[], bool]) -> bool:
        due = time.monotonic() + RETRY_S
        while not stopping():
            time.sleep(POLL_S)
            if time.monotonic() > due:
                with contextlib.suppress(Exception):
                    self._bus = self._connect()
                    log.warning("Reconnected to %s.", self._title)
                    return True
                due = time.monotonic() + RETRY_S
        return False

    def _receive(
        self, deliver: Callable[[can.Message], None], stopping: Callable[[], bool]
    ) -> None:
        receive, clock = self._bus.recv, DeviceClock()
        own_clock = self._settings.interface not in HOST_CLOCKED

        def pass_on(until: float) -> None:
            while message := receive(POLL_S):
                message.channel = self.name
                if own_clock:
                    message.timestamp = clock.convert(message.timestamp, time.time())
                deliver(message)
                if time.monotonic() > until:
                    break
            self._count_lost()

        while not stopping():
            pass_on(time.monotonic() + POLL_S)
        pass_on(time.monotonic() + LAST_FRAMES_S)

    def _count_lost(self) -> None:
        if kernel_queue := _linux_socket(self._bus):
            with contextlib.suppress(OSError, struct.error):  # before Linux 4.12
                counts = kernel_queue.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, MEMINFO_DROPS.size)
                self.lost = self._lost_before + MEMINFO_DROPS.unpack(counts)[0]


def _linux_socket(bus: can.BusABC) -> socket.socket | None:
    found = getattr(bus, "socket", None)
    return found if sys.platform == "linux" and isinstance(found, socket.socket) else None


def _refuse_to_send(*_: Any, **__: Any) -> NoReturn:
    raise BuswardenError("buswarden never transmits.")
