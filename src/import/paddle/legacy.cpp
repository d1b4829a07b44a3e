// Reads a ProgramDesc. The numbers are the field numbers of Paddle's framework.proto.
#include <algorithm>

#include "base/error.h"
#include "base/limits.h"
#include "import/paddle/liveness.h"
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
    BlockNumber,
    Long,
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
    case BlockNumber: return only(find_integers(attribute, 12));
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

constexpr std::string_view kTrainingResults[] = {"MeanOut",  "VarianceOut", "OutScale", "OutState",
                                                 "OutAccum", "Reserve",     "Scope",    "StepScopes"};

Operation parse_operation(std::string_view bytes) {
  Allowance::count_node();
  Operation operation{name_in(bytes, 3)};
  for (const std::string_view slot : find_fields(bytes, 1)) operation.operands.push_back(parse_slot(slot));
  Names& results = operation.results;
  for (const std::string_view slot : find_fields(bytes, 2)) {
    const auto [name, variables] = parse_slot(slot);
    // These serve training. In inference they are statistics written back unchanged, or scratch space.
    if (std::ranges::contains(kTrainingResults, name)) continue;
    const bool is_main = name == "Out" || name == "out" || name == "Output" || name == "Y" || name == "Result";
    results.insert(is_main ? results.begin() : results.end(), variables.begin(), variables.end());
  }
  if (!results.empty()) operation.name = results.front();
  if (operation.type == "write_to_array") operation.operands.push_back({"Array", results});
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

Variables arrays_in(std::string_view block) {
  constexpr int64_t kTensorArray = 13;
  Variables arrays;
  for (const std::string_view variable : find_fields(block, 3)) {
    if (find_integer(find_field(variable, 2).value_or(""), 1) == kTensorArray) arrays.insert(name_in(variable, 1));
  }
  return arrays;
}

Names operand_of(const Operation& operation, std::string_view slot) {
  const auto found = std::ranges::find(operation.operands, slot, &Slot::name);
  return found == operation.operands.end() ? Names() : found->variables;
}

/// Paddle writes an if as two conditional blocks, on a condition and on its negation. Then it casts the condition to a
/// mask, by which it selects each result. Joins all of that from `first` on, and gives the position after it.
size_t join_branches(Block& block, size_t first) {
  Operation& joined = block[first];
  const Names condition = joined.operands.front().variables;
  const auto is = [&](size_t index, std::string_view type, std::string_view slot, const Names& operand) {
    return index < block.size() && block[index].type == type && operand_of(block[index], slot) == operand;
  };
  if (!is(first + 1, "logical_not", "X", condition) || !is(first + 2, "if", "Cond", block[first + 1].results) ||
      !is_branch(block[first + 2])) {
    return first + 1;
  }
  joined.blocks[1] = std::move(block[first + 2].blocks[0]);
  joined.operands.push_back({"Input", operand_of(block[first + 2], "Input")});
  for (Block& branch : joined.blocks) branch.push_back(block[first + 1]);
  size_t end = first + 3;
  if (is(end, "cast", "X", condition)) {
    for (Block& branch : joined.blocks) branch.push_back(block[end]);
    for (++end; is(end, "select_input", "Mask", block[first + 3].results); ++end) {
      const Names choices = operand_of(block[end], "X");
      if (choices.size() != 2) break;
      for (const int side : {0, 1}) joined.blocks[side].push_back(assignment(block[end].name, choices[1 - side]));
    }
  }
  for (size_t index = first + 1; index < end; ++index) joined.sources.push_back(index);
  return end;
}

class LegacyReader {
 public:
  explicit LegacyReader(std::string_view bytes) : blocks_(find_fields(bytes, 1)), is_read_(blocks_.size()) {}

  Program read() {
    for (const std::string_view block : blocks_) {
      for (const std::string_view variable : find_fields(block, 3)) declare(variable, program_);
    }
    program_.operations = read_block(0, 0);
    return std::move(program_);
  }

 private:
  Block read_block(size_t number, int depth) {
    if (number >= blocks_.size() || is_read_[number]) fail("{}", kDamaged);
    if (depth > kDeepestNesting) fail("its blocks nest more than {} deep", kDeepestNesting);
    is_read_[number] = true;
    Block all, joined;
    for (const std::string_view bytes : find_fields(blocks_[number], 4)) {
      Operation& operation = all.emplace_back(parse_operation(bytes));
      operation.sources = {all.size() - 1};
      if (const auto inner = operation.attributes.find("sub_block"); inner != operation.attributes.end()) {
        if (!std::holds_alternative<int64_t>(inner->second)) fail("{}", kDamaged);
        attach(operation, read_block(std::get<int64_t>(inner->second), depth + 1));
      }
    }
    // No operation creates an array. It is empty from the start of the block that declares it.
    Variables arrays = arrays_in(blocks_[number]);
    for (size_t index = 0, next = 0; index < all.size(); index = next) {
      next = is_branch(all[index]) ? join_branches(all, index) : index + 1;
      for (const std::string& variable : read_by(all[index])) {
        if (arrays.erase(variable) > 0)
          joined.push_back({.type = "create_array", .name = variable, .results = {variable}});
      }
      joined.push_back(std::move(all[index]));
    }
    return joined;
  }

  static void attach(Operation& operation, Block block) {
    operation.blocks.push_back(std::move(block));
    const bool is_loop = operation.type == "while";
    const bool is_branch = operation.type.starts_with("conditional_block") &&
                           operation.attributes["is_scalar_condition"] == Setting(int64_t{1});
    if (!is_loop && !is_branch) return;
    const auto condition = std::ranges::find(operation.operands, is_loop ? "Condition" : "Cond", &Slot::name);
    if (condition == operation.operands.end()) fail("{}", kDamaged);
    std::iter_swap(operation.operands.begin(), condition);
    operation.blocks.emplace(is_loop ? operation.blocks.begin() : operation.blocks.end());
    operation.results.clear();
    if (is_branch) operation.type = "if";
  }

  std::vector<std::string_view> blocks_;
  std::vector<bool> is_read_;
  Program program_{.is_legacy = true};
};

}  // namespace

Program parse_legacy(std::string_view bytes) try {
  Program program = LegacyReader(bytes).read();
  extract_ports(program);
  return program;
} catch (const protozero::exception&) {
  fail("{}", kDamaged);
}

}  // namespace kiln::paddle
