// Reads a ProgramDesc. The numbers are the field numbers of Paddle's framework.proto.
#include <algorithm>

#include "base/error.h"
#include "import/paddle/tensors.h"
#include "import/protobuf.h"

namespace kiln::paddle {
namespace {

using namespace protobuf;

std::string name_in(std::string_view message, uint32_t field) {
  return std::string(find_field(message, field).value_or(""));
}

/// Every number of a repeated float or double field, packed or not.
template <typename T>
Reals find_reals(std::string_view bytes, uint32_t field) {
  constexpr bool kIsDouble = std::is_same_v<T, double>;
  Reals found;
  for (pbf_reader message(bytes.data(), bytes.size()); message.next(field);) {
    if (message.tag_and_type() == (kIsDouble ? fixed64(field) : fixed32(field))) {
      found.push_back(kIsDouble ? message.get_double() : message.get_float());
    } else if (message.tag_and_type() != sized(field)) {
      fail("{}", kDamaged);
    } else if (kIsDouble) {
      for (const double number : message.get_packed_double()) found.push_back(number);
    } else {
      for (const float number : message.get_packed_float()) found.push_back(number);
    }
  }
  return found;
}

template <typename T>
T only(const std::vector<T>& list) {
  if (list.size() != 1) fail("{}", kDamaged);
  return list.front();
}

Setting parse_scalar(std::string_view scalar) {
  enum Kind { Bool = 1, Long = 2, Double = 3 };
  switch (find_integer(scalar, 1).value_or(0)) {
    case Bool: return only(find_integers(scalar, 2));
    case Long: return only(find_integers(scalar, 3));
    case Double: return only(find_reals<double>(scalar, 4));
    default: return {};
  }
}

Setting parse_setting(std::string_view attribute) {
  enum Kind {
    Int,
    Float,
    String,
    Ints,
    Floats,
    Bool = 6,
    Bools,
    Long = 9,
    Longs = 11,
    Doubles,
    Double = 15,
    Scalar,
    Scalars
  };
  switch (find_integer(attribute, 2).value_or(-1)) {
    case Int: return only(find_integers(attribute, 3));
    case Float: return only(find_reals<float>(attribute, 4));
    case String: return name_in(attribute, 5);
    case Ints: return find_integers(attribute, 6);
    case Floats: return find_reals<float>(attribute, 7);
    case Bool: return only(find_integers(attribute, 10));
    case Bools: return find_integers(attribute, 11);
    case Long: return only(find_integers(attribute, 13));
    case Longs: return find_integers(attribute, 15);
    case Doubles: return find_reals<double>(attribute, 16);
    case Double: return only(find_reals<double>(attribute, 19));
    case Scalar: return parse_scalar(only(find_fields(attribute, 20)));
    case Scalars: {
      std::vector<Setting> items;
      for (const std::string_view scalar : find_fields(attribute, 21)) items.push_back(parse_scalar(scalar));
      return list_of(items);
    }
    default: return {};
  }
}

Slot parse_slot(std::string_view bytes) {
  const std::vector<std::string_view> variables = find_fields(bytes, 2);
  return {name_in(bytes, 1), {variables.begin(), variables.end()}};
}

Operation parse_operation(std::string_view bytes) {
  Operation operation{name_in(bytes, 3)};
  for (const std::string_view slot : find_fields(bytes, 1)) operation.operands.push_back(parse_slot(slot));
  Names& results = operation.results;
  for (const std::string_view slot : find_fields(bytes, 2)) {
    const auto [name, variables] = parse_slot(slot);
    // In inference, a batch norm writes its statistics back unchanged.
    if (name == "MeanOut" || name == "VarianceOut") continue;
    const bool is_main = name == "Out" || name == "out" || name == "Output" || name == "Y" || name == "Result";
    results.insert(is_main ? results.begin() : results.end(), variables.begin(), variables.end());
  }
  if (!results.empty()) operation.name = results.front();
  for (const std::string_view attribute : find_fields(bytes, 4)) {
    // An attribute that names variables is an operand.
    Slot slot{name_in(attribute, 1)};
    for (const uint32_t field : {17, 18}) {
      for (const std::string_view variable : find_fields(attribute, field)) slot.variables.emplace_back(variable);
    }
    if (!slot.variables.empty()) {
      operation.operands.push_back(std::move(slot));
    } else if (slot.name != "op_callstack") {
      operation.attributes[slot.name] = parse_setting(attribute);
    }
  }
  return operation;
}

void declare(std::string_view variable, Program& program) {
  constexpr int64_t kDenseTensor = 7;
  const std::string name = name_in(variable, 1);
  const std::string_view type = find_field(variable, 2).value_or("");
  if (find_integer(type, 1) != kDenseTensor) return;
  const std::string_view dense = find_field(type, 3).value_or("");
  Declaration& declared = program.declarations[name] = parse_tensor_description(find_field(dense, 1).value_or(""));
  declared.has_lod = find_integer(dense, 2).value_or(0) != 0;
  if (find_integer(variable, 3).value_or(0) != 0) program.parameters[name] = name;
}

}  // namespace

Program parse_legacy(std::string_view bytes) try {
  const std::vector<std::string_view> blocks = find_fields(bytes, 1);
  if (blocks.empty()) fail("{}", kDamaged);
  Program program{.is_legacy = true};
  std::vector<Operation> nested;
  for (size_t index = blocks.size(); index-- > 0;) {
    for (const std::string_view variable : find_fields(blocks[index], 3)) declare(variable, program);
    for (const std::string_view operation : find_fields(blocks[index], 4)) {
      (index == 0 ? program.operations : nested).push_back(parse_operation(operation));
    }
  }
  // Control flow is refused, so it is enough that the first operation with a block stands for all.
  const auto has_block = [](const Operation& operation) { return operation.attributes.contains("sub_block"); };
  if (const auto first = std::ranges::find_if(program.operations, has_block); first != program.operations.end()) {
    first->nested = std::move(nested);
  }
  extract_ports(program);
  return program;
} catch (const protozero::exception&) {
  fail("{}", kDamaged);
}

}  // namespace kiln::paddle
