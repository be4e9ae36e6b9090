"""Writes the models in this folder, and LiteRT's results for them. It needs tensorflow and ai-edge-litert.

They have random weights and an open batch dimension, and show what the real converter makes of Keras 3.
LiteRT is the oracle because TFLite Micro lacks TILE. The two can round a Dense layer differently.
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from keras import layers


def chain(x, *steps):
    for step in steps:
        x = step(x)
    return x


def segmenter(x):
    fine = chain(x, layers.Conv2D(6, 3, padding="same"), layers.BatchNormalization(), layers.ReLU())
    coarse = chain(fine, layers.MaxPool2D(), layers.SeparableConv2D(8, 3, padding="same", activation="swish"))
    branches = [layers.UpSampling2D()(coarse), fine, layers.Conv2DTranspose(5, 3, 2, padding="same")(coarse)]
    return chain(
        layers.Concatenate()(branches),
        layers.Conv2D(4, 3, dilation_rate=2, padding="same"),
        layers.PReLU(shared_axes=[1, 2], alpha_initializer="random_normal"),
        layers.Cropping2D(((1, 2), (0, 1))),
        lambda x: -layers.MaxPool2D()(-x),
    )


def sequence(x):
    x = chain(
        x,
        layers.Conv1D(8, 3, dilation_rate=4, padding="causal", activation="relu"),
        layers.MaxPool1D(),
        layers.DepthwiseConv1D(3, dilation_rate=2),
        layers.UpSampling1D(),
        layers.AveragePooling1D(3, 2, "same"),
        layers.Dense(6),
    )
    return layers.Concatenate()([layers.GlobalAveragePooling1D()(x), layers.GlobalMaxPooling1D()(x)])


def wide(x):
    a = chain(x, layers.Conv2D(6, 3, padding="same"), layers.LeakyReLU(0.2))
    b = chain(a, layers.AveragePooling2D(3, 2, "same"), layers.UpSampling2D())
    return chain(
        layers.Concatenate()([a + b, a * b, a - b]), layers.Conv2D(4, 3, dilation_rate=2), layers.Softmax()
    )


def write(network, shape, dtype):
    keras.utils.set_random_seed(0)
    samples = np.random.default_rng(0).random((8, 1, *shape), np.float32)
    x = keras.Input(shape)
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(x, network(x)))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample] for sample in samples)
    if dtype == tf.int16:
        converter.target_spec.supported_ops = [
            tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        ]
    converter.inference_input_type = converter.inference_output_type = dtype
    path = Path(__file__).with_name(f"{network.__name__}.tflite")
    path.write_bytes(converter.convert())

    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    values = (samples[0] * (dtype.max if dtype.is_integer else 1)).astype(dtype.as_numpy_dtype)
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], values)
    interpreter.invoke()
    result = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    np.savez_compressed(path.with_suffix(".npz"), input=values, output=result)


if __name__ == "__main__":
    write(segmenter, (12, 14, 3), tf.uint8)
    write(sequence, (40, 3), tf.float32)
    write(wide, (12, 12, 3), tf.int16)
