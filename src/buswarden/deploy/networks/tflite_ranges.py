"""Ranges for a runtime whose logits are int8 as well, unlike those of the integer runner."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from buswarden.methods.network.layers import Dense, GlobalAverage, Network
from buswarden.methods.network.quantise import (
    LARGEST_CODE,
    LOWEST_CODE,
    Calibrated,
    Coding,
    calibrate,
    coarse,
)
from buswarden.methods.network.runner import FloatRunner
from buswarden.methods.network.samples import Samples

DECISIVE_MARGIN = 8.0  # in logits: a probability of 0.9997
BRIEFEST_SHARE = 1 / 8  # of a window, in which one saturated filter can still reach that margin


def calibrate_with_logits(network: Network, samples: Samples) -> list[list[Calibrated]]:
    """As `calibrate`, but with one step for every class and branch, so that shares add exactly."""
    branches = list(calibrate(network, samples).values())
    if len(branches) == 1 and _only_adds_evidence(branches[0]):
        return [_saturating_once_decided(branches[0])]
    shares = FloatRunner(network).branches(samples.inputs(samples.calibration))
    largest = np.nan_to_num(np.abs([*shares, *accumulate(shares)]).max())
    step = float(coarse(max(largest, 1))) / LARGEST_CODE
    return [[*branch[:-1], branch[-1].with_output_step(step)] for branch in branches]


def _only_adds_evidence(branch: Sequence[Calibrated]) -> bool:
    """Whether it averages filters, each of which can only raise the attack's logit."""
    if len(branch) < 3:
        return False
    pooling, head = branch[-2:]
    if not isinstance(pooling.layer, GlobalAverage) or not isinstance(head.layer, Dense):
        return False
    weights = head.layer.weights.array
    return (
        getattr(branch[-3].layer, "activation", None) == "relu"
        and len(weights) == 2
        and bool((weights[0] == 0).all() and (weights[1] > 0).all())
    )


def _saturating_once_decided(branch: Sequence[Calibrated]) -> list[Calibrated]:
    """Spend the codes near the threshold.

    A blatant attack scores in the thousands. A range that held it would round a subtle one to 0.
    """
    *earlier, filters, pooling, head = branch
    assert isinstance(head.layer, Dense)
    bias = head.layer.bias.array.astype(float)
    low, high = min(0, *bias), max(0, *bias) + DECISIVE_MARGIN
    step = (high - low) / (LARGEST_CODE - LOWEST_CODE)
    pooled = Coding(step / head.layer.weights.array[1].astype(float), LOWEST_CODE)
    outputs = pooled._replace(steps=pooled.steps / BRIEFEST_SHARE)
    logits = Coding(np.full(2, step), LOWEST_CODE - round(low / step))
    return [
        *earlier,
        filters._replace(target=outputs),
        pooling._replace(source=outputs, target=pooled),
        head._replace(source=pooled, target=logits),
    ]
