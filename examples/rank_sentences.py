"""Ranks sentences by how well they answer a query, with the trained model all-MiniLM-L6-v2.

Usage: rank_sentences.py [QUERY [SENTENCE...]]
"""

import logging
import statistics
import sys
import time
import timeit

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tensorkiln

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUERY = "How hot should the oven be for firing pottery?"
SENTENCES = [
    "The train to the coast leaves every half hour.",
    "Bake the bread for forty minutes, until it sounds hollow.",
    "Stoneware matures in a kiln at about 1,250 degrees.",
    "A compiler turns source code into machine instructions.",
    "Let the clay dry fully before you glaze it.",
]


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tensorkiln").setLevel(logging.INFO)
    query = sys.argv[1] if len(sys.argv) > 1 else QUERY
    sentences = sys.argv[2:] or SENTENCES

    model = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()  # To the longest sentence: the engine takes any length.
    encodings = tokenizer.encode_batch([query, *sentences])
    inputs = {
        "input_ids": np.array([encoding.ids for encoding in encodings]),
        "attention_mask": np.array([encoding.attention_mask for encoding in encodings]),
        "token_type_ids": np.array([encoding.type_ids for encoding in encodings]),
    }

    start = time.perf_counter()
    engine = tensorkiln.compile(model)
    build_seconds = time.perf_counter() - start
    tokens = engine.run(inputs)["last_hidden_state"]
    run_seconds = statistics.median(timeit.repeat(lambda: engine.run(inputs), number=1, repeat=20))

    # A sentence's embedding is the direction of the mean of its real tokens.
    embeddings = (tokens * inputs["attention_mask"][..., None]).sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    print(f"\n{query}")
    for score, sentence in sorted(zip(embeddings[1:] @ embeddings[0], sentences, strict=True), reverse=True):
        print(f"  {score:6.3f}  {sentence}")
    print(f"\nBuilt in {build_seconds:.1f} s. One run takes {run_seconds * 1e3:.2f} ms on {engine.device}.")


if __name__ == "__main__":
    main()
