"""Makes the Keras models in this folder, as ONNX and some as float TFLite. It needs the extra `export`."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
from keras import layers


def classifier():
    x = picture = keras.Input((12, 12, 3))
    x = layers.Conv2D(4, 3, strides=2, padding="same", activation="relu")(layers.Rescaling(2.0, -1.0)(x))
    x = layers.BatchNormalization()(x)
    y = layers.ReLU(6.0)(layers.SeparableConv2D(4, 3, padding="same")(x))
    gate = layers.Dense(4, activation="sigmoid")(layers.GlobalAveragePooling2D()(y))
    x = layers.Add()([x, layers.Multiply()([y, layers.Reshape((1, 1, 4))(gate)])])
    x = layers.Flatten()(layers.MaxPooling2D()(x))
    return keras.Model(picture, layers.Dense(5, activation="softmax")(x))


def segmenter():
    x = picture = keras.Input((8, 10, 2))
    x = layers.LeakyReLU(0.1)(layers.Conv2D(3, 3, dilation_rate=2, padding="same")(x))
    y = layers.AveragePooling2D(3, 2, padding="same")(layers.ZeroPadding2D(((0, 2), (1, 1)))(x))
    y = layers.Cropping2D(((1, 0), (0, 1)))(y)
    parts = [x, layers.UpSampling2D()(y), layers.Conv2DTranspose(2, 3, strides=2, padding="same")(y)]
    return keras.Model(picture, layers.Conv2D(2, 1, activation="tanh")(layers.Concatenate()(parts)))


def signal():
    x = samples = keras.Input((16, 3))
    x = layers.MaxPooling1D()(layers.Conv1D(4, 3, padding="causal", activation="relu")(x))
    x = layers.GlobalMaxPooling1D()(layers.Conv1D(5, 2, activation="hard_swish")(x))
    return keras.Model(samples, layers.Dense(3)(x))


def sequence():
    x = samples = keras.Input((4, 6))
    x = layers.Bidirectional(layers.LSTM(4, return_sequences=True))(x)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    x = layers.GRU(6)(layers.Dense(8, activation="gelu")(x))
    return keras.Model(samples, layers.Dense(5)(x))


def normalised():
    x = picture = keras.Input((6, 5, 3))
    x = layers.Activation("mish")(layers.GroupNormalization(2)(layers.Conv2D(8, 3, padding="same")(x)))
    x = layers.Conv2D(8, 1, activation="elu")(layers.UpSampling2D(interpolation="bilinear")(x))
    return keras.Model(picture, layers.UnitNormalization()(layers.Maximum()([x, layers.Dense(8)(x)])))


def export(model, stem, *, twin):
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if len(weight.shape) == 1:
            weight.assign(weight + rng.uniform(-0.2, 0.2, weight.shape))
    if twin:
        stem.with_suffix(".tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    signature = [tf.TensorSpec(model.input_shape, tf.float32, "x")]
    function = tf.function(lambda x: model(x), input_signature=signature)
    saved, _ = tf2onnx.convert.from_function(function, signature)
    saved.graph.doc_string = ""
    stem.with_suffix(".onnx").write_bytes(saved.SerializeToString())


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    for network in (classifier, segmenter, signal, sequence, normalised):
        stem = Path(__file__).with_name(f"{network.__name__}_keras")
        export(network(), stem, twin=network in (classifier, segmenter, signal))
