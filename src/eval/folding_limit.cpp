#include "eval/folding_limit.h"

#include <algorithm>

#include "base/error.h"
#include "ir/operations.h"

namespace kiln {
namespace {

constexpr double kFreeElements = 0x1p30;
constexpr double kElementsPerStored = 16;
constexpr double kFreeOperations = 0x1p36;
constexpr double kOperationsPerStored = 1024;

double number(const Size& size) { return static_cast<double>(size.range().high); }

struct Cost {
  double stored = 0;
  double kept = 0;  ///< The elements that the rest of the graph reads.
  double largest = 0;
  double operations = 0;
  double greatest = -1;
  const Node* costliest = nullptr;

  void add(const Node& node) {
    const double written = number(node.output().count());
    if (node.op() == Op::Weight || node.op() == Op::Constant) stored += written;
    if (node.op() == Op::Weight || node.op() == Op::Constant || node.op() == Op::Input) return;
    if (node.body() != nullptr) {
      for (const Node* inner : node.body()->nodes()) add(*inner);
      return;
    }
    const double work = written * repeats_of(node) + number(operations_of(node));
    largest = std::max(largest, written);
    operations += work;
    if (work > greatest) std::tie(greatest, costliest) = std::pair(work, &node);
  }

  /// How many values each element of the result is compared with or summed from, where that is not a product.
  static double repeats_of(const Node& node) {
    switch (node.op()) {
      case Op::Pool: return number(product(to_shape(node.attributes().integers("extent"))));
      case Op::Suppress: return number(node.output().size(1));
      case Op::RoiPool: return number(node.input(0).size(1) * node.input(0).size(2));
      default: return 1;
    }
  }
};

}  // namespace

void check_folding(std::span<Node* const> nodes) {
  Cost cost;
  for (const Node* node : nodes) {
    const Value value = node->output();
    if (!value.is_constant()) continue;
    cost.add(*node);
    const auto is_run = [](const Node* user) { return !user->output().is_constant(); };
    if (std::ranges::any_of(value.users(), is_run)) cost.kept += number(value.count());
  }
  const auto check = [&](double needed, double most, std::string_view unit) {
    if (needed <= most) return;
    fail(
        "{}: the constants that the model computes take {:.0f} {}, and the limit is {:.0f}. Store them as weights, or "
        "compute them from an input",
        cost.costliest->origin(), needed, unit, most);
  };
  check(std::max(cost.kept, cost.largest), kFreeElements + kElementsPerStored * cost.stored, "elements");
  check(cost.operations, kFreeOperations + kOperationsPerStored * cost.stored, "operations");
}

}  // namespace kiln
