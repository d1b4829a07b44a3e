// The graph builder: one function for each primitive. They broadcast as NumPy does, take negative axes, fold small
// constants and sizes, and return the operand itself where the op would do nothing.
#pragma once

#include <functional>
#include <optional>

#include "ir/graph.h"

namespace kiln {

/// Adds a node with one result, folded if it can be. The operands are as the op table demands.
Value make(Graph& graph, Op op, Values inputs, Attributes attributes = {}, std::shared_ptr<const Graph> body = nullptr);
/// The same node over other inputs. A composite keeps its body, so its inputs must keep their types.
Value remake(const Node& node, Values inputs);
/// A composite whose body `define` builds from the body's inputs.
Value composite(Op op, const Values& inputs, Attributes attributes, const std::function<Value(const Values&)>& define);
/// Builds the nodes of `body` into `graph`, and returns its outputs.
Values inline_body(Graph& graph, const Graph& body, const Values& inputs);

Value weight(Graph& graph, std::string name, Tensor elements);
Value constant(Graph& graph, Tensor elements);
Value scalar(Graph& graph, double value, DType dtype);
/// A vector that holds these sizes.
Value sizes(Graph& graph, Shape values, DType dtype = DType::I64);
/// A scalar of any type that holds this size.
Value size_scalar(Graph& graph, const Size& value, DType dtype = DType::I64);
Value iota(Graph& graph, const Size& length);

/// The elements of an integer or bool value, if they are known as sizes when the engine is built.
std::optional<Shape> known_sizes(Value x);
/// The number that every element equals, if the value is a small constant or a broadcast of one.
std::optional<double> known_scalar(Value x);

/// A value, or a number that takes the type of the operand beside it.
class Operand {
 public:
  Operand(Value value) : value_(value) {}      // NOLINT(google-explicit-constructor)
  Operand(double number) : number_(number) {}  // NOLINT(google-explicit-constructor)
  Value beside(const Operand& other) const;

 private:
  Value value_;
  double number_ = 0;
};

Value elementwise(Op op, Values operands, Attributes attributes = {});
Value unary(Op op, Value x);
Value binary(Op op, const Operand& a, const Operand& b);
Value cast(Value x, DType dtype);
inline Value as_float(Value x) { return cast(x, DType::F32); }
Value select(Value condition, const Operand& a, const Operand& b);

inline Value operator-(Value x) { return unary(Op::Negate, x); }
inline Value operator+(const Operand& a, const Operand& b) { return binary(Op::Add, a, b); }
inline Value operator-(const Operand& a, const Operand& b) { return binary(Op::Subtract, a, b); }
inline Value operator*(const Operand& a, const Operand& b) { return binary(Op::Multiply, a, b); }
inline Value operator/(const Operand& a, const Operand& b) { return binary(Op::Divide, a, b); }
inline Value minimum(const Operand& a, const Operand& b) { return binary(Op::Minimum, a, b); }
inline Value maximum(const Operand& a, const Operand& b) { return binary(Op::Maximum, a, b); }
inline Value equal(const Operand& a, const Operand& b) { return binary(Op::Equal, a, b); }
inline Value less(const Operand& a, const Operand& b) { return binary(Op::Less, a, b); }
inline Value less_equal(const Operand& a, const Operand& b) { return binary(Op::LessEqual, a, b); }
inline Value sqrt(Value x) { return unary(Op::Sqrt, x); }
inline Value exp(Value x) { return unary(Op::Exp, x); }
inline Value log(Value x) { return unary(Op::Log, x); }
inline Value tanh(Value x) { return unary(Op::Tanh, x); }
inline Value erf(Value x) { return unary(Op::Erf, x); }

/// Counts a negative axis from the end. Fails if there is no such axis.
int normalize_axis(int64_t axis, int rank);
/// The shape that both broadcast to. Expanding to it is what checks them.
Shape broadcast_shapes(Shape a, Shape b);

Value reshape(Value x, Shape shape);
/// Adds leading axes of size 1.
Value with_rank(Value x, int rank);
Value transpose(Value x, Integers permutation);
/// The shape may have a higher rank.
Value expand(Value x, Shape shape);
Value slice(Value x, Shape starts, Integers steps, Shape shape);
Value slice_axis(Value x, int64_t axis, const Size& start, const Size& length, int64_t step = 1);
Value pad(Value x, Shape before, Shape after, const Operand& fill = 0.0);
Value concat(Values parts, int64_t axis);
Value gather(Value x, Value indices, int64_t axis);

/// Keeps the reduced axes, with size 1.
Value reduce(Op combine, Value x, Integers axes);
/// Both operands have rank 2 or more.
Value matmul(Value a, Value b);
Value conv(Value x, Value filter, const Window& window, int64_t groups = 1);
Value conv_transpose(Value x, Value filter, const Window& window, int64_t groups = 1);
Value pool(Op combine, Value x, Integers extent, const Window& window);
/// With Multiply, a running product.
Value cumsum(Value x, int64_t axis, Op combine = Op::Add);
/// The updates replace the rows, or are combined with them by Add, Multiply, Minimum or Maximum.
Value scatter(Value x, Value rows, Value updates, std::optional<Op> combine = {});
Value nonzero(Value mask);

}  // namespace kiln
