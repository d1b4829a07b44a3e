#include "ops/bounds.h"

#include <algorithm>

namespace kiln {
namespace {

/// How many atoms one proof may open. Each can double the work.
constexpr int kMostAtomsOpened = 4;
/// Beyond this, opening an atom could overflow.
constexpr int64_t kLargestFactor = int64_t{1} << 24;

bool is_modest(int64_t number) { return -kLargestFactor < number && number < kLargestFactor; }

bool follows_from_requirement(const Graph& graph, const Size& size) {
  return std::ranges::any_of(graph.requirements(), [&](const Requirement& known) {
    return known.relation == Requirement::Relation::AtMost && known.left.is_constant() &&
           is_modest(known.left.constant()) && (size - known.right + known.left).range().low >= 0;
  });
}

/// The term with the outermost atom that has linear bounds.
const Term* term_to_open(const Size& size) {
  const Term* chosen = nullptr;
  for (const Term& term : size.terms()) {
    const Atom& atom = *term.factors.front();
    if (!is_modest(term.coefficient)) return nullptr;
    const bool is_division =
        atom.kind == Atom::Kind::FloorDivide && atom.right.is_constant() && is_modest(atom.right.constant());
    if (term.factors.size() > 1 || !(is_division || atom.kind == Atom::Kind::Min || atom.kind == Atom::Kind::Max))
      continue;
    if (!is_modest(atom.left.constant_term()) || !is_modest(atom.right.constant_term())) continue;
    if (chosen == nullptr || atom.text.size() > chosen->factors.front()->text.size()) chosen = &term;
  }
  return chosen;
}

bool is_natural(const Graph& graph, Size size, int budget) {
  if (size.range().low >= 0) return true;
  if (size.range().high < 0 || !is_modest(size.constant_term())) return false;
  // g*x + c >= 0 exactly where x + floor(c / g) >= 0
  size = floor_divide(size, (size - size.constant_term()).known_factor());
  if (follows_from_requirement(graph, size)) return true;
  const Term* term = budget > 0 ? term_to_open(size) : nullptr;
  if (term == nullptr) return false;
  const Atom& atom = *term->factors.front();
  const int64_t factor = term->coefficient;
  const Size rest = size - Size::from_terms({*term});
  if (atom.kind == Atom::Kind::FloorDivide) {
    // a - (d - 1) <= d * floor(a / d) <= a, and a multiple of d that is above -d is natural.
    const Size slack = atom.right - 1;
    return is_natural(graph, rest * atom.right + (atom.left - (factor > 0 ? slack : 0)) * factor + slack, budget - 1);
  }
  const auto holds_for = [&](const Size& side) { return is_natural(graph, rest + side * factor, budget - 1); };
  const bool takes_the_worse = (atom.kind == Atom::Kind::Min) == (factor > 0);
  return takes_the_worse ? holds_for(atom.left) && holds_for(atom.right)
                         : holds_for(atom.left) || holds_for(atom.right);
}

}  // namespace

bool never_above(const Graph& graph, const Size& a, const Size& b) {
  if (a.range().high <= b.range().low) return true;
  return a.range().low <= b.range().high && is_natural(graph, b - a, kMostAtomsOpened);
}

Size smaller(const Graph& graph, const Size& a, const Size& b) {
  return never_above(graph, a, b) ? a : never_above(graph, b, a) ? b : min(a, b);
}

Size larger(const Graph& graph, const Size& a, const Size& b) {
  return never_above(graph, a, b) ? b : never_above(graph, b, a) ? a : max(a, b);
}

}  // namespace kiln
