#pragma once

#include <initializer_list>

#include "base/error.h"
#include "import/known.h"
#include "import/paddle/program.h"
#include "import/weights.h"
#include "ops/builder.h"

namespace kiln::paddle {

/// The pieces of `text` between separators.
std::vector<std::string_view> words_of(std::string_view text, char separator = ' ');

/// One operation, as its converter sees it: a set of named arguments. What is an attribute in one file is an operand in
/// another, under another name, so an operator's signature lists the spellings, and every getter takes either kind.
///
/// The signature "X shape=ShapeTensor=Shape; keepdim=keep_dim" has PIR's operands in order, and after the semicolon
/// any other arguments with several spellings. Operands come before attributes, and earlier spellings before later.
class Call {
 public:
  /// `operands` holds the values of the operation's slots.
  Call(Graph& graph, Weights& weights, const Operation& operation, std::string_view signature,
       std::vector<Values> operands, bool is_legacy);

  Graph& graph() const { return graph_; }
  const std::string& type() const { return operation_.type; }
  bool is_legacy() const { return is_legacy_; }
  int64_t result_count() const { return std::ssize(operation_.results); }

  bool has_operand(std::string_view name) { return find_operand(name) != nullptr; }
  /// An empty list or text counts as absent.
  bool has(std::string_view name);
  Value operand(std::string_view name = "X");
  Values operands(std::string_view name = "X");
  /// All the numbers of an argument, as a vector.
  Value numbers(std::string_view name, DType dtype);
  /// Each integer of an argument, as a vector of one.
  Values entries(std::string_view name);
  /// One number, with rank 0.
  Value number(std::string_view name, DType dtype, std::optional<double> fallback = {});

  // Arguments that must be known when the engine is built. A list that is absent is empty.
  Shape sizes(std::string_view name);
  Size size(std::string_view name);
  Integers integers(std::string_view name);
  Reals reals(std::string_view name);
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback) != 0; }
  double real(std::string_view name, std::optional<double> fallback = {});
  std::string_view text(std::string_view name, std::string_view fallback);
  /// The argument "dtype". The fallback also stands in where it is undefined.
  DType dtype(std::optional<DType> fallback = {});

  /// The meaning of a text attribute. The first choice is the default.
  template <typename T>
  T choice(std::string_view name, std::initializer_list<std::pair<std::string_view, T>> choices) {
    return choose(name, text(name, choices.begin()->first), choices);
  }

  /// Accepts an operand that makes no difference to us.
  void ignore(std::string_view name) { find_operand(name); }
  /// Fails if there is an operand that the converter did not ask for, or a trace of Paddle's own fusion.
  void check_all_read() const;

 private:
  struct Argument {
    std::vector<std::string_view> spellings;
    std::optional<size_t> position;
  };

  Argument argument(std::string_view name) const;
  const Values* find_operand(std::string_view name);
  const Setting* find_attribute(std::string_view name) const;

  Graph& graph_;
  Weights& weights_;
  const Operation& operation_;
  std::vector<Argument> arguments_;
  std::vector<Values> operands_;
  std::vector<bool> read_;
  bool is_legacy_;
};

}  // namespace kiln::paddle
