#include "import/paddle/call.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "eval/interpreter.h"
#include "import/paddle/tensors.h"
#include "ops/arithmetic.h"
#include "ops/control.h"

namespace kiln::paddle {
namespace {

/// Integers are often stored as doubles, where the greatest rounds up and out of range.
int64_t saturated(double number) {
  if (std::isnan(number)) fail("NaN is not an integer");
  return number >= 0x1p63 ? std::numeric_limits<int64_t>::max() : static_cast<int64_t>(std::max(number, -0x1p63));
}

template <typename T>
bool parse_number(const std::string& text, T& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

Tensor tensor_of(const Setting& setting, DType dtype, std::string_view name) {
  if (const auto* one = std::get_if<int64_t>(&setting)) return tensor_of(Integers{*one}, dtype, name);
  if (const auto* one = std::get_if<double>(&setting)) return tensor_of(Reals{*one}, dtype, name);
  if (const auto* list = std::get_if<Integers>(&setting))
    return Tensor::from_integers(dtype, {std::ssize(*list)}, *list);
  if (const auto* list = std::get_if<Reals>(&setting)) {
    if (!is_integer(dtype)) return Tensor::from_reals(dtype, {std::ssize(*list)}, *list);
    Integers whole(list->size());
    std::ranges::transform(*list, whole.begin(), saturated);
    return tensor_of(whole, dtype, name);
  }
  if (const auto* text = std::get_if<std::string>(&setting)) {
    if (int64_t integer = 0; parse_number(*text, integer)) return tensor_of(integer, dtype, name);
    if (double real = 0; parse_number(*text, real)) return tensor_of(real, dtype, name);
  }
  fail("the attribute \"{}\" must hold numbers", name);
}

bool is_empty(const Setting& setting) {
  return setting == Setting(Integers()) || setting == Setting(Reals()) || setting == Setting(std::string());
}

}  // namespace

std::vector<std::string_view> words_of(std::string_view text, char separator) {
  std::vector<std::string_view> words;
  for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find(separator, start), text.size());
    if (end > start) words.push_back(text.substr(start, end - start));
  }
  return words;
}

Call::Call(Graph& graph, Weights& weights, const Operation& operation, std::string_view signature,
           std::vector<Values> operands, bool is_legacy)
    : graph_(graph),
      weights_(weights),
      operation_(operation),
      operands_(std::move(operands)),
      read_(operands_.size()),
      is_legacy_(is_legacy) {
  const size_t semicolon = std::min(signature.find(';'), signature.size());
  for (const std::string_view word : words_of(signature.substr(0, semicolon))) {
    arguments_.push_back({words_of(word, '='), arguments_.size()});
  }
  for (const std::string_view word : words_of(signature.substr(semicolon))) arguments_.push_back({words_of(word, '=')});
}

Call::Argument Call::argument(std::string_view name) const {
  for (const Argument& each : arguments_) {
    if (std::ranges::contains(each.spellings, name)) return each;
  }
  return {{name}};
}

const Values* Call::find_operand(std::string_view name) {
  const Argument wanted = argument(name);
  const Values* found = nullptr;
  for (const std::string_view spelling : wanted.spellings) {
    for (size_t index = 0; index < operands_.size(); ++index) {
      if (is_legacy_ ? operation_.operands[index].name != spelling : wanted.position != index) continue;
      read_[index] = true;
      if (found == nullptr && !operands_[index].empty()) found = &operands_[index];
    }
  }
  return found;
}

const Setting* Call::find_attribute(std::string_view name) const {
  for (const std::string_view spelling : argument(name).spellings) {
    const auto found = operation_.attributes.find(spelling);
    if (found != operation_.attributes.end() && !is_empty(found->second)) return &found->second;
  }
  return nullptr;
}

bool Call::has(std::string_view name) { return has_operand(name) || find_attribute(name) != nullptr; }

Values Call::operands(std::string_view name) {
  if (const Values* values = find_operand(name)) return *values;
  fail("the operand \"{}\" is missing", name);
}

Value Call::operand(std::string_view name) {
  const Values values = operands(name);
  if (values.size() != 1) fail("the operand \"{}\" must be one tensor, not {}", name, values.size());
  return values.front();
}

Value Call::numbers(std::string_view name, DType dtype) {
  if (has_operand(name)) {
    Values parts = operands(name);
    for (Value& part : parts) part = convert(reshape(part, {part.count()}), dtype);
    return concat(std::move(parts), 0);
  }
  const Setting* setting = find_attribute(name);
  if (setting == nullptr) fail("the attribute \"{}\" is missing", name);
  Graph* outermost = &graph_;
  while (outermost->outer() != nullptr) outermost = outermost->outer();
  return capture(graph_, weights_.add_literal(*outermost, operation_.name, tensor_of(*setting, dtype, name)));
}

Values Call::entries(std::string_view name) {
  if (!has(name)) return {};
  const Value list = numbers(name, DType::I64);
  Values entries;
  for (const Value part : list.op() == Op::Concat ? list.producer().inputs() : Values{list}) {
    for (int64_t index = 0; index < part.count().constant(); ++index) entries.push_back(slice_axis(part, 0, index, 1));
  }
  return entries;
}

Value Call::number(std::string_view name, DType dtype, std::optional<double> fallback) {
  return fallback && !has(name) ? scalar(graph_, *fallback, dtype) : reshape(numbers(name, dtype), {});
}

Shape Call::sizes(std::string_view name) { return has(name) ? sizes_in(numbers(name, DType::I64), name) : Shape(); }

Size Call::size(std::string_view name) {
  const Shape list = sizes(name);
  if (list.size() != 1) fail("the {} must be one number, not {}", name, bracketed(list));
  return list.front();
}

Integers Call::integers(std::string_view name) {
  return has(name) ? integers_in(numbers(name, DType::I64), name) : Integers();
}

Reals Call::reals(std::string_view name) {
  if (!has(name)) return {};
  const Value list = numbers(name, DType::F64);
  if (!list.is_constant()) fail("the {} must be constant", name);
  const Tensor elements = evaluate_constant(list);
  return {elements.data<double>(), elements.data<double>() + elements.count()};
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) {
  return fallback && !has(name) ? *fallback : integer_in(numbers(name, DType::I64), name);
}

double Call::real(std::string_view name, std::optional<double> fallback) {
  if (const std::optional<double> known = known_scalar(number(name, DType::F64, fallback))) return *known;
  fail("the {} must be constant", name);
}

std::string_view Call::text(std::string_view name, std::string_view fallback) {
  const Setting* setting = find_attribute(name);
  if (setting == nullptr) return fallback;
  if (const auto* text = std::get_if<std::string>(setting)) return *text;
  fail("the attribute \"{}\" must be a string", name);
}

DType Call::dtype(std::optional<DType> fallback) {
  const Setting* setting = find_attribute("dtype");
  const bool is_undefined =
      setting == nullptr || *setting == Setting(int64_t{-1}) || *setting == Setting("Undefined(ALL_DTYPE)");
  if (const std::optional<DType> found = is_undefined ? fallback : find_dtype(*setting)) return *found;
  fail("its element type is not supported");
}

void Call::check_all_read() const {
  for (size_t index = 0; index < operands_.size(); ++index) {
    if (read_[index] || operands_[index].empty()) continue;
    fail("the operand {} is not supported", is_legacy_ ? operation_.operands[index].name : std::to_string(index));
  }
  for (const auto& [name, setting] : operation_.attributes) {
    const bool is_off = is_empty(setting) || setting == Setting(int64_t{0}) || std::holds_alternative<double>(setting);
    if (name.starts_with("fuse") && !is_off) {
      fail("\"{}\" is not supported. Use the model as it was exported, before Paddle optimised it", name);
    }
  }
}

}  // namespace kiln::paddle
