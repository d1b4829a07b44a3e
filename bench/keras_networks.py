"""Keras networks with seeded weights and dynamic sizes. Each has inputs of several shapes, the typical one first."""

from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import layers
from numpy.typing import NDArray

Network: TypeAlias = tuple[Any, list[NDArray[Any]]]


def _normal(*shapes: tuple[int, ...], scale: float = 1) -> list[NDArray[Any]]:
    return [np.random.default_rng(shape).normal(0, scale, shape).astype(np.float32) for shape in shapes]


def _application(constructor: Any, scale: float = 1) -> Network:
    """Gives the features too, since the classes of an untrained network hardly depend on the image."""
    image = keras.Input((None, None, 3), name="image")
    model = constructor(weights=None, input_tensor=image)
    features = next(layer for layer in model.layers[::-1] if isinstance(layer, layers.GlobalAveragePooling2D)).input
    inputs = _normal((1, 224, 224, 3), (2, 64, 96, 3), (3, 75, 51, 3), scale=scale)
    return keras.Model(image, {"classes": model.output, "features": features}), inputs


def _conv3d() -> Network:
    volume = keras.Input((None, None, None, 2), name="volume")
    skip = layers.ReLU()(layers.BatchNormalization()(layers.Conv3D(8, 3, padding="same")(volume)))
    x = layers.Conv3D(16, 3, padding="same", activation="relu")(layers.MaxPool3D()(skip))
    x = layers.Concatenate()([layers.Conv3DTranspose(8, 3, 2, padding="same")(x), skip])
    model = keras.Model(volume, layers.Conv3D(3, 1, activation="softmax")(x))
    return model, _normal((1, 16, 32, 32, 2), (2, 4, 10, 6, 2))


def _lstm() -> Network:
    frames = keras.Input((None, 40), name="frames")
    x = layers.Bidirectional(layers.LSTM(128, return_sequences=True))(frames)
    x = layers.Bidirectional(layers.LSTM(128))(x)
    return keras.Model(frames, layers.Dense(10)(x)), _normal((4, 100, 40), (1, 1, 40), (3, 17, 40))


def _encoder() -> Network:
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    x = layers.Embedding(100, 128, mask_zero=True)(tokens)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 32, dropout=0.1)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(128)(layers.Dense(512, activation="gelu")(x)))
    inputs = [np.random.default_rng(0).integers(1, 100, shape, np.int32) for shape in [(4, 128), (1, 1), (3, 17)]]
    for batch in inputs:
        batch[1:, -5:] = 0
    return keras.Model(tokens, x), inputs


NETWORKS: dict[str, Callable[[], Network]] = {
    "resnet50": lambda: _application(keras.applications.ResNet50),
    "mobilenet_v2": lambda: _application(keras.applications.MobileNetV2),
    "efficientnet_b0": lambda: _application(keras.applications.EfficientNetB0, 255),
    "conv3d": _conv3d,
    "lstm": _lstm,
    "encoder": _encoder,
}


def export(network: Callable[[], Network], folder: str) -> list[dict[str, NDArray[Any]]]:
    """Writes a SavedModel, and gives its feeds. Fresh batch norms and biases would do nothing, so they get values."""
    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    model, inputs = network()
    for weight in model.weights:
        if weight.name in ("gamma", "moving_variance"):
            weight.assign(random.uniform(0.7, 1.3, weight.shape))
        elif weight.name in ("beta", "bias", "moving_mean"):
            weight.assign(random.normal(0, 0.1, weight.shape))
    model.export(folder, verbose=False)
    return [{model.inputs[0].name: x} for x in inputs]
