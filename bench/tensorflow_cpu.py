"""Times Keras networks on the CPU: as an engine, as a converted SavedModel, and in TensorFlow, frozen and not."""

import argparse
import os
import statistics
import tempfile
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tensorkiln
from bench.keras_networks import NETWORKS, export
from bench.turns import take_turns
from tensorkiln.tensorflow import Converter


def contestants(folder: str, feed: dict[str, Any], threads: int) -> list[Callable[[], object]]:
    engine = tensorkiln.compile(folder, "cpu", samples=[feed], threads=threads)
    converter = Converter(folder, use_dynamic_shape=True, device="cpu", threads=threads)
    converter.convert()
    converter.build(lambda: [feed])
    converter.save(f"{folder}/converted")
    converted, original = tf.saved_model.load(f"{folder}/converted"), tf.saved_model.load(folder)
    frozen = convert_variables_to_constants_v2(original.signatures["serving_default"], lower_control_flow=False)
    tensors = {name: tf.constant(x) for name, x in feed.items()}
    return [
        lambda: engine.run(feed),
        lambda: converted.signatures["serving_default"](**tensors),
        lambda: frozen(*tensors.values()),
        lambda: original.signatures["serving_default"](**tensors),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(arguments.threads)

    print("| Network | Input | Engine | Converted | Frozen | Signature | Engine's gain | Converted model's gain |")
    print("|---" * 8 + "|")
    gains = []
    for name in arguments.cases:
        with tempfile.TemporaryDirectory() as folder:
            feed = export(NETWORKS[name], folder)[0]
            turns = take_turns(contestants(folder, feed, arguments.threads), arguments.rounds)
        times = [statistics.median(seconds) * 1e3 for seconds in turns]
        gains.append([min(times[2:]) / ours for ours in times[:2]])
        shape = "x".join(str(size) for x in feed.values() for size in x.shape)
        print(f"| {name} | {shape} |", *(f"{number:.2f} |" for number in times + gains[-1]), flush=True)
    engine, converted = map(statistics.geometric_mean, zip(*gains, strict=True))
    print(f"Geometric mean of the gains over TensorFlow's better time: {engine:.2f} and {converted:.2f}")


if __name__ == "__main__":
    main()
