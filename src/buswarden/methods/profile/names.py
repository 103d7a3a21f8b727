"""The names behind the engine's numbers."""

CHECKS = (
    "", "frozen", "runaway", "slew", "torn", "jump", "joint-jump", "constant", "relation", "leap",
    "counter", "checksum", "length", "rate", "silence", "unknown-id", "unknown-flood", "many-ids",
    "load", "diagnostics", "diagnostics-driving", "address-claim", "state-change",
    "stall", "lost-frames", "unknown-at-wake", "unsettled",
)  # fmt: skip
KINDS = (
    "anomaly", "fuzzing", "dos", "fabrication", "flooding", "replay", "suspension", "masquerade",
)  # fmt: skip
