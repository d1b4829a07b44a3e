"""TF-TRT's interface. Importing it also registers the op TensorkilnEngine, which converted models need to load."""

from pathlib import Path

import tensorflow as tf

from ._converter import Converter
from ._graph_def import Conversion, convert_graph_def
from ._params import (
    DEFAULT_TRT_CONVERSION_PARAMS,
    DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES,
    PROFILE_STRATEGY_IMPLICIT_BATCH_MODE_COMPATIBLE,
    PROFILE_STRATEGY_OPTIMAL,
    PROFILE_STRATEGY_RANGE,
    PROFILE_STRATEGY_RANGE_OPTIMAL,
    ConversionParams,
    TrtPrecisionMode,
    supported_profile_strategies,
)

OP_LIBRARY = Path(__file__).parents[1] / "lib" / "libtensorkiln_tensorflow.so"
tf.load_op_library(str(OP_LIBRARY))

TrtGraphConverterV2 = Converter
TrtConversionParams = ConversionParams

__all__ = [
    "DEFAULT_TRT_CONVERSION_PARAMS",
    "DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES",
    "OP_LIBRARY",
    "PROFILE_STRATEGY_IMPLICIT_BATCH_MODE_COMPATIBLE",
    "PROFILE_STRATEGY_OPTIMAL",
    "PROFILE_STRATEGY_RANGE",
    "PROFILE_STRATEGY_RANGE_OPTIMAL",
    "Conversion",
    "ConversionParams",
    "Converter",
    "TrtConversionParams",
    "TrtGraphConverterV2",
    "TrtPrecisionMode",
    "convert_graph_def",
    "supported_profile_strategies",
]
