#include "import/onnx/call.h"

#include "eval/interpreter.h"

namespace kiln::onnx {
namespace {

bool is_absent(const Binding& binding) { return std::holds_alternative<Value>(binding) && !std::get<Value>(binding); }

}  // namespace

bool Call::has_input(size_t index) {
  inputs_read_ = std::max(inputs_read_, index + 1);
  return index < parts_.inputs.size() && !is_absent(parts_.inputs[index]);
}

const Binding& Call::binding(size_t index) {
  if (!has_input(index)) fail("input {} is missing", index);
  return parts_.inputs[index];
}

Value Call::input(size_t index) {
  if (const Value* tensor = std::get_if<Value>(&binding(index))) return *tensor;
  fail("input {} must be a tensor, not a sequence or an optional", index);
}

Values Call::inputs() {
  Values values{input(0)};
  while (values.size() < parts_.inputs.size()) values.push_back(input(values.size()));
  return values;
}

Value Call::scalar_input(size_t index) { return reshape(input(index), {}); }

Bound Call::bindings_from(size_t first) {
  Bound bindings;
  for (size_t index = first; index < parts_.inputs.size(); ++index) bindings.push_back(binding(index));
  return bindings;
}

const Sequence& Call::sequence(size_t index) {
  if (const Sequence* list = std::get_if<Sequence>(&binding(index))) return *list;
  fail("input {} must be a sequence", index);
}

void Call::rebind(const Values& inputs) {
  check_inputs_read();
  parts_.inputs.assign(inputs.begin(), inputs.end());
  inputs_read_ = 0;
}

Shape Call::moved_list(std::string_view name, int64_t moved, size_t index) {
  if (opset() < moved) return to_shape(integers(name, Integers()));
  return has_input(index) ? sizes_input(index, name) : Shape();
}

const AttributeProto* Call::find(std::string_view name) {
  for (const AttributeProto& attribute : parts_.attributes) {
    if (attribute.name != name) continue;
    attributes_read_.insert(attribute.name);
    return &attribute;
  }
  return nullptr;
}

template <typename T>
T Call::attribute(std::string_view name, std::string_view kind, std::optional<T> fallback) {
  const AttributeProto* found = find(name);
  if (found == nullptr && !fallback) fail("the attribute \"{}\" is missing", name);
  if (found == nullptr) return *std::move(fallback);
  if (!std::holds_alternative<T>(found->contents)) fail("the attribute \"{}\" must be {}", name, kind);
  return std::get<T>(found->contents);
}

bool Call::has(std::string_view name) { return find(name) != nullptr; }

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) {
  return attribute(name, "an integer", fallback);
}

double Call::real(std::string_view name, std::optional<double> fallback) {
  return attribute(name, "a float", fallback);
}

std::string_view Call::text(std::string_view name, std::optional<std::string_view> fallback) {
  return attribute(name, "a string", fallback);
}

Integers Call::integers(std::string_view name, std::optional<Integers> fallback) {
  return attribute(name, "a list of integers", std::move(fallback));
}

std::vector<double> Call::reals(std::string_view name) {
  return attribute<std::vector<double>>(name, "a list of floats", {});
}

Tensor Call::tensor(std::string_view name) {
  return tensors_.read(*attribute<std::shared_ptr<const TensorProto>>(name, "a tensor", {}));
}

Names Call::texts(std::string_view name) { return attribute<Names>(name, "a list of strings", {}); }

int Call::declared_rank(std::string_view name, size_t input) {
  const auto& inputs = attribute<std::shared_ptr<const GraphProto>>(name, "a graph", {})->inputs;
  return input < inputs.size() && inputs[input].shape ? static_cast<int>(inputs[input].shape->size()) : 0;
}

Bound Call::import_subgraph(std::string_view name, Graph& graph, const Bound& inputs) {
  const Origin origin = graph.origin();
  Bound results =
      parts_.nesting.import(*attribute<std::shared_ptr<const GraphProto>>(name, "a graph", {}), graph, inputs);
  graph.set_origin(origin);
  return results;
}

Attributes Call::all_attributes() {
  Attributes all;
  for (const AttributeProto& proto : parts_.attributes) {
    const auto convert = [&]<typename T>(const T& held) -> Attribute {
      if constexpr (std::is_same_v<T, int64_t>) return Tensor::from_integers(DType::I64, {}, {&held, 1});
      if constexpr (std::is_same_v<T, double>) return Tensor::from_reals(DType::F64, {}, {&held, 1});
      if constexpr (std::is_same_v<T, Integers>) return Tensor::from_integers(DType::I64, {std::ssize(held)}, held);
      if constexpr (std::is_same_v<T, std::vector<double>>)
        return Tensor::from_reals(DType::F64, {std::ssize(held)}, held);
      if constexpr (std::is_same_v<T, std::string_view>) return std::string(held);
      if constexpr (std::is_same_v<T, Names>) return join(held, std::string(1, '\0'));
      if constexpr (std::is_same_v<T, std::shared_ptr<const TensorProto>>) {
        const Tensor elements = tensors_.read(*held);
        return is_narrow_float(elements.dtype()) ? converted(elements, DType::F32) : elements;
      }
      fail("the attribute \"{}\" is not a number, a string, a list of them or a tensor", proto.name);
    };
    all.set(proto.name, std::visit(convert, find(proto.name)->contents));
  }
  return all;
}

void Call::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) find(name);
}

void Call::check_all_read() const {
  for (const AttributeProto& attribute : parts_.attributes) {
    if (!attributes_read_.contains(attribute.name)) {
      fail("the attribute \"{}\" is unknown in opset {}", attribute.name, opset());
    }
  }
  check_inputs_read();
}

void Call::check_inputs_read() const {
  for (size_t index = inputs_read_; index < parts_.inputs.size(); ++index) {
    if (!is_absent(parts_.inputs[index])) fail("it has {} inputs, which is too many", parts_.inputs.size());
  }
}

}  // namespace kiln::onnx
