import copy
import enum
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NoReturn

from .._error import Error
from .._options import FilePath, Profile, Shape
from ._model import PROGRAM_SUFFIXES, Model, saved_path
from ._parts import Options
from ._shape_ranges import read_ranges


class PrecisionType(enum.Enum):
    Float32 = "fp32"
    Half = "fp16"
    Bfloat16 = "bf16"
    Int8 = "int8"


def _accepted(self: "Config", *arguments: object, **keywords: object) -> None:
    """Means nothing here, and changes no result."""


def _refused(what: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise Error(f"{what} is not supported")

    return refuse


class Config:
    """`paddle.inference.Config`. It takes what `set_model` does, or another Config to copy."""

    Precision = PrecisionType

    def __init__(self, model: "FilePath | Config" = "", params: FilePath = "") -> None:
        self._program = self._params = ""
        self._buffers: tuple[bytes, bytes] | None = None
        self._gpu: int | None = None
        self._gpu_precision: str | None = None
        self._cpu_precision: str | None = None
        self._tensorrt_precision: str | None = None
        self._disabled_ops: set[str] = set()
        self._float_ops: set[str] = set()
        self._least_ops = 3
        self._ranges: Profile = {}
        self._ranges_path = ""
        self._collects_ranges = self._reads_ranges = False
        self._threads: int | None = None
        self._cache: FilePath | None = None
        if isinstance(model, Config):
            vars(self).update(copy.deepcopy(vars(model)))
        else:
            self.set_model(model, params)

    def set_model(self, model: FilePath, params: FilePath = "") -> None:
        """Takes a program and its weights, a folder and a prefix, or any path that `tensorkiln.compile` does."""
        self._program, self._params, self._buffers = os.fspath(model), os.fspath(params), None
        if self._params and Path(model).is_dir():
            self._program, self._params = str(Path(model, params)), ""

    def set_prog_file(self, path: FilePath) -> None:
        self._program = os.fspath(path)

    def set_params_file(self, path: FilePath) -> None:
        self._params = os.fspath(path)

    def set_model_buffer(self, program: bytes, program_size: int, params: bytes, params_size: int) -> None:
        self._buffers = (program[:program_size], params[:params_size])

    def prog_file(self) -> str:
        return self._program

    def params_file(self) -> str:
        return self._params

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int = 0, device_id: int = 0, precision_mode: PrecisionType | None = None
    ) -> None:
        self._gpu, self._gpu_precision = device_id, precision_mode and precision_mode.value

    def disable_gpu(self) -> None:
        self._gpu = None

    def use_gpu(self) -> bool:
        return self._gpu is not None

    def gpu_device_id(self) -> int:
        return self._gpu or 0

    def enable_tensorrt_engine(
        self,
        workspace_size: int = 1 << 30,
        max_batch_size: int = 1,
        min_subgraph_size: int = 3,
        precision_mode: PrecisionType = PrecisionType.Float32,
        use_static: bool = False,
        use_calib_mode: bool = True,
        use_cuda_graph: bool = False,
    ) -> None:
        """Sets the precision on the GPU, and the fewest ops that get an engine between those left to Paddle."""
        self._tensorrt_precision, self._least_ops = precision_mode.value, min_subgraph_size

    def tensorrt_engine_enabled(self) -> bool:
        return self.use_gpu() and self._tensorrt_precision is not None

    def set_trt_dynamic_shape_info(
        self,
        min_input_shape: Mapping[str, Shape] = {},
        max_input_shape: Mapping[str, Shape] = {},
        optim_input_shape: Mapping[str, Shape] = {},
        disable_trt_plugin_fp16: bool = False,
    ) -> None:
        """The optimum is tuned for, and every other shape runs too. Entries for internal tensors are skipped."""
        self._ranges = {
            name: (min_input_shape.get(name, best), best, max_input_shape.get(name, best))
            for name, best in optim_input_shape.items()
        }

    def collect_shape_range_info(self, shape_range_info_path: FilePath) -> None:
        self._ranges_path, self._collects_ranges = os.fspath(shape_range_info_path), True

    def enable_tuned_tensorrt_dynamic_shape(
        self, shape_range_info_path: FilePath = "", allow_build_at_runtime: bool = True
    ) -> None:
        if shape_range_info_path:
            self._ranges_path, self._reads_ranges = os.fspath(shape_range_info_path), True

    def shape_range_info_path(self) -> str:
        return self._ranges_path

    def shape_range_info_collected(self) -> bool:
        return self._collects_ranges

    def exp_disable_tensorrt_ops(self, ops: Iterable[str]) -> None:
        """Leaves ops to Paddle. Each is named by its type or by one of its results."""
        self._disabled_ops.update(ops)

    exp_disable_tensorrt_subgraph = exp_disable_tensorrt_ops

    def exp_disable_mixed_precision_ops(self, ops: Iterable[str]) -> None:
        """Keeps ops in fp32. Each is named by its type or by its first result."""
        self._float_ops.update(ops)

    def set_optim_cache_dir(self, opt_cache_dir: FilePath) -> None:
        self._cache = opt_cache_dir

    def set_cpu_math_library_num_threads(self, threads: int) -> None:
        self._threads = threads

    def enable_onednn_bfloat16(self) -> None:
        self._cpu_precision = "bf16"

    enable_mkldnn_bfloat16 = enable_onednn_bfloat16

    def enable_low_precision_io(self, x: bool = True) -> None:
        if x:
            raise Error("low-precision I/O is not supported. Inputs and outputs keep the model's types")

    delete_pass = disable_glog_info = set_optimization_level = use_optimized_model = _accepted
    switch_ir_optim = switch_ir_debug = switch_use_feed_fetch_ops = switch_specify_input_names = _accepted
    enable_memory_optim = enable_new_ir = enable_new_executor = enable_cinn = enable_profile = _accepted
    enable_mkldnn = disable_mkldnn = set_mkldnn_cache_capacity = set_mkldnn_op = _accepted
    enable_onednn = disable_onednn = set_onednn_cache_capacity = set_onednn_op = _accepted
    enable_tensorrt_memory_optim = enable_tensorrt_inspector = set_tensorrt_optimization_level = _accepted
    exp_disable_tensorrt_dynamic_shape_ops = enable_tensorrt_explicit_quantization = _accepted

    enable_mkldnn_int8 = enable_onednn_int8 = _refused("INT8")
    enable_xpu = enable_ipu = enable_custom_device = enable_tensorrt_dla = _refused("that kind of device")
    enable_tensorrt_varseqlen = _refused("packing sequences of different lengths")
    exp_specify_tensorrt_subgraph_precision = _refused("a precision for part of a model")
    mark_trt_engine_outputs = _refused("reading internal tensors")

    def _build(self) -> Model:
        options = Options(
            device="cpu" if self._gpu is None else f"cuda:{self._gpu}",
            precision=self._cpu_precision if self._gpu is None else self._tensorrt_precision or self._gpu_precision,
            ranges=read_ranges(self._ranges_path) if self._reads_ranges and not self._collects_ranges else self._ranges,
            disabled_ops=set(self._disabled_ops),
            float_ops=set(self._float_ops),
            least_ops=self._least_ops,
            threads=self._threads,
            cache_dir=self._cache,
        )
        return Model(self._model_path, options)

    def _model_path(self, scratch: Path) -> Path:
        """The importer finds the weights beside the program, so any other arrangement is staged in `scratch`."""
        weights = scratch / "model.pdiparams"
        if self._buffers:
            contents = self._buffers[0]
            weights.write_bytes(self._buffers[1])
        elif not self._program:
            raise Error("the Config has no model. Call set_model")
        else:
            program = Path(self._program)
            converted = saved_path(program)
            if converted.exists() and not program.exists():
                return converted
            is_usual = program.suffix.lower() in PROGRAM_SUFFIXES and Path(self._params) == program.with_suffix(
                ".pdiparams"
            )
            if is_usual or not self._params:
                return program
            if missing := [path for path in (self._program, self._params) if not Path(path).is_file()]:
                raise Error(f"cannot read {missing[0]}: there is no such file")
            contents = program.read_bytes()
            shutil.copyfile(self._params, weights)  # A link out of the folder would be refused.
        staged = weights.with_suffix(".json" if contents.lstrip(b"\xef\xbb\xbf").startswith(b"{") else ".pdmodel")
        staged.write_bytes(contents)
        return staged


class InternalUtils:
    @staticmethod
    def disable_tensorrt_half_ops(config: Config, ops: Iterable[str]) -> None:
        config.exp_disable_mixed_precision_ops(ops)
