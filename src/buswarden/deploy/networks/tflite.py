"""A classifier as a TFLite file, which is run on its validation windows before it is written."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from buswarden.common.errors import BuswardenError, require
from buswarden.common.files import atomic_path
from buswarden.deploy.networks.tflite_graph import to_tflite
from buswarden.deploy.networks.tflite_ranges import calibrate_with_logits
from buswarden.methods.model import Model
from buswarden.methods.network.fidelity import Fidelity
from buswarden.methods.network.portable import portable
from buswarden.methods.network.quantise import Coding
from buswarden.methods.network.runner import FloatRunner


def write_tflite(model: Model[Any], path: Path, int8: bool) -> list[str]:
    """Returns notes for the user."""
    exported = portable(model)
    network, samples, notes = exported.network, exported.samples, exported.notes
    if samples is None:
        raise BuswardenError(
            f"A {model.method} model's network is not a classifier of windows. Use --target onnx."
        )
    branches = calibrate_with_logits(network, samples)
    content = to_tflite(branches, int8, exported.metadata)
    if int8:
        windows = samples.inputs(samples.validation)
        logits = FloatRunner(network)(windows), run_tflite(content, windows)
        fidelity = Fidelity.of(*logits, samples.validation.labels.array)
        notes.insert(0, fidelity.approved("Use --float, or --target c, whose logits are wider."))
        notes.append(
            f"The input and output are int8. An input's code is its value / {samples.scale:g}."
        )
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)
    return notes


def run_tflite(content: bytes, windows: NDArray[np.float32]) -> NDArray[np.float32]:
    """The logits by LiteRT's reference kernels, which are the nearest to a microcontroller's."""
    litert: Any = require("ai_edge_litert.interpreter", "tflite", "TFLite")
    interpreter = litert.Interpreter(
        model_content=content, experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    (source,), (target,) = interpreter.get_input_details(), interpreter.get_output_details()
    step, zero = source["quantization"]
    outputs = []
    for window in Coding(np.array(step), zero).codes(windows) if step else windows:
        interpreter.set_tensor(source["index"], window[None])
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(target["index"])[0])
    step, zero = target["quantization"]
    return (np.array(outputs, np.float32) - np.float32(zero)) * np.float32(step or 1)
