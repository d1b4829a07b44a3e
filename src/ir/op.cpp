#include "ir/op.h"

#include <algorithm>
#include <array>

namespace kiln {
namespace {

struct Row {
  std::string_view name;
  OpClass op_class;
  int arity;
};

#define X(enumerator, name, op_class, arity) Row{name, OpClass::op_class, arity},
constexpr std::array kTable{KILN_OPS(X)};
#undef X

const Row& row(Op op) { return kTable.at(static_cast<size_t>(op)); }

}  // namespace

std::string to_string(Op op) { return std::string(row(op).name); }

std::optional<Op> parse_op(std::string_view name) {
  const auto* found = std::find_if(kTable.begin(), kTable.end(), [&](const Row& row) { return row.name == name; });
  if (found == kTable.end()) return std::nullopt;
  return static_cast<Op>(found - kTable.begin());
}

OpClass class_of(Op op) { return row(op).op_class; }

int arity_of(Op op) { return row(op).arity; }

}  // namespace kiln
