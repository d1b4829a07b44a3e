#include "cpu/epilogue.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "eval/movement.h"

namespace kiln::cpu {

std::optional<Link> next_link(Value value, Op op) {
  while (value.has_one_user() && value.users().front()->op() == Op::Reshape) value = value.users().front()->output();
  if (!value.has_one_user()) return std::nullopt;
  const Node& user = *value.users().front();
  if (user.op() != op || value.users().size() > 1 || is_broadcast(value, user)) return std::nullopt;
  return Link{&user, user.input(0) == value ? user.inputs().back() : user.input(0)};
}

float number_in(const Builder& builder, Value x) {
  return x.count() == 1 && builder.is_constant(x) ? *builder.constant(x, DType::F32).data<float>() : NAN;
}

void Limits::take(const Builder& builder, Value& value) {
  for (const auto& [op, limit] :
       {std::pair(Op::Maximum, &low), std::pair(Op::Minimum, &high), std::pair(Op::Maximum, &low)}) {
    const std::optional<Link> link = next_link(value, op);
    const float number = link ? number_in(builder, link->other) : NAN;
    if (std::isnan(number) || number < low || number > high) continue;
    *limit = number;
    value = link->node->output();
  }
}

Ending::Ending(Builder& builder, const Node& anchor, bool takes_narrow_residual) : value(anchor.output()) {
  const Size columns = value.size(-1);
  const auto take_bias = [&] {
    const std::optional<Link> link = next_link(value, Op::Add);
    if (bias || !link || !columns.is_constant() || !builder.is_constant(link->other)) return false;
    const Value other = link->other;
    if (other.count() != 1 && (other.count() != columns || other.size(-1) != columns)) return false;
    const Tensor elements = builder.constant(other, DType::F32);
    bias = builder.hold(expanded(elements.reshaped({elements.count()}), {columns.constant()}));
    value = link->node->output();
    return true;
  };
  const auto take_residual = [&] {
    const std::optional<Link> link = next_link(value, Op::Add);
    if (residual || !link || is_broadcast(link->other, *link->node)) return false;
    const View view = view_of(link->other);
    if (view.base.op() != Op::Input || !view.is_dense()) return false;
    if (!takes_narrow_residual && builder.stored_type(link->other) != DType::F32) return false;
    residual = builder.view(link->other);
    Value source = link->other;
    while (source.op() == Op::Reshape && source.has_one_user()) source = source.producer().input(0);
    if (source == view.base && source.has_one_user()) residual_input = source;
    value = link->node->output();
    return true;
  };
  while (take_bias() || take_residual()) {
  }
  limits.take(builder, value);
}

bool feeds_pointwise(const Region& region, Value value) {
  std::unordered_set<Value> fed{value};
  for (const Node* node : region.body().nodes()) {
    for (const Value input : node->inputs()) {
      if (!fed.contains(input) || node->op() == Op::Reduce) continue;
      if (node->op() != Op::Reshape && (!is_pointwise(*node) || is_broadcast(input, *node))) return false;
      fed.insert(node->output());
    }
  }
  return std::ranges::all_of(region.body().output_values(),
                             [&](Value output) { return output.count() == value.count(); });
}

TileProgram remaining_tiles(Builder& builder, Value value) {
  Builder::Emission emission{TileProgram(builder.settings().isa)};
  if (feeds_pointwise(builder.region(), value)) builder.emit_outputs(emission, value.count());
  return std::move(emission.program);
}

Epilogue::Epilogue(Builder& builder, const Node& anchor, bool takes_tiles)
    : ending_(builder, anchor), shape_(anchor.output().shape()), rest_(builder.settings().isa) {
  if (ending_.residual_input) builder.set_residual(ending_.residual_input);
  const bool is_pointwise = feeds_pointwise(builder.region(), ending_.value);
  result_ = (is_pointwise ? builder.define_in_place(ending_.value) : builder.define(ending_.value, DType::F32)).place;
  if (takes_tiles) rest_ = remaining_tiles(builder, ending_.value);
}

BoundEpilogue Epilogue::at(const Bindings& sizes) const { return {*this, sizes}; }

BoundEpilogue::BoundEpilogue(const Epilogue& epilogue, const Bindings& sizes)
    : epilogue_(epilogue),
      rest_(epilogue.rest_, sizes, element_count(evaluate(epilogue.shape_, sizes)),
            epilogue.shape_.back().evaluate(sizes)) {
  if (epilogue.ending_.residual) residual_ = epilogue.ending_.residual->at(sizes);
}

float* BoundEpilogue::result(const Frame& frame, int64_t row, int64_t column) const {
  return static_cast<float*>(frame.places[epilogue_.result_]) + row * rest_.columns() + column;
}

Finish BoundEpilogue::finish(const Frame& frame, int64_t row, int64_t column) const {
  const Ending& ending = epilogue_.ending_;
  return {ending.bias ? static_cast<const float*>(frame.places[ending.bias->place]) + column : nullptr,
          residual_ ? residual_->data<float>(frame) + row * rest_.columns() + column : nullptr, ending.limits.low,
          ending.limits.high};
}

Finish BoundEpilogue::partial_finish(const Frame& frame, int64_t row, int64_t column, bool is_first,
                                     bool is_last) const {
  const Finish whole = finish(frame, row, column);
  const Finish sum = is_first ? Finish{whole.bias, whole.residual} : Finish{nullptr, result(frame, row, column)};
  return is_last ? Finish{sum.bias, sum.residual, whole.low, whole.high} : sum;
}

}  // namespace kiln::cpu
