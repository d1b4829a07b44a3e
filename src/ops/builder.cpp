#include "ops/builder.h"

#include <algorithm>

#include "base/error.h"
#include "ops/builder_folding.h"

namespace kiln {
namespace {

Shape padded_to(Shape shape, size_t rank) {
  shape.insert(shape.begin(), rank - std::min(rank, shape.size()), 1);
  return shape;
}

/// Ops broadcast only axes of constant size 1. This expands the leading axes that may be 1 in some runs and not in
/// others.
Value expand_dynamic_axes(Value x, const Shape& leading) {
  Shape shape = x.shape();
  for (size_t axis = 0; axis < leading.size(); ++axis) {
    if (!shape[axis].is_constant() && may_be_one(shape[axis])) shape[axis] = leading[axis];
  }
  return expand(x, shape);
}

Value windowed(Op op, Value x, Value filter, const Window& window, int64_t groups) {
  Attributes attributes = window.to_attributes();
  attributes.set("groups", groups);
  return make(x.graph(), op, {x, filter}, std::move(attributes));
}

}  // namespace

Value make(Graph& graph, Op op, Values inputs, Attributes attributes, std::shared_ptr<const Graph> body) {
  const Node& node = graph.add(op, std::move(inputs), std::move(attributes), std::move(body));
  return fold(node).value_or(node.output());
}

Value remake(const Node& node, Values inputs) {
  Graph& graph = inputs.empty() ? node.graph() : inputs.front().graph();
  return make(graph, node.op(), std::move(inputs), node.attributes(), node.body());
}

Value composite(Op op, const Values& inputs, Attributes attributes, const std::function<Value(const Values&)>& define) {
  Graph& graph = inputs.at(0).graph();
  auto body = std::make_shared<Graph>();
  body->set_origin(graph.origin());
  for (const Value input : inputs) body->add_input({}, input.type());
  body->add_output({}, define(body->inputs()));
  body->erase_dead();
  return make(graph, op, inputs, std::move(attributes), std::move(body));
}

Values inline_body(Graph& graph, const Graph& body, const Values& inputs) {
  std::unordered_map<Value, Value> copies;
  for (size_t index = 0; index < inputs.size(); ++index) copies[body.inputs().at(index)] = inputs[index];
  const auto mapped = [&](Values values) {
    for (Value& value : values) value = copies.at(value);
    return values;
  };
  for (const Node* node : body.nodes()) {
    if (node->op() == Op::Input) continue;
    copies[node->output()] = make(graph, node->op(), mapped(node->inputs()), node->attributes(), node->body());
  }
  return mapped(body.output_values());
}

Value weight(Graph& graph, std::string name, Tensor elements) {
  return graph.add(Op::Weight, {}, {{"name", std::move(name)}, {"value", std::move(elements)}}).output();
}

Value constant(Graph& graph, Tensor elements) {
  return graph.add(Op::Constant, {}, {{"value", std::move(elements)}}).output();
}

Value scalar(Graph& graph, double value, DType dtype) {
  return constant(graph, Tensor::from_reals(dtype, {}, {&value, 1}));
}

Value sizes(Graph& graph, Shape values, DType dtype) {
  Shape shape{std::ssize(values)};
  return tensor_of_sizes(graph, std::move(values), {dtype, std::move(shape)});
}

Value size_scalar(Graph& graph, const Size& value, DType dtype) {
  return cast(tensor_of_sizes(graph, {value}, {DType::I64, {}}), dtype);
}

Value iota(Graph& graph, const Size& length) { return make(graph, Op::Iota, {}, {{"length", Shape{length}}}); }

Value Operand::beside(const Operand& other) const {
  if (value_) return value_;
  if (!other.value_) fail("one of the operands must be a value");
  return scalar(other.value_.graph(), number_, other.value_.dtype());
}

Value elementwise(Op op, Values operands, Attributes attributes) {
  Shape shape;
  for (const Value operand : operands) shape = broadcast_shapes(shape, operand.shape());
  for (Value& operand : operands) {
    if (operand.rank() > 0) operand = expand_dynamic_axes(with_rank(operand, static_cast<int>(shape.size())), shape);
  }
  Graph& graph = operands.at(0).graph();
  return make(graph, op, std::move(operands), std::move(attributes));
}

Value unary(Op op, Value x) { return make(x.graph(), op, {x}); }

Value binary(Op op, const Operand& a, const Operand& b) { return elementwise(op, {a.beside(b), b.beside(a)}); }

Value cast(Value x, DType dtype) { return x.dtype() == dtype ? x : make(x.graph(), Op::Cast, {x}, {{"dtype", dtype}}); }

Value select(Value condition, const Operand& a, const Operand& b) {
  return elementwise(Op::Select, {condition, a.beside(b), b.beside(a)});
}

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("there is no axis {} in a tensor of rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Shape broadcast_shapes(Shape a, Shape b) {
  a = padded_to(a, b.size());
  b = padded_to(b, a.size());
  for (size_t axis = 0; axis < a.size(); ++axis) a[axis] = broadcast(a[axis], b[axis]);
  return a;
}

Value reshape(Value x, Shape shape) {
  return x.shape() == shape ? x : make(x.graph(), Op::Reshape, {x}, {{"shape", std::move(shape)}});
}

Value with_rank(Value x, int rank) { return reshape(x, padded_to(x.shape(), rank)); }

Value transpose(Value x, Integers permutation) {
  for (int64_t& axis : permutation) axis = normalize_axis(axis, x.rank());
  return make(x.graph(), Op::Transpose, {x}, {{"permutation", std::move(permutation)}});
}

Value expand(Value x, Shape shape) {
  x = with_rank(x, static_cast<int>(shape.size()));
  return x.shape() == shape ? x : make(x.graph(), Op::Expand, {x}, {{"shape", std::move(shape)}});
}

Value slice(Value x, Shape starts, Integers steps, Shape shape) {
  return make(x.graph(), Op::Slice, {x},
              {{"starts", std::move(starts)}, {"steps", std::move(steps)}, {"shape", std::move(shape)}});
}

Value slice_axis(Value x, int64_t axis, const Size& start, const Size& length, int64_t step) {
  const int along = normalize_axis(axis, x.rank());
  Shape starts(x.rank(), 0);
  Integers steps(x.rank(), 1);
  Shape shape = x.shape();
  starts[along] = start;
  steps[along] = step;
  shape[along] = length;
  return slice(x, std::move(starts), std::move(steps), std::move(shape));
}

Value pad(Value x, Shape before, Shape after, const Operand& fill) {
  return make(x.graph(), Op::Pad, {x, reshape(fill.beside(x), {})},
              {{"before", std::move(before)}, {"after", std::move(after)}});
}

Value concat(Values parts, int64_t axis) {
  if (parts.empty()) fail("there is nothing to concatenate");
  const Value first = parts.front();
  const int64_t along = normalize_axis(axis, first.rank());
  std::erase_if(parts, [&](Value part) { return part.rank() == first.rank() && part.size(along) == 0; });
  return parts.empty() ? first : make(first.graph(), Op::Concat, std::move(parts), {{"axis", along}});
}

Value gather(Value x, Value indices, int64_t axis) {
  return make(x.graph(), Op::Gather, {x, indices}, {{"axis", int64_t{normalize_axis(axis, x.rank())}}});
}

Value reduce(Op combine, Value x, Integers axes) {
  for (int64_t& axis : axes) axis = normalize_axis(axis, x.rank());
  std::erase_if(axes, [&](int64_t axis) { return x.size(axis) == 1; });
  std::sort(axes.begin(), axes.end());
  return axes.empty() ? x : make(x.graph(), Op::Reduce, {x}, {{"combine", combine}, {"axes", std::move(axes)}});
}

Value matmul(Value a, Value b) {
  if (std::min(a.rank(), b.rank()) >= 2 && b.rank() != 2) {
    a = with_rank(a, b.rank());
    b = with_rank(b, a.rank());
    const auto batch = [](Value x) { return Shape(x.shape().begin(), x.shape().end() - 2); };
    const Shape shape = broadcast_shapes(batch(a), batch(b));
    a = expand_dynamic_axes(a, shape);
    b = product(batch(b)) == 1 ? reshape(b, {b.size(-2), b.size(-1)}) : expand_dynamic_axes(b, shape);
  }
  return make(a.graph(), Op::MatMul, {a, b});
}

Value conv(Value x, Value filter, const Window& window, int64_t groups) {
  return windowed(Op::Conv, x, filter, window, groups);
}

Value conv_transpose(Value x, Value filter, const Window& window, int64_t groups) {
  return windowed(Op::ConvTranspose, x, filter, window, groups);
}

Value pool(Op combine, Value x, Integers extent, const Window& window) {
  Attributes attributes = window.to_attributes();
  attributes.set("combine", combine);
  attributes.set("extent", std::move(extent));
  return make(x.graph(), Op::Pool, {x}, std::move(attributes));
}

Value cumsum(Value x, int64_t axis, Op combine) {
  Attributes attributes{{"axis", int64_t{normalize_axis(axis, x.rank())}}};
  if (combine != Op::Add) attributes.set("combine", combine);
  return make(x.graph(), Op::CumSum, {x}, std::move(attributes));
}

Value scatter(Value x, Value rows, Value updates, std::optional<Op> combine) {
  return make(x.graph(), Op::Scatter, {x, rows, updates}, combine ? Attributes{{"combine", *combine}} : Attributes());
}

Value nonzero(Value mask) {
  return make(mask.graph(), Op::NonZero, {mask},
              {{"symbol", format("nonzero_{}{}{}", mask.graph().scope(), mask.producer().id(),
                                 mask.index() == 0 ? "" : format("r{}", mask.index()))}});
}

}  // namespace kiln
