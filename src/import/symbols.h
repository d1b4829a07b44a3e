#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "ir/size.h"

namespace kiln {

/// `wanted`, with a number after it if it is taken. Takes the result.
std::string take_name(const std::string& wanted, std::set<std::string>& taken);

/// Gives the dynamic dimensions of a model's inputs their symbols.
class Symbols {
 public:
  /// One axis of an input, which is dynamic if `declared` is negative. Dimensions of one name share a symbol.
  Size size_of(std::string_view input, size_t axis, int64_t declared, std::string_view name = {});
  /// For formats that do not name dimensions.
  Shape shape_of(std::string_view input, const Integers& declared);

 private:
  Size fresh(std::string_view hint);

  std::map<std::string, Size, std::less<>> by_name_;
  std::set<std::string> taken_{"floor", "min", "max", "broadcast"};  ///< These are words of the text form.
};

}  // namespace kiln
