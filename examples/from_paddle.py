"""Exports a PaddlePaddle model, and runs it through the interface of Paddle Inference."""

import tempfile

import numpy as np
import paddle
from paddle import nn

from tensorkiln import paddle as inference  # Was: from paddle import inference

model = nn.Sequential(nn.Conv2D(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(8, 4))
model.eval()
images = np.random.default_rng(0).random((2, 3, 40, 56), np.float32)
expected = model(paddle.to_tensor(images)).numpy()

with tempfile.TemporaryDirectory() as folder:
    paddle.jit.save(model, f"{folder}/model", [paddle.static.InputSpec([None, 3, None, None], name="images")])
    predictor = inference.create_predictor(inference.Config(f"{folder}/model.json", f"{folder}/model.pdiparams"))

predictor.get_input_handle("images").copy_from_cpu(images)
predictor.run()
scores = predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
print(f"The largest difference is {abs(scores - expected).max():.1e}")
