// The constructors of atoms, which simplify as far as structure and ranges allow.
#include <numeric>

#include "base/error.h"
#include "ir/size.h"

namespace kiln {
namespace {

Size make_atom(Atom::Kind kind, std::string_view name, const Size& a, const Size& b) {
  return Size::from_atom({kind, format("{}({}, {})", name, a, b), {}, a, b});
}

Size make_symmetric_atom(Atom::Kind kind, std::string_view name, const Size& a, const Size& b) {
  return to_string(a) < to_string(b) ? make_atom(kind, name, a, b) : make_atom(kind, name, b, a);
}

struct Division {
  Size quotient;
  Size rest;
};

/// a = divisor * quotient + rest, moving whole terms, and as much of the constant as leaves it in [0, divisor).
Division split(const Size& a, const Size& divisor) {
  Division division{0, a.constant_term()};
  if (divisor.is_constant()) {
    const int64_t rest = a.constant_term() % divisor.constant();
    division = {a.constant_term() / divisor.constant() - (rest < 0 ? 1 : 0),
                rest < 0 ? rest + divisor.constant() : rest};
  }
  for (const Term& term : a.terms()) {
    const Size part = Size::from_terms({term});
    if (const std::optional<Size> quotient = divide_exactly(part, divisor)) {
      division.quotient = division.quotient + *quotient;
    } else {
      division.rest = division.rest + part;
    }
  }
  return division;
}

/// `a` has no term that `divisor` divides.
Size floor_divide_rest(const Size& a, const Size& divisor) {
  // floor(g*x + r, g*d) = floor(x, d) where 0 <= r < g
  for (const Term& term : a.terms()) {
    const int64_t common = std::gcd(term.coefficient, divisor.known_factor());
    if (common == 1) continue;
    const auto [quotient, rest] = split(a, common);
    if (rest.range().low >= 0 && rest.range().high < common) {
      return floor_divide(quotient, *divide_exactly(divisor, common));
    }
  }
  // floor(floor(x, c) + k, d) = floor(x + k*c, c*d)
  const Size variable = a - a.constant_term();
  const Atom* inner = variable.atom();
  if (inner != nullptr && inner->kind == Atom::Kind::FloorDivide && inner->right.is_constant() &&
      divisor.is_constant()) {
    return floor_divide(inner->left + inner->right * a.constant_term(), inner->right * divisor);
  }
  return make_atom(Atom::Kind::FloorDivide, "floor", a, divisor);
}

bool is_atom_over(const Size& size, Atom::Kind kind, const Size& operand) {
  const Atom* atom = size.atom();
  return atom != nullptr && atom->kind == kind && (atom->left == operand || atom->right == operand);
}

bool never_exceeds(const Size& a, const Size& b) {
  if (a.range().high <= b.range().low) return true;
  if (is_atom_over(a, Atom::Kind::Min, b) || is_atom_over(b, Atom::Kind::Max, a)) return true;
  return !a.is_constant() && !b.is_constant() && (a - b).range().high <= 0;
}

/// Whether broadcasting `b` against `a` always gives `a`: `b` is no more than 1 where `a` is 1.
bool absorbs(const Size& a, const Size& b) {
  if (b == 1 || a == b || is_atom_over(a, Atom::Kind::Broadcast, b)) return true;
  const Atom* clamp = b.atom();
  return is_atom_over(b, Atom::Kind::Min, a) && (clamp->left == a ? clamp->right : clamp->left).range().low >= 1;
}

}  // namespace

Size floor_divide(const Size& a, const Size& b) {
  if (b == 0) return 0;
  if (b.range().high < 0) fail("a size is divided by the negative number {}", b);
  if (const std::optional<Size> quotient = divide_exactly(a, b)) return *quotient;
  const auto [quotient, rest] = split(a, b);
  return quotient + floor_divide_rest(rest, b);
}

Size ceil_divide(const Size& a, const Size& b) { return floor_divide(a + b - 1, b); }

Size modulo(const Size& a, const Size& b) { return a - b * floor_divide(a, b); }

Size min(const Size& a, const Size& b) {
  if (never_exceeds(a, b)) return a;
  return never_exceeds(b, a) ? b : make_symmetric_atom(Atom::Kind::Min, "min", a, b);
}

Size max(const Size& a, const Size& b) {
  if (never_exceeds(a, b)) return b;
  return never_exceeds(b, a) ? a : make_symmetric_atom(Atom::Kind::Max, "max", a, b);
}

bool may_be_one(const Size& size) { return size.known_factor() == 1 && size.range().contains(1); }

Size broadcast(const Size& a, const Size& b) {
  if (absorbs(a, b)) return a;
  if (absorbs(b, a) || (b.is_constant() && !a.is_constant())) return b;
  if (!may_be_one(a)) return a;
  return may_be_one(b) ? make_symmetric_atom(Atom::Kind::Broadcast, "broadcast", a, b) : b;
}

}  // namespace kiln
