"""Serves the trained model all-MiniLM-L6-v2, and asks it for two embeddings with NVIDIA's `tritonclient`.

Usage: serve.py [PORT]
"""

import json
import subprocess
import sys

import numpy as np
import tritonclient.http as triton
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.no_padding()


def embed(client: triton.InferenceServerClient, sentence: str) -> np.ndarray:
    tokens = tokenizer.encode(sentence)
    rows = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
    inputs = [
        triton.InferInput(name, [1, len(row)], "INT64").set_data_from_numpy(np.array([row]))
        for name, row in rows.items()
    ]
    mean = client.infer("minilm", inputs).as_numpy("last_hidden_state")[0].mean(axis=0)
    return np.asarray(mean / np.linalg.norm(mean))


model, port = hf_hub_download(REPOSITORY, "onnx/model.onnx"), sys.argv[1] if len(sys.argv) > 1 else "8000"
command = [sys.executable, "-m", "tensorkiln", "serve", model, "--name", "minilm", "--port", port, "--max-batch", "32"]
with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE) as server:
    try:
        assert server.stdout is not None
        url = json.loads(server.stdout.readline())["url"]  # Printed once it is ready.
        with triton.InferenceServerClient(url.removeprefix("http://")) as client:
            print(f"Similarity: {embed(client, 'The kiln is hot.') @ embed(client, 'The oven is very warm.'):.2f}")
    finally:
        server.terminate()
