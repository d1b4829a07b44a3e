// A Paddle program, in the one form that both of its file formats are read into.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/tensor.h"

namespace kiln::paddle {

/// Of variables. An operation may assign to one again.
using Names = std::vector<std::string>;
using Reals = std::vector<double>;

/// An attribute's value. Flags are integers, and it is empty for the kinds that no supported operator takes.
using Setting = std::variant<std::monostate, int64_t, double, std::string, Integers, Reals>;

/// An operand, which is a list of variables: empty if it was left out. PIR has positions in place of names.
struct Slot {
  std::string name;
  Names variables;
};

struct Operation;
/// It has no arguments or results: it reads and assigns the variables around it.
using Block = std::vector<Operation>;

struct Operation {
  std::string type;
  std::string name;  ///< For messages.
  std::vector<Slot> operands;
  Names results;  ///< The main ones first, then by-products such as a dropout's mask.
  std::map<std::string, Setting, std::less<>> attributes;
  /// An "if" has its two branches. A "while" has what runs once before it, then its body, which assigns the condition
  /// again. For both, the condition is the first operand.
  std::vector<Block> blocks;
  /// The positions, in its block of the file, of the operations that it stands for.
  std::vector<size_t> sources;
};

struct Declaration {
  std::optional<DType> dtype;  ///< Nothing unless it is a dense tensor of a type that we have.
  Integers shape;              ///< Negative where it is dynamic.
  bool has_lod = false;        ///< Whether it holds sequences of different lengths.
};

/// A variable, and what the outside calls it.
struct Port {
  std::string name;
  std::string variable;
};

struct Program {
  bool is_legacy = false;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::map<std::string, std::string> parameters;  ///< Variables by name, which is their order in the weights' file.
  std::map<std::string, Declaration> declarations;
  Block operations;
  std::map<int64_t, Names> values;  ///< The variables of each of PIR's values.
};

inline constexpr int kDeepestNesting = 16;

inline constexpr std::string_view kDamaged =
    "it is not a Paddle inference model, or is truncated or damaged. Export or copy it again";

/// Integers if all the items are, else Reals. Empty unless they are numbers.
Setting list_of(const std::vector<Setting>& items);
Operation assignment(const std::string& target, const std::string& source);
/// Visits an operation and all that its blocks hold.
void for_each_within(const Operation& operation, const std::function<void(const Operation&)>& visit);
Declaration declaration_of(const Program& program, const std::string& variable);
/// Turns the operations that feed and fetch into the program's inputs and outputs.
void extract_ports(Program& program);

/// A `.pdmodel`, and Paddle 3's `.json`. Both fail unless the bytes are a whole program.
Program parse_legacy(std::string_view bytes);
Program parse_pir(std::string_view bytes);

}  // namespace kiln::paddle
