"""The converter harness's cases, for any framework. This needs only NumPy, so a reference's environment reads it too.

A file of cases holds entries of this form, and comments that start with #:

    NAME [PARAMETER=VALUE,VALUE...] [option=value]: INPUTS
        BODY, in the framework's own language
        ! [MODE,MODE] STAGE: MESSAGE

A case is repeated for each combination of its parameters, whose names are in capitals, such as `T=float,int32` or
`STRIDES=[1,1],[2,3]`. Each stands for its value in the inputs and the body. The options `modes` and `precisions` narrow
those that it is crossed with, and `literals=fixed` fixes all its numeric sizes. Other options are the framework's.

An input is `TYPE[SIZE,SIZE...] name`, or `TYPE name` for a scalar. A size is one of these:

    N, M     may be 0          4     dynamic in the dynamic mode, though it is 4 in every run
    A, B     may be 1          =4    fixed in every mode
    D, H, W  at least 4

The first letter of its name says what it holds: w is a weight, and so no input of the model; p is positive; u lies in
(-1, 1); i holds indices from -3 to 2, and n from 0 to 3; t has ties. Any other holds small numbers of either sign.

A line that starts with ! expects an error that matches MESSAGE, in those modes or in all. STAGE is conversion, build or
run. For build, the first feed is the profile's optimum. For run, there is no profile and the first feed is refused.
"""

import itertools
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

SIZES = [
    {"N": 3, "M": 37, "A": 5, "B": 33, "D": 5, "H": 9, "W": 13},
    {"N": 1, "M": 1, "A": 1, "B": 1, "D": 4, "H": 4, "W": 4},
    {"N": 0, "M": 5, "A": 2, "B": 1, "D": 6, "H": 7, "W": 6},
    {"N": 2, "M": 0, "A": 1, "B": 2, "D": 4, "H": 5, "W": 10},
    {"N": 4, "M": 1031, "A": 3, "B": 520, "D": 8, "H": 16, "W": 32},
]
# In the implicit batch mode, the named sizes that lead an input are dynamic and no others are.
MODES = ["static", "batch", "dynamic"]
PRECISIONS = ["fp32", "fp16", "bf16"]

ENTRY = re.compile(r"^([\w.-]+)((?: \w+=[^\s:]+)*): ?(.*)\n((?: .*\n)+)", re.MULTILINE)
INPUT = re.compile(r"(\w+)(?:\[([^\]]*)\])? (\w+)")
ERROR = re.compile(r"^ +! (?:([\w,]+) )?(conversion|build|run): (.*)\n", re.MULTILINE)
VALUE = re.compile(r"(?:\[[^\]]*\]|\([^)]*\)|[^,])+")


def rounded(array, precision):
    """Float32 values that the precision holds exactly, so that only the engine's own rounding is judged."""
    if array.dtype != np.float32 or precision == "fp32":
        return array
    if precision == "fp16":
        return array.astype(np.float16).astype(np.float32)
    return np.asarray(array.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype
    sizes: tuple  # As they are written.

    def shape(self, bound):
        return [bound[size] if size in bound else int(size.lstrip("=")) for size in self.sizes]

    def sample(self, bound, random):
        shape, kind = self.shape(bound), self.name[0]
        if self.dtype.kind == "f" and kind not in "int":
            low, high = {"p": (0.25, 3), "u": (-0.99, 0.99), "w": (-1, 1)}.get(kind, (-2, 2))
            return random.uniform(low, high, shape).astype(self.dtype)
        anything = {"b": (0, 2), "u": (0, 100)}.get(self.dtype.kind, (-50, 50))
        span = {"p": (1, 6), "i": (-3, 3), "n": (0, 4), "t": (0, 7)}.get(kind, anything)
        return random.integers(*span, shape).astype(self.dtype)


@dataclass(frozen=True)
class Variant:
    """One case, with values for its parameters, in one shape mode and one precision."""

    name: str
    mode: str
    precision: str
    operands: tuple  # The inputs and the weights.
    body: str
    options: dict
    error: tuple | None  # The stage, and a pattern for the message.

    def __str__(self):
        return f"{self.name}-{self.mode}-{self.precision}"

    @property
    def inputs(self):
        return [operand for operand in self.operands if operand.name[0] != "w"]

    @property
    def varying(self):
        """The named sizes that differ between runs."""
        axes = {"static": 0, "batch": 1, "dynamic": None}[self.mode]
        return {size for each in self.inputs for size in each.sizes[:axes] if size in SIZES[0]}

    def declared(self, operand):
        """The shape for the model to declare: a name where a size varies, and None where it is only said to."""
        frees_literals = self.mode == "dynamic" and self.options.get("literals") != "fixed"
        return [
            written if written in self.varying else None if frees_literals and written.isdigit() else size
            for written, size in zip(operand.sizes, operand.shape(SIZES[0]), strict=True)
        ]

    def weights(self):
        return self._arrays([operand for operand in self.operands if operand.name[0] == "w"], SIZES[0])

    def feeds(self):
        """The inputs of each run, by name. They are the same in every process."""
        bounds = [tuple(sorted((name, sizes[name]) for name in self.varying)) for sizes in SIZES]
        return [self._arrays(self.inputs, SIZES[0] | dict(bound)) for bound in dict.fromkeys(bounds)]

    def _arrays(self, operands, bound):
        def sample(operand):
            random = np.random.default_rng([zlib.crc32(operand.name.encode()), *operand.shape(bound)])
            return rounded(operand.sample(bound, random), self.precision)

        return {operand.name: sample(operand) for operand in operands}


def parse_inputs(text):
    return tuple(
        Input(name, np.dtype("float32" if dtype == "float" else dtype), tuple(filter(None, sizes.split(","))))
        for dtype, sizes, name in INPUT.findall(text)
    )


def variants_of(name, inputs, body, options):
    errors = ERROR.findall(body)
    operands, body = parse_inputs(inputs), ERROR.sub("", body)
    has_floats = not operands or any(operand.dtype == np.float32 for operand in operands)
    for mode in options.get("modes", ",".join(MODES)).split(","):
        error = next((rest for modes, *rest in errors if not modes or mode in modes.split(",")), None)
        precisions = options.get("precisions", ",".join(PRECISIONS)).split(",")
        for precision in precisions if has_floats and not error else precisions[:1]:
            variant = Variant(name, mode, precision, operands, body, options, error and tuple(error))
            # An engine that runs at one shape shows nothing of a dynamic mode.
            if mode == "static" or variant.varying:
                yield variant


def parse_cases(text, **defaults):
    """Every variant of every case. The keywords are options for the cases that do not give their own."""
    text = re.sub(r"(?m)^ *#.*\n", "", text)
    if stray := ENTRY.sub("", text).strip():
        raise ValueError(f"this is no case: {stray}")
    variants = []
    for name, settings, inputs, body in ENTRY.findall(text):
        given = dict(setting.split("=", 1) for setting in settings.split())
        parameters = {key: VALUE.findall(given.pop(key)) for key in list(given) if key.isupper()}
        for values in itertools.product(*parameters.values()):
            texts = [inputs, body]
            for key, value in zip(parameters, values, strict=True):
                texts = [re.sub(rf"\b{key}\b", value, each) for each in texts]
            variants += variants_of("-".join([name, *values]), *texts, defaults | given)
    return variants


def read_cases(name, **defaults):
    return parse_cases((Path(__file__).parent / "data" / name).read_text(), **defaults)
