"""Stands in for `paddle.inference` and `paddle.tensorrt`, and needs no Paddle.

from tensorkiln import paddle as inference
predictor = inference.create_predictor(inference.Config("inference.json", "inference.pdiparams"))
"""

from ._config import Config, InternalUtils, PrecisionType
from ._convert import Input, PrecisionMode, TensorRTConfig, convert
from ._predictor import DataType, Predictor, PredictorPool, Tensor, create_predictor

__all__ = [
    "Config",
    "DataType",
    "Input",
    "InternalUtils",
    "PrecisionMode",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "TensorRTConfig",
    "convert",
    "create_predictor",
]
