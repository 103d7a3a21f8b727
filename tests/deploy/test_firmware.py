import pytest

import buswarden
from buswarden.common.errors import BuswardenError
from buswarden.deploy import toolchain
from buswarden.deploy.c.firmware import FDCAN_HZ, bit_timings
from tests.deploy.toy import Body, ToyModel


@pytest.mark.parametrize("nominal", [10_000, 33_333, 83_333, 125_000, 250_000, 500_000, 1_000_000])
@pytest.mark.parametrize("data", [1_000_000, 2_000_000, 4_000_000, 5_000_000, 8_000_000])
def test_bit_timing_gives_the_rate_and_fits_the_registers(nominal, data):
    timings = bit_timings(nominal, data)
    for timing, rate, widths in zip(
        timings.values(), (nominal, data), ((9, 8, 7), (5, 5, 4)), strict=True
    ):
        quanta = 1 + timing.before + timing.after
        assert FDCAN_HZ / timing.prescaler / quanta == pytest.approx(rate, rel=1e-4)
        assert 0.74 <= timing.sample_point <= 0.81
        assert all(0 < value <= 1 << bits for value, bits in zip(timing[1:], widths, strict=True))


def test_the_project_builds_cleanly_and_can_flash(arm, tmp_path):
    buswarden.export(ToyModel(Body()), "stm32h723", tmp_path, bitrate=250_000)
    assert "NOMINAL_BITRATE 250000u" in (tmp_path / "bit_timing.h").read_text()
    assert "warning" not in toolchain.run(["make"], tmp_path)
    image = (tmp_path / "firmware.bin").read_bytes()
    stack, reset = (int.from_bytes(image[at : at + 4], "little") for at in (0, 4))
    assert (stack >> 16, reset >> 20, reset & 1) == (0x2000, 0x080, 1)
    assert "program firmware.elf" in toolchain.run(["make", "-n", "flash"], tmp_path)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (Body(taps=1_100_000), r"needs 1,100,0\d\d bytes of flash, and the STM32H723 has 983,040"),
        (Body(taps=200_000), r"needs 400,\d+ bytes of RAM, and the STM32H723 has 290,816"),
        (Body(takes_samples=True), "takes samples"),
    ],
)
def test_a_model_that_the_board_cannot_take_is_refused(tmp_path, body, message):
    with pytest.raises(BuswardenError, match=message):
        buswarden.export(ToyModel(body), "stm32h723", tmp_path / "out")
    assert not (tmp_path / "out").exists()
