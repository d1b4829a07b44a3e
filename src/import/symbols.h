#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "import/inputs.h"

namespace kiln {

/// `wanted`, with a number after it if it is taken. Takes the result.
std::string take_name(const std::string& wanted, std::set<std::string>& taken);

/// An axis that is dynamic, but best tuned for one size. Its name says which, as in "x_2_usually_32".
InputAxis usually(std::string_view input, size_t axis, int64_t size);
std::optional<int64_t> usual_size(std::string_view symbol);

/// Adds a model's inputs to its graph, and gives their dynamic axes symbols.
class Symbols {
 public:
  explicit Symbols(InputHints hints = {}) : hints_(std::move(hints)) {}

  /// What the model's nodes read: the input, widened, or a constant if its values are hinted. Throws an Unhinted if
  /// neither the model nor a hint gives the rank.
  Value add_input(Graph& graph, std::string_view name, DType dtype, const std::optional<InputShape>& declared);

 private:
  Size size_of(std::string_view input, size_t position, const InputAxis& axis);
  Size fresh(std::string_view hint);

  InputHints hints_;
  /// The size that each of the model's own names first stood for. A hint may have given it another.
  std::map<std::string, Size> declared_;

  std::map<std::string, Size, std::less<>> by_name_;
  std::set<std::string> taken_{"floor", "min", "max", "broadcast"};  ///< These are words of the text form.
};

}  // namespace kiln
