"""Small files that ask for too much. The command must refuse each, under caps on its memory and its processor time."""

import json
import resource
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from command import run_command
from onnx import TensorProto, helper
from wire import field

LINEAR = Path(__file__).parent / "data" / "paddle_linear" / "model.json"


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def refusal(path):
    result = run_command("inspect", path, "--device", "cpu", "--threads", "1", check=False, preexec_fn=cap)
    assert result.returncode == 1, result.stderr
    return result.stderr


def chain(count, line):
    return " ".join(line.format(this=f"v{index}", next=f"v{index + 1}") for index in range(count))


def functions(depth, calls):
    """Each calls the one below it so many times."""
    text = '<ir_version: 10, opset_import: ["": 20, "f": 1]> g (float[2] x) => (y) { y = f.F0(x) }'
    for level in range(depth + 1):
        body = chain(calls, f"{{next}} = {'Sin' if level == depth else f'f.F{level + 1}'}({{this}})")
        text += f' <domain: "f", opset_import: ["": 20, "f": 1]> F{level} (v0) => (v{calls}) {{ {body} }}'
    return onnx.parser.parse_model(text)


def loops(depth):
    body = "y0 = Sin(x)"
    for level in range(1, depth + 1):
        inner = f"b (int64 i{level}, bool c{level}, float[2] x{level}) => (c{level}, y{level - 1}) {{ {body} }}"
        body = f'y{level} = Loop<body = {inner}>(n, "", x)'
    return f"g (float[2] x, int64 n) => (y{depth}) {{ {body} }}"


SHAPE = "s = Constant<value_ints = {}>()"
TRIANGLE = SHAPE + " ones = ConstantOfShape<value = float[1] {{1}}>(s) t = Trilu(ones)"
GRAPHS = {
    "rank": (f"g (float[{','.join('1' * 65)}] x) => (y) {{ y = Neg(x) }}", "65 axes, and the limit is 64"),
    "declared-size": (f"g (float[{2**62}] x) => (y) {{ y = Neg(x) }}", "is too large"),
    "declared-elements": (f"g (float[{2**30}, {2**30}, 0] x) => (y) {{ y = Neg(x) }}", "a tensor may have"),
    "overflow": (f"g (float[4] x) => (y) {{ {SHAPE.format([2**62])} y = Tile(x, s) }}", "overflows 64 bits"),
    "window": (
        f"g (float[1, 1, n] x) => (y) {{ y = MaxPool<kernel_shape = [{2**31}]>(x) }}",
        "the limit is 2147483647",
    ),
    "parts": (
        f"g (float[{10**9}] x) => (y) {{ {SHAPE.format([10**9])} k = Tile(s, s) y = Split(x, k) }}",
        "the model grows too large",
    ),
    "size-formula": (
        f"g (float[n] x) => (v40) {{ v0 = Shape(x) {chain(40, '{next} = Mul({this}, {this})')} }}",
        "the formula for a size is too long",
    ),
    "folded-elements": (
        f"g (float[1] x) => (y) {{ {TRIANGLE.format([2**16, 2**16])} y = Add(t, x) }}",
        "elements, and the limit is",
    ),
    "folded-elements-in-all": (
        f"g (float[{2**14}, {2**14}] v0) => (v8) {{ {TRIANGLE.format([2**14, 2**14])} "
        + " ".join(
            f"k{n} = Constant<value_int = {n}>() t{n} = Trilu(ones, k{n}) v{n + 1} = Max(v{n}, t{n})" for n in range(8)
        )
        + " }",
        "elements, and the limit is",
    ),
    "folded-operations": (
        f"g (float[1] x) => (y) {{ {TRIANGLE.format([2**13, 2**13])} p = MatMul(t, t) y = Add(p, x) }}",
        "operations, and the limit is",
    ),
    "loops": (loops(9), "loops nest more than 8 deep"),
    "functions": (functions(65, 1), "functions nest more than 64 deep"),
    "calls": (functions(40, 2), "the model grows too large"),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_onnx_graph(name, save_model):
    model, complaint = GRAPHS[name]
    assert complaint in refusal(save_model(model))


def test_the_highest_rank_runs(build):
    shape = [2, *[1] * 62, 3]
    x = np.arange(6, dtype=np.float32).reshape(shape)
    engine = build(f"g (float{shape} x) => (y) {{ t = Transpose(x) y = Neg(t) }}")
    np.testing.assert_array_equal(engine.run({"x": x})["y"], -x.T)


def test_a_weight_cannot_declare_more_than_it_holds(save_model):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 20]> g () => (y) { y = Neg(w) }')
    model.graph.initializer.append(TensorProto(name="w", dims=[2**40], data_type=TensorProto.FLOAT, raw_data=bytes(4)))
    assert "it has 4 bytes of data" in refusal(save_model(model))


def nested_onnx(depth):
    graph = b""
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    return field(7, graph) + field(8, helper.make_opsetid("", 20).SerializeToString())


def tensorflow_node(name, op, *inputs, **attributes):
    listed = (field(5, field(1, key) + field(2, value)) for key, value in attributes.items())
    return b"".join([field(1, name), field(2, op), *(field(3, each) for each in inputs), *listed])


def tensorflow_function(name, result, *nodes):
    signature = field(1, name) + field(2, field(1, "x")) + field(3, field(1, "y"))
    return field(
        1, field(1, signature) + b"".join(field(3, node) for node in nodes) + field(4, field(1, "y") + field(2, result))
    )


def tensorflow_graph(*nodes, library=b"", dtype=1):
    x = tensorflow_node("x", "Placeholder", dtype=field(6, dtype), shape=field(7, field(2, field(1, 1))))
    return b"".join(field(1, node) for node in (x, *nodes)) + field(2, library)


def tensorflow_calls(depth):
    def call(name, operand, level):
        return tensorflow_node(name, "PartitionedCall", operand, f=field(10, field(1, f"f{level}")))

    library = b"".join(
        tensorflow_function(f"f{level}", "b:output:0", call("a", "x", level + 1), call("b", "a:output:0", level + 1))
        for level in range(depth)
    )
    return tensorflow_graph(call("y", "x", 0), library=library + tensorflow_function(f"f{depth}", "x"))


def tensorflow_cases(count):
    branches, types = field(1, field(9, field(1, "f")) * count), field(1, field(6, 3))
    case = tensorflow_node("y", "Case", "x", "x", branches=branches, Tin=types, Tout=types)
    return tensorflow_graph(case, library=tensorflow_function("f", "x"), dtype=3)


def tensorflow_fill(count):
    tensor = field(1, 3) + field(2, field(2, field(1, count))) + field(7, 1) + field(7, 2)
    return tensorflow_graph(tensorflow_node("c", "Const", value=field(8, tensor)), tensorflow_node("y", "Neg", "c"))


def paddle_lists(count):
    """Each list is the last one twice."""
    program = json.loads(LINEAR.read_text())
    operations = program["program"]["regions"][0]["blocks"][0]["ops"]
    for number in range(count):
        operand, result = {"%": 999 + number if number else 1}, {"%": 1000 + number, "TT": {"#": "0.t_vec", "D": []}}
        operations.append({"#": "0.combine", "A": [], "I": [operand, operand], "O": [result]})
    return json.dumps(program).encode()


def paddle_blocks(depth):
    def block(number):
        return field(1, field(4, field(4, field(1, "sub_block") + field(2, 8) + field(12, number + 1))))

    return b"".join(map(block, range(depth)))


FILES = {
    "subgraphs.onnx": (lambda: nested_onnx(5000), "subgraphs nest more than 64 deep"),
    "nodes.onnx": (lambda: field(7, field(1, b"") * 1_000_001), "more than 1000000 nodes"),
    "calls.pb": (lambda: tensorflow_calls(40), "more than 100000 calls"),
    "recursion.pb": (lambda: tensorflow_calls(101), "calls"),
    "branches.pb": (lambda: tensorflow_cases(500), "nest more than 128 deep"),
    "fill.pb": (lambda: tensorflow_fill(2**29), "the model grows too large"),
    "brackets.json": (lambda: b"[" * 100_000, "nests more than 256 deep"),
    "lists.json": (lambda: paddle_lists(40), "a list holds more than 65536 tensors"),
    "blocks.pdmodel": (lambda: paddle_blocks(5000), "blocks nest more than 16 deep"),
}


@pytest.mark.parametrize("name", FILES)
def test_file(name, tmp_path):
    make, complaint = FILES[name]
    (tmp_path / name).write_bytes(make())
    assert complaint in refusal(tmp_path / name)
