"""Wireshark's packet list as CSV. Older versions show each payload in it, and newer ones none."""

from collections.abc import Iterator

from buswarden.capture.text.head import Head
from buswarden.capture.text.layout import Layout
from buswarden.common.errors import BuswardenError

EXPORT = (
    "Export its frames with: tshark -r CAPTURE -T fields -E header=y -e frame.time_epoch -e can.id "
    "-e can.flags.xtd -e can.flags.rtr -e data.data"
)
PCAP_MARKS = (b"\n\r\r\n", b"\xd4\xc3\xb2\xa1", b"\x4d\x3c\xb2\xa1")

_START = "{number},{time},{cell},{cell},"
_TYPE = "<STD|XTD{extended}|RTR{remote}|ERR{error}>"
_LINES = (
    f"{_START}CAN<|FD{{fd}}>,{{number}},{_TYPE}: {{id}}< (Remote{{remote}}{{rest}}|{{spaced}}>",
    f"{_START}<CAN{{rest}}{{bad}}|{{rest}}{{ignore}}>",
    "No.,{rest}{ignore}",
)


def layouts(head: Head) -> Iterator[Layout]:
    if not (header := head.find(r'^"?No\."?([,;\t])"?Time\b.*\bProtocol\b.*\bInfo\b')):
        return
    layout = Layout("wireshark", _LINES, header[1])
    if not len(head.trial(layout).frames):
        raise BuswardenError(f"{head.name}: is Wireshark's list, with no CAN payloads. {EXPORT}")
    yield layout
