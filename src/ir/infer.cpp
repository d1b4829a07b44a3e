#include "ir/infer.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/limits.h"
#include "ir/recurrence.h"

namespace kiln {
namespace {

using Relation = Requirement::Relation;

class Inference {
 public:
  Inference(Graph& graph, Op op, const Values& inputs, const Attributes& attributes)
      : graph_(graph), op_(op), inputs_(inputs), attributes_(attributes) {}

  Type infer() {
    if (class_of(op_) == OpClass::Elementwise) return elementwise();
    switch (op_) {
      case Op::Input: return {attributes_.dtype(), attributes_.sizes("shape")};
      case Op::Weight:
      case Op::Constant: return {attributes_.tensor().dtype(), to_shape(attributes_.tensor().shape())};
      case Op::Sizes: return sizes();
      case Op::Iota: return {DType::I64, per_axis(attributes_.sizes("length"), 1)};
      case Op::Reshape: return {x().dtype(), reshape()};
      case Op::Transpose: return {x().dtype(), transpose()};
      case Op::Expand: return {x().dtype(), expand()};
      case Op::Slice: return {x().dtype(), slice()};
      case Op::Pad: return {common_dtype(), pad()};
      case Op::Concat: return {common_dtype(), concat()};
      case Op::Gather: return {x().dtype(), gather()};
      case Op::Reduce: return {arithmetic_dtype(), reduce()};
      case Op::MatMul: return {arithmetic_dtype(), matmul()};
      case Op::Conv:
      case Op::ConvTranspose: return {arithmetic_dtype(), conv()};
      case Op::Pool: return {arithmetic_dtype(), pool()};
      case Op::CumSum: return cumsum();
      case Op::Sort: return sort();
      case Op::Suppress: return suppress();
      case Op::RoiPool: return roi_pool();
      case Op::Reinterpret: return reinterpret();
      case Op::Scatter: return scatter();
      case Op::NonZero: return nonzero();
      case Op::Recur: return recur();
      default: fail("{} needs a body", op_);
    }
  }

  /// What a composite's attributes and operands say that it gives, whatever its body does.
  void check_composite(Value result) {
    if (inputs_.size() <= 4) arithmetic_dtype();
    if (op_ == Op::Softmax) axis(attributes_.integer("axis"));
    if (op_ == Op::Normalize) sorted_axes();
    require_type(result, op_ == Op::Attention ? attention() : x().type());
  }

 private:
  Value x() const { return inputs_.at(0); }

  int64_t axis(int64_t value) const {
    if (value < 0 || value >= x().rank()) fail("there is no axis {} in {}", value, x().type());
    return value;
  }

  template <typename List>
  static const List& per_axis(const List& list, int rank) {
    if (std::ssize(list) != rank) fail("{} should have {} entries", bracketed(list), rank);
    return list;  // NOLINT(bugprone-return-const-ref-from-parameter): the next overload refuses a temporary.
  }
  template <typename List>
  static void per_axis(const List&& list, int rank) = delete;

  static void check_magnitude(const Size& size, int64_t limit, std::string_view role) {
    const Range range = size.range();
    if (range.low > limit || range.high < -limit) fail("{} is {}, and the limit is {}", role, size, limit);
  }

  DType common_dtype(size_t first = 0) const {
    const DType dtype = inputs_.at(first).dtype();
    for (const Value input : std::span(inputs_).subspan(first)) {
      if (input.dtype() != dtype) fail("the operands have different types, {} and {}", dtype, input.dtype());
    }
    return dtype;
  }

  DType arithmetic_dtype() const {
    if (is_narrow_float(common_dtype()) || x().dtype() == DType::F8)
      fail("{} is for storage: cast it to f32 before {}", x().dtype(), op_);
    return x().dtype();
  }

  /// Requires the sizes to be equal, and gives the simpler of the two.
  Size agree(const Size& a, const Size& b, std::string message) {
    if (a == b) return a;
    graph_.require(a, Relation::Equal, b, std::move(message));
    return b.is_constant() || (!a.is_constant() && to_string(b).size() < to_string(a).size()) ? b : a;
  }

  Size broadcast_axis(const Size& a, const Size& b) {
    return a == 1 ? b : b == 1 ? a : agree(a, b, "the sizes {} and {} do not broadcast");
  }

  DType elementwise_dtype() const {
    if (op_ == Op::Cast) return attributes_.dtype();
    if (op_ == Op::Select) {
      if (x().dtype() != DType::Bool) fail("the condition is {}, not bool", x().dtype());
      return common_dtype(1);
    }
    const DType dtype = arithmetic_dtype();
    if (op_ == Op::Quantize || op_ == Op::Dequantize) {
      if (dtype != DType::F32) fail("{} does not take {}", op_, dtype);
      return op_ == Op::Quantize ? attributes_.dtype() : dtype;
    }
    const bool needs_float = op_ >= Op::Floor && op_ <= Op::Erf;
    const bool is_bitwise = op_ == Op::Invert || (op_ >= Op::Both && op_ <= Op::Differ);
    if (is_float(dtype) ? is_bitwise : needs_float) fail("{} does not take {}", op_, dtype);
    return op_ >= Op::Equal && op_ <= Op::LessEqual ? DType::Bool : dtype;
  }

  Type elementwise() {
    Shape shape;
    for (const Value input : inputs_) {
      if (input.rank() == 0) continue;
      if (shape.empty()) shape = input.shape();
      per_axis(input.shape(), static_cast<int>(shape.size()));
      for (int index = 0; index < input.rank(); ++index) shape[index] = broadcast_axis(shape[index], input.size(index));
    }
    return {elementwise_dtype(), shape};
  }

  Type sizes() const {
    const Shape& shape = attributes_.sizes("shape");
    if (product(shape) != std::ssize(attributes_.sizes("values")) || !is_integer(attributes_.dtype())) {
      fail("sizes must be integers that fill their shape");
    }
    return {attributes_.dtype(), shape};
  }

  Shape reshape() {
    const Shape& shape = attributes_.sizes("shape");
    agree(x().count(), product(shape), "{} elements cannot be reshaped into {}");
    return shape;
  }

  Shape transpose() const {
    const Integers& permutation = per_axis(attributes_.integers("permutation"), x().rank());
    Shape shape;
    for (const int64_t source : permutation) {
      if (std::count(permutation.begin(), permutation.end(), source) > 1) {
        fail("{} is not a permutation", bracketed(permutation));
      }
      shape.push_back(x().size(axis(source)));
    }
    return shape;
  }

  Shape expand() {
    const Shape& shape = per_axis(attributes_.sizes("shape"), x().rank());
    for (int index = 0; index < x().rank(); ++index) {
      graph_.require(x().size(index), Relation::EqualOrOne, shape[index], "the sizes {} and {} do not broadcast");
    }
    return shape;
  }

  Shape slice() {
    const Shape& shape = per_axis(attributes_.sizes("shape"), x().rank());
    const Shape& starts = per_axis(attributes_.sizes("starts"), x().rank());
    const Integers& steps = per_axis(attributes_.integers("steps"), x().rank());
    for (int index = 0; index < x().rank(); ++index) {
      if (starts[index] == 0 && steps[index] == 1 && shape[index] == x().size(index)) continue;
      // An empty slice reads nothing, wherever it starts.
      const Size reads = min(shape[index], 1);
      const Size last = starts[index] + (shape[index] - 1) * steps[index];
      const auto& [lowest, highest] = steps[index] > 0 ? std::tie(starts[index], last) : std::tie(last, starts[index]);
      graph_.require(0, Relation::AtMost, lowest * reads, "a slice must start at {} or later, not at {}");
      graph_.require((highest + 1) * reads, Relation::AtMost, x().size(index),
                     "a slice needs {} elements of an axis of {}");
    }
    return shape;
  }

  Shape pad() const {
    per_axis(inputs_[1].shape(), 0);
    const Shape& before = per_axis(attributes_.sizes("before"), x().rank());
    const Shape& after = per_axis(attributes_.sizes("after"), x().rank());
    Shape shape = x().shape();
    for (int index = 0; index < x().rank(); ++index) {
      check_magnitude(before[index], kMostElements, "padding");
      shape[index] = before[index] + shape[index] + after[index];
    }
    return shape;
  }

  Shape concat() {
    const int64_t along = axis(attributes_.integer("axis"));
    Shape shape = x().shape();
    for (const Value part : std::span(inputs_).subspan(1)) {
      per_axis(part.shape(), x().rank());
      for (int index = 0; index < x().rank(); ++index) {
        shape[index] = index == along ? shape[index] + part.size(index)
                                      : agree(shape[index], part.size(index),
                                              "the parts have the sizes {} and {} on an axis that must match");
      }
    }
    return shape;
  }

  Value indices() const {
    const DType dtype = inputs_[1].dtype();
    if (dtype != DType::I32 && dtype != DType::I64) fail("indices must be i32 or i64, not {}", dtype);
    return inputs_[1];
  }

  Shape gather() const {
    Shape shape = x().shape();
    const auto place = shape.erase(shape.begin() + axis(attributes_.integer("axis")));
    shape.insert(place, indices().shape().begin(), indices().shape().end());
    return shape;
  }

  void check_combine(std::initializer_list<Op> allowed) const {
    const Op combine = attributes_.op("combine");
    if (std::find(allowed.begin(), allowed.end(), combine) == allowed.end())
      fail("{} cannot combine by {}", op_, combine);
  }

  Shape reduce() const {
    check_combine({Op::Add, Op::Multiply, Op::Minimum, Op::Maximum});
    Shape shape = x().shape();
    for (const int64_t reduced : sorted_axes()) shape[reduced] = 1;
    return shape;
  }

  const Integers& sorted_axes() const {
    const Integers& axes = attributes_.integers("axes");
    if (std::adjacent_find(axes.begin(), axes.end(), std::greater_equal()) != axes.end()) {
      fail("the axes {} are not sorted and distinct", bracketed(axes));
    }
    for (const int64_t each : axes) axis(each);
    return axes;
  }

  Type attention() {
    if (inputs_.size() < 3) fail("attention cannot take {} inputs", inputs_.size());
    const Shape &query = per_axis(x().shape(), 4), &key = per_axis(inputs_[1].shape(), 4);
    const Size& width = per_axis(inputs_[2].shape(), 4)[3];
    require_type(inputs_[1], {x().dtype(), {query[0], key[1], key[2], query[3]}});
    require_type(inputs_[2], {x().dtype(), {query[0], key[1], inputs_[2].size(2), width}});
    for (const Size& shared : {key[2], inputs_[2].size(2)}) {
      agree(shared * floor_divide(query[2], shared), query[2], "whole groups make {} heads, but the query has {}");
    }
    if (inputs_.size() > 3) {
      const Shape &bias = per_axis(inputs_[3].shape(), 4), scores{query[0], query[2], query[1], key[1]};
      for (size_t index = 0; index < bias.size(); ++index) {
        if (bias[index] != 1) agree(bias[index], scores[index], "the bias has the size {} where the scores have {}");
      }
    }
    return {x().dtype(), {query[0], query[1], query[2], width}};
  }

  Shape matmul() {
    const Value right = inputs_[1];
    if (x().rank() < 2 || (right.rank() != 2 && right.rank() != x().rank())) {
      fail("{} and {} cannot be multiplied", x().type(), right.type());
    }
    agree(x().size(-1), right.size(-2), "the left operand has {} columns, but the right one has {} rows");
    Shape shape = x().shape();
    for (int index = 0; index < right.rank() - 2; ++index)
      shape[index] = broadcast_axis(shape[index], right.size(index));
    shape.back() = right.size(-1);
    return shape;
  }

  /// The input's shape with its spatial sizes changed by a window of this extent.
  Shape slide(std::span<const Size> extent) {
    const Window window = Window::from(attributes_);
    const int rank = x().rank() - 2;
    if (rank < 1 || rank > 3) fail("the input must have 1 to 3 spatial axes, but has rank {}", x().rank());
    Shape shape = x().shape();
    for (int index = 0; index < rank; ++index) {
      const int64_t stride = per_axis(window.strides, rank)[index];
      const int64_t dilation = per_axis(window.dilations, rank)[index];
      const int64_t taps = per_axis(extent, rank)[index].constant();
      if (std::min({stride, dilation, taps}) < 1) fail("strides, dilations and window sizes must be positive");
      const Size reach = Size(taps - 1) * dilation + 1;
      const Size padding = per_axis(window.before, rank)[index] + per_axis(window.after, rank)[index];
      for (const Size& each : {reach, Size(stride), Size(dilation), window.before[index], window.after[index]}) {
        check_magnitude(each, kWidestWindow, "a window's span, stride or padding");
      }
      Size& size = shape[index + 1];
      if (op_ == Op::ConvTranspose) {
        size = (size - 1) * stride + reach - padding;
      } else {
        graph_.require(reach - stride, Relation::AtMost, size + padding,
                       "the window needs more than {} cells, but the padded input has {}. Feed a larger input");
        size = floor_divide(size + padding - reach, stride) + 1;
      }
    }
    return shape;
  }

  Shape conv() {
    const Value filter = inputs_[1];
    const int64_t groups = attributes_.integer("groups");
    if (filter.rank() != x().rank() || filter.rank() < 3)
      fail("the filter {} does not fit {}", filter.type(), x().type());
    if (groups < 1 || filter.size(0).constant() % groups != 0) {
      fail("{} output channels do not divide into {} groups", filter.size(0), groups);
    }
    agree(x().size(-1), Size(filter.size(-1).constant()) * groups,
          "the input has {} channels, but the filter takes {}");
    Shape shape = slide(std::span(filter.shape()).subspan(1, filter.rank() - 2));
    shape.back() = filter.size(0);
    return shape;
  }

  Shape pool() {
    check_combine({Op::Add, Op::Maximum});
    return slide(to_shape(attributes_.integers("extent")));
  }

  Type cumsum() const {
    axis(attributes_.integer("axis"));
    if (attributes_.has("combine")) check_combine({Op::Multiply});
    return {arithmetic_dtype(), x().shape()};
  }

  /// Kernels keep the positions that they sort in 32 bits.
  void require_sortable(const Size& length) {
    graph_.require(length, Relation::AtMost, INT32_MAX, "{} elements are too many to sort: the limit is {}");
  }

  Type sort() {
    arithmetic_dtype();
    attributes_.integer("descending");
    const Size& length = per_axis(x().shape(), 2)[1];
    const Size& count = per_axis(attributes_.sizes("count"), 1)[0];
    require_sortable(length);
    graph_.require(count, Relation::AtMost, length, "{} elements cannot be taken from an axis of {}");
    return {DType::I64, {x().size(0), count}};
  }

  Type suppress() {
    const Shape& shape = per_axis(inputs_[1].shape(), 2);
    const std::vector<Type> types{
        {DType::F32, {shape[0], shape[1], 4}}, {DType::Bool, shape}, {DType::F32, {}}, {DType::I64, {}}};
    for (size_t index = 0; index < types.size(); ++index) require_type(inputs_[index], types[index]);
    return {DType::Bool, shape};
  }

  Type roi_pool() {
    check_combine({Op::Add, Op::Maximum});
    const Size& count = per_axis(inputs_[2].shape(), 1)[0];
    if (x().dtype() != DType::F32 && x().dtype() != DType::F64) fail("only floats can be pooled, not {}", x().dtype());
    require_type(inputs_[1], {x().dtype(), {count, 4}});
    require_type(inputs_[2], {DType::I64, {count}});
    const Integers& bins = per_axis(attributes_.integers("extent"), 2);
    const int64_t samples = attributes_.integer("samples");
    if (std::min(bins[0], bins[1]) < 1 || std::max({bins[0], bins[1], samples}) > INT16_MAX || samples < -1) {
      fail("a box cannot have {} bins of {} samples", bracketed(bins), samples);
    }
    return {x().dtype(), {count, bins[0], bins[1], per_axis(x().shape(), 4)[3]}};
  }

  void require_type(Value operand, const Type& type) {
    if (operand.dtype() != type.dtype || operand.shape().size() != type.shape.size()) {
      fail("{} is given {} where it takes {}", op_, operand.type(), type);
    }
    for (int index = 0; index < operand.rank(); ++index) {
      agree(operand.size(index), type.shape[index], "an operand has the size {} where {} is needed");
    }
  }

  Type reinterpret() const {
    const DType dtype = attributes_.dtype();
    if (byte_size(dtype) != byte_size(x().dtype()) || dtype == DType::Bool) {
      fail("the bits of {} cannot be read as {}", x().dtype(), dtype);
    }
    return {dtype, x().shape()};
  }

  Type scatter() {
    if (attributes_.has("combine")) {
      check_combine({Op::Add, Op::Multiply, Op::Minimum, Op::Maximum});
      if (is_narrow_float(x().dtype())) fail("{} is for storage: cast it to f32 before {}", x().dtype(), op_);
    }
    require_sortable(inputs_[1].count());
    const Value updates = inputs_[2];
    if (x().rank() == 0 || updates.dtype() != x().dtype()) fail("{} cannot update {}", updates.type(), x().type());
    per_axis(updates.shape(), x().rank());
    agree(per_axis(indices().shape(), 1)[0], updates.size(0), "there are {} indices for {} updates");
    for (int index = 1; index < x().rank(); ++index) {
      agree(updates.size(index), x().size(index), "the updates have the size {} where the data has {}");
    }
    return x().type();
  }

  Type nonzero() const {
    if (x().dtype() != DType::Bool || x().rank() != 1) fail("nonzero takes a vector of bool, not {}", x().type());
    return {DType::I64, {Size::symbol(attributes_.text("symbol"))}};
  }

  Type recur() {
    const Recurrence recurrence = Recurrence::from(attributes_);
    const int64_t hidden = per_axis(inputs_[1].shape(), 3)[2].constant();
    const int64_t directions = std::ssize(recurrence.backwards);
    const int64_t gates = recurrence.gates() * hidden;
    const Size batch = per_axis(x().shape(), 4)[1];
    const std::array<Type, 5> wanted{{{DType::F32, {x().size(0), batch, directions, gates}},
                                      {DType::F32, {directions, gates, hidden}},
                                      {DType::F32, {directions, hidden}},
                                      {DType::F32, {recurrence.states(), batch, directions, hidden}},
                                      {DType::I32, {batch}}}};
    for (size_t index = 0; index < wanted.size(); ++index) {
      const Type& given = inputs_[index].type();
      if (given.dtype != wanted[index].dtype || given.shape.size() != wanted[index].shape.size()) {
        fail("recur is given {} where it takes {}", given, wanted[index]);
      }
      for (size_t axis = 0; axis < given.shape.size(); ++axis) {
        agree(given.shape[axis], wanted[index].shape[axis], "an operand has the size {} where {} is needed");
      }
    }
    return {DType::F32, {x().size(0) + recurrence.states(), batch, directions, hidden}};
  }

  Graph& graph_;
  Op op_;
  const Values& inputs_;
  const Attributes& attributes_;
};

std::vector<Type> composite_types(Graph& graph, Op op, const Values& inputs, const Attributes& attributes,
                                  const Graph& body) {
  if (inputs.size() != body.inputs().size())
    fail("{} has {} inputs, but its body has {}", op, inputs.size(), body.inputs().size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Type& outer = inputs[index].type();
    const Type& inner = body.inputs()[index].type();
    const bool stored_narrow =
        op == Op::Fused && (is_narrow_float(outer.dtype) || is_byte(outer.dtype)) && inner.dtype == DType::F32;
    if ((outer.dtype != inner.dtype && !stored_narrow) || outer.shape.size() != inner.shape.size()) {
      fail("{} is given {} where its body takes {}", op, outer, inner);
    }
    for (size_t axis = 0; op != Op::Fused && axis < outer.shape.size(); ++axis) {
      graph.require(outer.shape[axis], Relation::Equal, inner.shape[axis], "an operand has the size {}, not {}");
    }
  }
  for (const Requirement& requirement : body.requirements()) {
    graph.require(requirement.left, requirement.relation, requirement.right, requirement.message);
  }
  std::vector<Type> types;
  for (const Value output : body.output_values()) types.push_back(output.type());
  if (op != Op::Fused) {
    if (types.size() != 1) fail("{} cannot have {} results", op, types.size());
    Inference(graph, op, inputs, attributes).check_composite(body.outputs().front().value);
    return types;
  }
  for (const int64_t index : attributes.integers("narrow")) {
    if (index < 0 || index >= std::ssize(types) || types[index].dtype != DType::F32)
      fail("only f32 outputs are narrowed");
    types[index].dtype = attributes.dtype();
  }
  return types;
}

}  // namespace

std::vector<Type> infer_types(Graph& graph, Op op, const Values& inputs, const Attributes& attributes,
                              const Graph* body) {
  const int arity = arity_of(op);
  if (arity == kVariadic ? inputs.empty() && op != Op::Fused : std::ssize(inputs) != arity) {
    fail("{} cannot take {} inputs", op, inputs.size());
  }
  if (class_of(op) == OpClass::Composite && body != nullptr)
    return composite_types(graph, op, inputs, attributes, *body);
  return {Inference(graph, op, inputs, attributes).infer()};
}

}  // namespace kiln
