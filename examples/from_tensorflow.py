"""Exports a Keras model, and runs it as one engine, and inside TensorFlow as TF-TRT would."""

import tempfile

import keras
import numpy as np
import tensorflow as tf

import tensorkiln
import tensorkiln.tensorflow as trt

layers = keras.layers.Conv2D(8, 3, activation="relu"), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(4)
model = keras.Sequential([keras.Input((None, None, 3), name="images"), *layers])
images = np.random.default_rng(0).random((2, 40, 56, 3), np.float32)
expected = model(images).numpy()

with tempfile.TemporaryDirectory() as folder:
    model.export(f"{folder}/exported", verbose=False)

    [scores] = tensorkiln.compile(f"{folder}/exported").run({"images": images}).values()  # This needs no TensorFlow.
    print(f"As an engine, the largest difference is {abs(scores - expected).max():.1e}")

    converter = trt.TrtGraphConverterV2(f"{folder}/exported")
    converter.convert()
    converter.save(f"{folder}/converted")
    [scores] = tf.saved_model.load(f"{folder}/converted").signatures["serving_default"](images=images).values()
    print(f"In TensorFlow, the largest difference is {abs(scores.numpy() - expected).max():.1e}")
