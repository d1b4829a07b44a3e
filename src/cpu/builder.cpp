#include "cpu/builder.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "eval/interpreter.h"
#include "eval/movement.h"

namespace kiln::cpu {
namespace {

/// Operands, by their user and position.
using Uses = std::vector<std::pair<const Node*, size_t>>;

/// The operands of a chain of f32 ops that ends at the node, and whose values nothing else reads or has stored.
std::optional<Uses> match(const Node& node, std::span<const Chain::Link> links,
                          const std::unordered_map<Value, Array>& memory) {
  const auto [op, position] = links.back();
  if (node.op() != op || node.inputs().back().dtype() != DType::F32) return std::nullopt;
  const auto with_others = [&](Uses uses, size_t taken) {
    for (size_t index = 0; index < node.inputs().size(); ++index) {
      if (index != taken) uses.emplace_back(&node, index);
    }
    return uses;
  };
  if (links.size() == 1) return with_others({}, node.inputs().size());
  const bool commutes = op == Op::Add || op == Op::Multiply;
  for (size_t index = position; index <= (commutes ? 1 : position); ++index) {
    const Value inner = node.input(index);
    if (inner.users().size() != 1 || inner.is_output() || memory.contains(inner) || is_broadcast(inner, node)) continue;
    if (std::optional<Uses> uses = match(inner.producer(), links.first(links.size() - 1), memory))
      return with_others(*uses, index);
  }
  return std::nullopt;
}

}  // namespace

bool is_pointwise(const Node& node) { return class_of(node.op()) == OpClass::Elementwise || node.op() == Op::Gelu; }

bool is_broadcast(Value operand, const Node& user) {
  for (int axis = 0; axis < user.output().rank(); ++axis) {
    if ((operand.rank() == 0 || operand.size(axis) == 1) && user.output().size(axis) != 1) return true;
  }
  return false;
}

Builder::Builder(const Region& region, Context& context)
    : region_(region), context_(context), unwritten_(region.body().output_values()) {}

View Builder::view_in_memory(Value value) const {
  return view_of(value, [&](Value part) { return memory_.contains(part); });
}

DType Builder::stored_type(Value value) const {
  const Value base = view_in_memory(value).base;
  if (const auto found = memory_.find(base); found != memory_.end()) return found->second.dtype;
  return base.op() == Op::Input ? region_.outer(base).dtype() : base.dtype();
}

DType Builder::output_type(Value value) const {
  const bool is_lone_output = unwritten_.size() == 1 && unwritten_[0] && without_reshapes(unwritten_[0]) == value;
  return is_lone_output ? region_.node().output().dtype() : value.dtype();
}

bool Builder::is_constant(Value value) const {
  const View view = view_of(value);
  const Value base = view.base.op() == Op::Input ? region_.outer(view.base) : view.base;
  return base.is_constant() && view.offset.is_constant() && is_static(view.shape) && is_static(view.strides);
}

Tensor Builder::constant(Value value, DType dtype) const {
  const View view = view_of(value);
  const Tensor base = evaluate_constant(view.base.op() == Op::Input ? region_.outer(view.base) : view.base);
  const Integers shape = evaluate(view.shape);
  if (view.is_dense() && base.count() == element_count(shape)) return converted(base.reshaped(shape), dtype);
  return converted(strided_copy(base, shape, evaluate(view.strides), view.offset.constant()), dtype);
}

Array Builder::add_place(Place place, DType dtype, const Shape& shape) {
  recipe_.places.push_back(std::move(place));
  return {static_cast<int>(recipe_.places.size()) - 1, dtype, 0, shape, dense_strides(shape)};
}

Array Builder::temporary(DType dtype, const Shape& shape) {
  return add_place({.kind = Place::Kind::Temporary, .bytes = product(shape) * byte_size(dtype)}, dtype, shape);
}

Array Builder::hold(Tensor elements) {
  const Type type{elements.dtype(), to_shape(elements.shape())};
  return add_place({.kind = Place::Kind::Constant, .elements = std::move(elements)}, type.dtype, type.shape);
}

Array Builder::output(int index, const Shape& shape) {
  return add_place({Place::Kind::Output, index}, region_.node().output(index).dtype(), shape);
}

Array Builder::define(Value value, DType dtype) {
  for (int index = 0; index < std::ssize(unwritten_); ++index) {
    Value& candidate = unwritten_[index];
    if (candidate && without_reshapes(candidate) == value && region_.node().output(index).dtype() == dtype) {
      candidate = {};
      return memory_[value] = output(index, value.shape());
    }
  }
  return memory_[value] = temporary(dtype, value.shape());
}

Array Builder::define_in_place(Value value) {
  const bool has_room = unwritten_.size() == 1 && region_.node().output().dtype() == DType::F32;
  if (!has_room || without_reshapes(unwritten_[0]) == value) return define(value, DType::F32);
  return memory_[value] = output(0, value.shape());
}

Array Builder::stored(Value value) {
  if (const auto found = memory_.find(value); found != memory_.end()) return found->second;
  if (value.op() == Op::Input) {
    const Value outer = without_reshapes(region_.outer(value));
    Place place{Place::Kind::Input, region_.input_index(value)};
    if (outer.is_constant()) {
      const std::scoped_lock lock(context_.mutex);
      if (!context_.constants.contains(outer)) context_.constants.emplace(outer, evaluate_constant(outer));
      place = {.kind = Place::Kind::Constant, .elements = context_.constants.at(outer)};
    }
    return memory_[value] = add_place(place, outer.dtype(), value.shape());
  }
  if (value.is_constant()) return memory_[value] = hold(evaluate_constant(value));
  if (class_of(value.op()) == OpClass::Source) {
    return memory_[value] =
               add_place({.kind = Place::Kind::Source, .source = &value.producer()}, value.dtype(), value.shape());
  }
  if (!is_pointwise(value.producer()) && !is_strided(value.op())) {
    fail("{}: {} is read before it is computed", region_.node().origin(), value.op());
  }
  const Array array = temporary(value.dtype(), value.shape());
  compute(value, array);
  return memory_[value] = array;
}

Array Builder::view(Value value) {
  const View view = view_in_memory(value);
  const Array base = stored(view.base);
  return {base.place, base.dtype, view.offset, view.shape, view.strides};
}

Array Builder::view(Value value, DType dtype) {
  Array array = view(value);
  if (array.dtype == dtype) return array;
  // Converting all of the base keeps broadcasts small, and serves each slice of it.
  const Value base = view_in_memory(value).base;
  if (!converted_.contains(base) || converted_.at(base).dtype != dtype) converted_[base] = dense(base, dtype);
  array.place = converted_.at(base).place;
  array.dtype = dtype;
  return array;
}

Array Builder::lines(Value value, DType dtype) {
  return view_in_memory(value).strides.back() == 1 ? view(value, dtype) : dense(value, dtype);
}

Array Builder::dense(Value value, DType dtype) {
  if (stored_type(value) == dtype && view_in_memory(value).is_dense()) {
    Array array = view(value);
    array.strides = dense_strides(array.shape);
    return array;
  }
  Array array = temporary(dtype, value.shape());
  compute(value, array);
  return array;
}

void Builder::compute(Value value, const Array& to) {
  Emission emission{TileProgram(settings().isa)};
  emission.program.write(emit(emission, value), to, false);
  add_loop(std::move(emission.program), value.count());
}

void Builder::add_loop(TileProgram program, const Size& count) {
  add(count, [program = std::move(program), count](const Bindings& sizes) {
    return loop_task(program, sizes, count.evaluate(sizes));
  });
}

int Builder::emit(Emission& emission, Value value, bool per_row) {
  while (value.op() == Op::Reshape && !memory_.contains(value)) value = value.producer().input(0);
  const Node& node = value.producer();
  const std::tuple key{node.id(), value.index(), per_row};
  if (const auto found = emission.emitted.find(key); found != emission.emitted.end()) return found->second;
  const int instruction = [&] {
    if (is_pointwise(node) && !memory_.contains(value)) return emit_pointwise(emission, node, per_row);
    if (!emission.is_reduced || !emission.is_reduced(value))
      return emission.program.read(view(value), value.dtype(), per_row);
    if (node.op() == Op::Expand) return emit_operand(emission, node, 0, per_row);
    return emission.program.reduce(node.attributes().op("combine"), emit(emission, node.input(0)));
  }();
  return emission.emitted[key] = instruction;
}

int Builder::emit_operand(Emission& emission, const Node& user, size_t index, bool per_row) {
  const Value operand = user.input(index);
  if (!is_broadcast(operand, user)) return emit(emission, operand, per_row);
  if (emission.is_reduced && emission.is_reduced(operand)) return emit(emission, operand, true);
  const Shape& shape = user.output().shape();
  return emission.program.read(without_short_repeats(view(operand), shape).repeated_over(shape), operand.dtype(),
                               per_row);
}

Array Builder::without_short_repeats(Array operand, const Shape& shape) {
  constexpr int64_t kLongRepeat = 64;
  const int last = static_cast<int>(operand.shape.size()) - 1;
  if (last < 2 || operand.shape[last] != 1 || operand.shape[last - 1] == 1 || shape[last] == 1 ||
      shape[last].range().high >= kLongRepeat || std::equal(shape.begin(), shape.end() - 1, operand.shape.begin())) {
    return operand;
  }
  operand.shape[last] = shape[last];
  operand.strides[last] = 0;
  Array filled = temporary(operand.dtype, operand.shape);
  TileProgram program(settings().isa);
  program.write(program.read(operand, operand.dtype, false), filled, false);
  add_loop(std::move(program), product(operand.shape));
  return filled;
}

int Builder::emit_pointwise(Emission& emission, const Node& node, bool per_row) {
  TileProgram& program = emission.program;
  const MapKernels& kernels = map_kernels(settings().isa);
  const auto operand = [&](const Node& user, size_t index) { return emit_operand(emission, user, index, per_row); };
  if (node.op() == Op::Gelu) {
    return program.apply(node.attributes().integer("tanh") != 0 ? kernels.gelu_tanh : kernels.gelu, {operand(node, 0)},
                         per_row);
  }
  for (const Chain& chain : kernels.chains()) {
    if (const std::optional<Uses> uses = match(node, chain.links, memory_)) {
      std::vector<int> operands;
      for (const auto& [user, index] : *uses) operands.push_back(operand(*user, index));
      return program.apply(chain.kernel, operands, per_row);
    }
  }
  std::vector<int> operands;
  for (size_t index = 0; index < node.inputs().size(); ++index) operands.push_back(operand(node, index));
  const DType dtype = node.output().dtype();
  // Random numbers are made by shifts, which the graph spells as divisions.
  const Value last = node.inputs().back();
  if (node.op() == Op::Divide && dtype == DType::U64 && last.count() == 1 && is_constant(last) &&
      std::has_single_bit(*constant(last, dtype).data<uint64_t>())) {
    return program.apply(shift_loop(settings().isa), operands, dtype, per_row);
  }
  return program.apply(node.op(), operands, dtype, per_row);
}

void Builder::emit_outputs(Emission& emission, const Size& count, bool per_row) {
  for (int index = 0; index < std::ssize(unwritten_); ++index) {
    const Value value = unwritten_[index];
    if (!value || value.count() != count) continue;
    unwritten_[index] = {};
    emission.program.write(emit(emission, value, per_row), output(index, value.shape()), per_row);
  }
}

void Builder::add(Size results, std::function<Task(const Bindings&)> bind) {
  recipe_.stages.push_back({std::move(results), std::move(bind)});
}

void Builder::require_positive(const Size& size) { recipe_.conditions.push_back(size); }

void Builder::set_method(std::string method, bool calls_onednn) {
  recipe_.method = std::move(method);
  recipe_.calls_onednn = calls_onednn;
}

Recipe Builder::finish() {
  for (const Value& value : unwritten_) {
    if (!value) continue;
    const Size count = value.count();
    Emission emission{TileProgram(settings().isa)};
    emit_outputs(emission, count);
    add_loop(std::move(emission.program), count);
  }
  return std::move(recipe_);
}

}  // namespace kiln::cpu
