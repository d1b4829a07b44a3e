"""ONNX's side of the converter harness: the model of a case, and its reference."""

import ast
import re

import numpy as np
import onnx
import onnx.parser
import onnx.reference
import onnxruntime
from onnx import helper

LITERAL_ARGUMENT = re.compile(r"(?<=[(,])(\[\[.*?\]\]|\[[-\d.,]*\]|-?[\d.]+)(?=[^()<>]*\))")


def make_model(variant, outputs="y"):
    """`outputs` is the first letter of their names."""
    constants = variant.weights()

    def name_literal(match):
        name, array = f"literal{len(constants)}", np.array(ast.literal_eval(match[0]))
        constants[name] = array.astype(np.float32) if array.dtype.kind == "f" else array
        return name

    body = LITERAL_ARGUMENT.sub(name_literal, variant.body)
    opsets = f'"": {variant.options.get("opset", 20)}, "com.microsoft": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> g () => () {{{body}}}")
    graph = model.graph
    graph.input.extend(
        helper.make_tensor_value_info(x.name, helper.np_dtype_to_tensor_dtype(x.dtype), variant.declared(x))
        for x in variant.inputs
    )
    graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    graph.output.extend(
        onnx.ValueInfoProto(name=name) for node in graph.node for name in node.output if name.startswith(outputs)
    )
    return model


def reference_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def reference_for(variant, model):
    if re.search(r"\bz\d*=", variant.body) and "com.microsoft" in variant.body:
        model = make_model(variant, "z")
        for node in [node for node in model.graph.node if node.domain]:
            model.graph.node.remove(node)
    is_onnx = variant.options.get("reference") == "onnx"
    session = onnx.reference.ReferenceEvaluator(model) if is_onnx else reference_session(model)
    return lambda feed: session.run(None, feed)
