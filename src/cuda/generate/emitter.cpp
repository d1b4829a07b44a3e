#include "cuda/generate/emitter.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "cuda/generate/overflow.h"

namespace kiln::cuda {
namespace {

/// Whether an output of an anchored region has one value for each row or run, rather than for each element.
bool is_statistic(const Region& region, Value output) {
  return region.anchor() != nullptr && !region.reductions().empty() &&
         output.count() == region.reductions().front()->output().count();
}

/// What the store of an output is given: a float, if the output is that float quantised, and else the output itself.
Value before_store(Value output) {
  const Value x = without_reshapes(output);
  if (x.op() != Op::Cast || !is_byte(x.dtype()) || x.producer().input(0).dtype() != DType::F32) return output;
  const Value level = x.producer().input(0);
  return x.dtype() == DType::F8 ? level : level.op() == Op::Round ? level.producer().input(0) : output;
}

/// After a product of bytes, approximations are lost in the noise of its operands. In a lowered precision they are lost
/// in the rounding to 16 bits, unless something discrete depends on them.
bool can_approximate(const Problem& problem) {
  const Region& region = problem.region;
  const Node* anchor = region.anchor();
  if (anchor != nullptr && (anchor->op() == Op::MatMul || anchor->op() == Op::Conv) &&
      anchor->output().dtype() == DType::F32 && is_byte(region.outer(region.operand(0).base).dtype())) {
    const auto is_coarse = [](Value output) { return is_byte(output.dtype()) || is_narrow_float(output.dtype()); };
    if (std::ranges::all_of(region.node().outputs(), is_coarse)) return true;
  }
  if (problem.precision == Precision::FP32) return false;
  const auto is_discrete = [](const Node* node) {
    const bool rounds = node->op() >= Op::Floor && node->op() <= Op::Round;
    const bool leaves_floats = !is_float(node->output().dtype()) && !node->inputs().empty() &&
                               is_float(node->input(0).dtype()) && node->input(0).op() != Op::Input;
    return rounds || leaves_floats || node->op() == Op::Remainder;
  };
  // Statistics beside a product serve values that are stored in 16 bits.
  const auto is_narrow = [&](Value output) { return is_narrow_float(output.dtype()) || is_statistic(region, output); };
  return std::ranges::all_of(region.node().outputs(), is_narrow) &&
         std::ranges::none_of(region.body().nodes(), is_discrete);
}

bool is_one(Value x) {
  return x.op() == Op::Constant && x.count() == 1 && x.producer().attributes().tensor().real(0) == 1;
}

/// If the node is x * (1 / (exp(-x) + 1)), x.
Value silu_argument(const Node& node) {
  const auto beneath = [](Value x, Op op, size_t operand = 0) {
    return x && x.op() == op ? x.producer().input(operand) : Value();
  };
  for (size_t side = 0; node.op() == Op::Multiply && side < 2; ++side) {
    const Value x = node.input(side), gate = node.input(1 - side), sum = beneath(gate, Op::Divide, 1);
    if (beneath(beneath(beneath(sum, Op::Add), Op::Exp), Op::Negate) == x && is_one(gate.producer().input(0)) &&
        is_one(sum.producer().input(1))) {
      return x;
    }
  }
  return {};
}

bool never_holds(const Guard& guard) {
  return std::ranges::any_of(guard, [](const Size& condition) { return condition.range().high < 0; });
}

/// Where a Transpose, Slice or Expand reads the element that it puts at `index`.
Index source_index(const Node& node, Index index) {
  const Attributes& attributes = node.attributes();
  Index source(index.size());
  for (int axis = 0; axis < std::ssize(index); ++axis) {
    if (node.op() == Op::Transpose) {
      source[attributes.integers("permutation")[axis]] = index[axis];
    } else if (node.op() == Op::Slice) {
      source[axis] = attributes.sizes("starts")[axis] + index[axis] * attributes.integers("steps")[axis];
    } else {
      const Size& size = node.input(0).size(axis);
      source[axis] =
          size == node.output().size(axis) || !may_be_one(size) ? index[axis] : index[axis] * min(size - 1, 1);
    }
  }
  return source;
}

}  // namespace

Guard within(Guard guard, const Size& coordinate, const Size& size) {
  for (const Size& condition : {coordinate, size - 1 - coordinate}) {
    if (condition.range().low < 0 && !std::ranges::contains(guard, condition)) guard.push_back(condition);
  }
  return guard;
}

Code identity_of(Op combine, DType dtype) {
  Tensor identity(dtype, {});
  dispatch(dtype, [&]<typename T>(T) {
    if constexpr (std::is_arithmetic_v<T>) {
      using Limits = std::numeric_limits<T>;
      const T highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
      const T lowest = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
      *identity.data<T>() = combine == Op::Minimum   ? highest
                            : combine == Op::Maximum ? lowest
                                                     : T(combine == Op::Multiply);
    }
  });
  return literal(identity, 0);
}

int widest_lanes(const Region& region, const Size& count) {
  int64_t smallest = 4;
  for (const Values& values : {region.node().inputs(), region.node().outputs()}) {
    for (const Value value : values) {
      if (!value.is_constant()) smallest = std::min(smallest, byte_size(value.dtype()));
    }
  }
  return static_cast<int>(std::gcd(count.known_factor(), smallest < 4 ? 8 : 4));
}

Emitter::Emitter(const Problem& problem, int lanes, bool members)
    : writer_(problem, lanes, members), approximates_(can_approximate(problem)) {}

Code Emitter::value(Value x, const Index& index, const Guard& guard) {
  if (const auto known = defined_.find(x); known != defined_.end()) return known->second;
  if (never_holds(guard) || x.count() == 0) return code("{}(0)", register_name(x.dtype()));
  const std::string key = format("{} at {} if {}", x.producer().id(), bracketed(index), bracketed(guard));
  if (std::optional<Code> known = writer_.recall(key)) return *std::move(known);
  return writer_.remember(key, compute(x.producer(), index, guard));
}

Code Emitter::compute(const Node& node, const Index& index, const Guard& guard) {
  const Value x = node.output();
  switch (node.op()) {
    case Op::Input: {
      const Value stored = region().outer(x);
      const Code address = writer_.input(region().input_index(x));
      const Code element =
          load(address, stored.dtype(), stored.is_constant(), indexer_.flatten(index, x.shape()), guard);
      return is_integer(stored.dtype()) && x.dtype() == DType::F32 ? code("float({})", element) : element;
    }
    case Op::Constant:
    case Op::Sizes: return table(node, index);
    case Op::Iota: return code("int64_t{{{}}}", writer_.print(index[0]));
    case Op::Reshape: return value(node.input(0), indexer_.reshape(index, x.shape(), node.input(0).shape()), guard);
    case Op::Transpose:
    case Op::Expand:
    case Op::Slice: return value(node.input(0), source_index(node, index), guard);
    case Op::Pad: return pad(node, index, guard);
    case Op::Concat: return concat(node, index, guard);
    case Op::Gather: return gather(node, index, guard);
    default:
      if (class_of(node.op()) == OpClass::Elementwise || node.op() == Op::Gelu) return elementwise(node, index, guard);
      fail("{}: {} cannot be part of this kind of kernel", node.origin(), node.op());
  }
}

Code Emitter::condition(const Guard& guard) {
  std::optional<Code> all;
  for (const Size& size : guard) {
    // x >= 0 just where floor(x / lanes) >= 0, which is often the same for all lanes.
    const Size coarse = floor_divide(size, writer_.lanes());
    const Code holds = code("{} >= 0", writer_.print(writer_.varies(size) && !writer_.varies(coarse) ? coarse : size));
    all = all ? code("{} && {}", *all, holds) : holds;
  }
  return all ? writer_.let("bool", *all) : code("true");
}

std::optional<Size> Emitter::packet_start(const Size& position, const Code& wanted) {
  Size start = position - writer_.lane();
  if (wanted.varies || writer_.varies(start) || start.known_factor() % writer_.lanes() != 0) return std::nullopt;
  return start;
}

Code Emitter::load(const Code& address, DType dtype, bool is_weight, const Size& position, const Guard& guard) {
  const Code wanted = condition(guard);
  const std::optional<Size> start = packet_start(position, wanted);
  const int lanes = start ? writer_.lanes() : 1;
  Code access =
      code("load<{}, {}>({} + {}, {})", lanes, is_weight, address, writer_.print(start.value_or(position)), wanted);
  if (!is_weight) access.stage = std::max(access.stage, Stage::Loading);
  const Code packet = writer_.let(format("Packet<{}, {}>", storage_name(dtype), lanes), access);
  // One element for all lanes is mostly a row's, and so shared with the thread's other packets.
  const int64_t words = ceil_divide(lanes * byte_size(dtype), 4) * (packet.varies ? writer_.lanes() : 1);
  if (lanes == writer_.lanes() || packet.varies) loads_[packet.text] = {packet.stage, words};
  return code("{}[{}]", packet, writer_.print(lanes > 1 ? writer_.lane() : 0));
}

int64_t Emitter::loaded_registers(Stage stage) const {
  int64_t total = 0;
  for (const auto& [name, load] : loads_) total += load.first == stage ? load.second : 0;
  return total;
}

Code Emitter::table(const Node& node, const Index& index) {
  const Value x = node.output();
  const auto element = [&](int64_t place) {
    if (node.op() == Op::Constant) return literal(node.attributes().tensor(), place);
    return code("{}{}", storage_name(x.dtype()), code("({})", writer_.print(node.attributes().sizes("values")[place])));
  };
  const Size position = indexer_.flatten(index, x.shape());
  const int64_t last = x.count().constant() - 1;
  if (position.is_constant()) return element(std::clamp<int64_t>(position.constant(), 0, last));
  const Code place = writer_.print(position);
  Code chosen = element(last);
  for (int64_t other = last - 1; other >= 0; --other)
    chosen = code("{} == {} ? {} : {}", place, other, element(other), chosen);
  return writer_.let(register_name(x.dtype()), chosen);
}

Code Emitter::elementwise(const Node& node, const Index& index, const Guard& guard) {
  if (const Value x = approximates_ ? silu_argument(node) : Value(); x && x.dtype() == DType::F32) {
    return result(DType::F32, code("approximate::silu({})", value(x, index, guard)));
  }
  std::vector<Code> operands;
  for (const Value input : node.inputs()) {
    Index own(input.rank());
    for (int axis = 0; axis < input.rank(); ++axis) own[axis] = input.size(axis) == 1 ? 0 : index[axis];
    operands.push_back(value(input, own, guard));
  }
  return apply(node, operands);
}

Code Emitter::apply(const Node& node, const std::vector<Code>& operands) {
  const DType dtype = node.output().dtype();
  const bool approximate = approximates_ && dtype == DType::F32;
  std::string function = "scalar::" + to_string(node.op());
  if (approximate && node.op() == Op::Divide && is_one(node.input(0))) {
    return result(dtype, code("approximate::reciprocal({})", operands[1]));
  }
  if (node.op() == Op::Cast) {
    function += format("<{}>", storage_name(dtype));
  } else if (approximate &&
             (node.op() == Op::Exp || node.op() == Op::Divide || node.op() == Op::Sqrt || node.op() == Op::Tanh)) {
    function = "approximate::" + to_string(node.op());
  } else if (approximate && node.op() == Op::Gelu) {
    function = format("approximate::gelu<{}>", node.attributes().integer("tanh") != 0);
  } else if (node.body()) {
    std::unordered_map<Value, Code> results{{node.body()->inputs()[0], operands[0]}};
    for (const Node* inner : node.body()->nodes()) {
      std::vector<Code> inner_operands;
      for (const Value input : inner->inputs()) inner_operands.push_back(results.at(input));
      if (inner->op() == Op::Input) continue;
      results[inner->output()] =
          inner->op() == Op::Constant ? literal(inner->attributes().tensor(), 0) : apply(*inner, inner_operands);
    }
    return results.at(node.body()->outputs()[0].value);
  }
  Code list = operands[0];
  for (const Code& operand : std::span(operands).subspan(1)) list = code("{}, {}", list, operand);
  return result(dtype, code("{}({})", function, list));
}

Code Emitter::result(DType dtype, Code expression) {
  // Using a load early would stall on it. Only integers, which may be indices of further loads, are worth that.
  if (is_float(dtype)) expression.stage = Stage::Late;
  return writer_.let(register_name(dtype), expression);
}

Code Emitter::pad(const Node& node, const Index& index, const Guard& guard) {
  const Value x = node.input(0);
  Index source = index;
  Guard inside;
  Guard both = guard;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (node.attributes().sizes("before")[axis] == 0 && node.attributes().sizes("after")[axis] == 0) continue;
    source[axis] = index[axis] - node.attributes().sizes("before")[axis];
    inside = within(inside, source[axis], x.size(axis));
    both = within(both, source[axis], x.size(axis));
  }
  const Code element = value(x, source, both);
  const Code fill = value(node.input(1), {});
  return code("({} ? {} : {})", condition(inside), element, fill);
}

Code Emitter::concat(const Node& node, const Index& index, const Guard& guard) {
  const int64_t axis = node.attributes().integer("axis");
  Index source = index;
  std::optional<Code> chosen;
  for (const Value part : node.inputs()) {
    const Code element = value(part, source, within(guard, source[axis], part.size(axis)));
    chosen = chosen ? result(part.dtype(), code("{} ? {} : {}", condition({source[axis]}), element, *chosen)) : element;
    source[axis] = source[axis] - part.size(axis);
  }
  return *chosen;
}

Code Emitter::gather(const Node& node, const Index& index, const Guard& guard) {
  const int64_t axis = node.attributes().integer("axis");
  const Size& size = node.input(0).size(axis);
  const auto first = index.begin() + axis;
  const auto last = first + node.input(1).rank();
  const Code raw = value(node.input(1), Index(first, last), guard);
  const Code bound = writer_.print(size);
  const Code wanted = condition(guard);
  const Code checked =
      writer_.let("Index", code("checked_index<Index>({}, {}, {}, {})", raw, bound, wanted, writer_.status()));
  Index source(index.begin(), first);
  source.push_back(writer_.variable(checked, size));
  source.insert(source.end(), last, index.end());
  return value(node.input(0), source, within(guard, 0, size));
}

Code Emitter::sum_lanes(Value x, const Index& index, const Shape& shape) {
  const Code term = value(x, indexer_.reshape(index, shape, x.shape()));
  Code total{writer_.declare("float", 1, code("0.0f")) + "[0]", Stage::Late};
  writer_.write({format("{} += {}", total, term), Stage::Late, true});
  return total;
}

void Emitter::compute_output(int output, const Index& index, const Shape& shape, const Guard& guard) {
  const Value x = region().body().outputs()[output].value;
  if (region().has_run_sums() && x.op() == Op::Reduce) {
    // Whoever has fewer lanes than a run stores its sums itself.
    if (writer_.lanes() != kSummedRun) return;
    const Size run = floor_divide(indexer_.flatten(index, shape), kSummedRun);
    return stores_.push_back({output, run, sum_lanes(x.producer().input(0), index, shape), guard});
  }
  if (region().has_row_totals() && is_statistic(region(), x) && shape.back() != 1) {
    // A value for each row is stored along with the row's first elements.
    Index row = index;
    row.back() = 0;
    return compute_output(output, row, region().reductions().front()->output().shape(),
                          within(guard, floor_divide(index.back(), writer_.lanes()), 1));
  }
  const Value given = before_store(x);
  const Code element = value(given, indexer_.reshape(index, shape, given.shape()), guard);
  stores_.push_back({output, indexer_.flatten(index, shape), element, guard});
}

void Emitter::store_outputs(const Guard& only, bool has_watch) {
  for (auto& [output, position, element, guard] : std::exchange(stores_, {})) {
    guard.append_range(only);
    const std::string type = register_name(before_store(region().body().outputs()[output].value).dtype());
    const Code wanted = condition(guard);
    const Code address = writer_.output(output);
    const std::string alarm = !may_overflow(region(), output) ? ""
                              : has_watch                     ? ", watch"
                                                              : format(", Alarm{{{}}}", writer_.status());
    if (const std::optional<Size> start = packet_start(position, wanted)) {
      const std::string lanes = writer_.declare(type, writer_.lanes(), code("{{}}"));
      writer_.write(code("{}[{}] = {}", lanes, writer_.print(writer_.lane()), element));
      writer_.write(code("if ({}) kiln::store({} + {}, {}{})", wanted, address, writer_.print(*start), lanes, alarm));
    } else {
      writer_.write(code("if ({}) kiln::store({} + {}, {{{}({})}}{})", wanted, address, writer_.print(position), type,
                         element, alarm));
    }
  }
}

}  // namespace kiln::cuda
