"""Fully int8 files, made by TensorFlow's converter and by ONNX Runtime's quantizer."""

from pathlib import Path
from types import SimpleNamespace

from benchmarks.keras_models import SIDE, calibrated, pictures
from benchmarks.runtimes import Inputs


def int8_file(name: str, folder: Path) -> Path:
    """The file of the model `name` in `folder`, built if it is not there yet."""
    path = folder / f"{name}_int8.tflite"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_bytes(int8_content(name))
        partial.replace(path)
    return path


def int8_content(name: str) -> bytes:
    """The model `name` with batch 1, weights quantized per channel, and int8 input and output."""
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    model = calibrated(name)
    traced = tf.function(lambda image: model(image, training=False)).get_concrete_function(
        tf.TensorSpec((1, SIDE, SIDE, 3), tf.float32)
    )
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [convert_variables_to_constants_v2(traced)]
    )
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([picture[None]] for picture in pictures(4))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return bytes(converter.convert())


def qdq_file(source: Path, inputs: Inputs, bits: int) -> Path:
    """The ONNX file with uint8 activations, and weights of 7 or 8 `bits` for each channel."""
    from onnxruntime.quantization import QuantType, quantize_static

    path = source.with_name(f"{source.stem}_qdq{bits}.onnx")
    if not path.exists():
        reader = SimpleNamespace(get_next=iter([inputs, None]).__next__)
        settings = {"per_channel": True, "reduce_range": bits == 7}
        quantize_static(source, path, reader, activation_type=QuantType.QUInt8, **settings)
    return path
