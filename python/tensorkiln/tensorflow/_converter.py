import logging
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

import tensorflow as tf

from .._engine import compile
from .._options import FilePath
from ._graph_def import Conversion, Segment, convert_annotated
from ._params import (
    DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES,
    PROFILE_STRATEGY_IMPLICIT_BATCH_MODE_COMPATIBLE,
    PROFILE_STRATEGY_RANGE,
    ConversionParams,
    TrtPrecisionMode,
    supported_profile_strategies,
)
from ._signature import Sample, Signature
from ._summary import summarize

InputFunction: TypeAlias = Callable[[], Iterable[Any]]


class Converter:
    """Replaces the parts of a SavedModel's signature that engines can run with TensorkilnEngine nodes.

    The positional arguments, and the errors for misuse, are TF-TRT's.

    Args:
        device: Where the engines run, here and in the saved model: "auto", "cpu", "cuda" or "cuda:N".
        threads: For engines on the CPU. By default every core that the process may use.
        native_fallback: Whether to keep each engine's original nodes and weights, to run if it cannot.
    """

    def __init__(
        self,
        input_saved_model_dir: FilePath | None = None,
        input_saved_model_tags: Iterable[str] | None = None,
        input_saved_model_signature_key: str | None = None,
        use_dynamic_shape: bool | None = None,
        dynamic_shape_profile_strategy: str | None = None,
        max_workspace_size_bytes: int = DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES,
        precision_mode: str = TrtPrecisionMode.FP32,
        minimum_segment_size: int = 3,
        maximum_cached_engines: int = 1,
        use_calibration: bool = True,
        allow_build_at_runtime: bool = True,
        conversion_params: ConversionParams | None = None,
        *,
        device: str = "auto",
        threads: int | None = None,
        native_fallback: bool = True,
    ) -> None:
        params = conversion_params or ConversionParams(
            max_workspace_size_bytes,
            precision_mode,
            minimum_segment_size,
            maximum_cached_engines,
            use_calibration,
            allow_build_at_runtime,
        )
        if params.precision_mode not in (modes := TrtPrecisionMode.supported_precision_modes()):
            raise ValueError(f"precision_mode {params.precision_mode!r} is not one of: {', '.join(modes)}")
        if params.minimum_segment_size < 1 and params.minimum_segment_size != -1:
            raise ValueError(f"minimum_segment_size must be positive or -1, not {params.minimum_segment_size}")
        self._strategy = PROFILE_STRATEGY_IMPLICIT_BATCH_MODE_COMPATIBLE
        if use_dynamic_shape:
            self._strategy = dynamic_shape_profile_strategy or PROFILE_STRATEGY_RANGE
        if self._strategy.lower() not in map(str.lower, strategies := supported_profile_strategies()):
            raise ValueError(f"the profile strategy {self._strategy!r} is not one of: {', '.join(strategies)}")
        self._source = input_saved_model_dir
        self._tags = input_saved_model_tags or [tf.saved_model.SERVING]
        self._key = input_saved_model_signature_key or tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY
        self._precision = params.precision_mode.lower()
        self._calibrates = self._precision == "int8" and params.use_calibration
        self._minimum_size = sys.maxsize if params.minimum_segment_size == -1 else params.minimum_segment_size
        self._device = device
        self._threads = threads
        self._native_fallback = native_fallback
        self._conversion: Conversion | None = None
        self._is_built = False

    @property
    def conversion(self) -> Conversion:
        """The engines, and the reason for each node that was left out."""
        if self._conversion is None:
            raise RuntimeError("call convert() first")
        return self._conversion

    def convert(self, calibration_input_fn: InputFunction | None = None) -> Any:
        """Gives the converted concrete function. For INT8, the input function yields the data to calibrate on."""
        if self._conversion is not None:
            raise RuntimeError("convert() has already been called")
        if self._source is None:
            raise ValueError("input_saved_model_dir is needed")
        if self._calibrates != (calibration_input_fn is not None):
            raise ValueError("give calibration_input_fn if, and only if, the precision is INT8 with use_calibration")
        self._signature = signature = Signature(self._source, self._tags, self._key)
        folder = tempfile.mkdtemp(prefix="tensorkiln-")
        try:
            options = {"device": self._device, "precision": self._precision, "threads": self._threads}
            conversion = convert_annotated(
                signature.graph_def,
                signature.outputs,
                folder,
                self._minimum_size,
                self._native_fallback,
                options,
                signature.values(),
            )
            if calibration_input_fn is not None:
                self._rebuild(conversion.engines, calibration_input_fn, calibrate=True)
            self._assets = {f"{each.name}/path": tf.saved_model.Asset(str(each.path)) for each in conversion.engines}
            self._function = signature.to_function(conversion.graph_def, self._assets)
        except BaseException:
            shutil.rmtree(folder)
            raise
        weakref.finalize(self._function.graph, shutil.rmtree, folder, ignore_errors=True)
        self._conversion = conversion
        return self._function

    def build(self, input_fn: InputFunction | None) -> None:
        """Tunes the engines for the shapes that the input function leads to. They still run every other shape."""
        if self._is_built:
            raise NotImplementedError("build() has already been called")
        if input_fn is None:
            raise RuntimeError("build() needs a function that yields typical inputs")
        self._rebuild(self.conversion.engines, input_fn, calibrate=False)
        self._is_built = True

    def save(
        self, output_saved_model_dir: FilePath, save_gpu_specific_engines: bool = True, options: Any = None
    ) -> None:
        """Writes a SavedModel with the converted signature alone. Its engines are assets, which load on any device."""
        graph_def = self.conversion.graph_def
        root = tf.Module()
        root.originals = self._signature.dependencies(graph_def)
        root.engines = list(self._assets.values())
        tf.saved_model.save(root, os.fspath(output_saved_model_dir), {self._key: self._function}, options)
        if exports := os.environ.get("TF_TRT_EXPORT_TRT_ENGINES_PATH"):
            Path(exports).mkdir(parents=True, exist_ok=True)
            for engine in self.conversion.engines:
                shutil.copy(engine.path, exports)

    def summary(
        self, line_length: int = 160, detailed: bool = True, print_fn: Callable[[str], object] | None = None
    ) -> None:
        """Prints a row for each engine. In detail, also its ops and the reasons for those that were left out."""
        if line_length < 160:
            raise ValueError(f"line_length must be at least 160, not {line_length}")
        for line in summarize(self.conversion, self._signature.graph_def, line_length, detailed):
            (print_fn or print)(line)

    def _rebuild(self, engines: list[Segment], input_fn: InputFunction, calibrate: bool) -> None:
        samples: dict[str, dict[object, Sample]] = {engine.name: {} for engine in engines}

        def see(engine: Segment, sample: Sample) -> None:
            seen = samples[engine.name]
            seen.setdefault(len(seen) if calibrate else tuple(array.shape for array in sample.values()), sample)

        self._signature.observe(engines, input_fn(), see)
        if engines and not any(samples.values()):
            raise ValueError("the input function gave nothing that reaches an engine")
        for engine in engines:
            if not (seen := list(samples[engine.name].values())):
                logging.getLogger("tensorkiln").warning("no input reached %s, so it stays as it was", engine.name)
                continue
            precision = self._precision if calibrate else None
            built = compile(
                engine.path, self._device, precision, samples=seen, strategy=self._strategy, threads=self._threads
            )
            built.save(engine.path)
