// Polynomial arithmetic, ranges and evaluation. The rules that simplify atoms are in size_rules.cpp.
#include "ir/size.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/limits.h"

namespace kiln {
namespace {

using Limits = std::numeric_limits<int64_t>;
__extension__ using Wide = __int128;

constexpr size_t kMostFactors = 4096;
constexpr size_t kLongestText = 1 << 20;

[[noreturn]] void fail_as_too_complex() {
  fail("the formula for a size is too long or too deep. Give the model's inputs fixed shapes");
}

int depth_of(std::string_view text) {
  int depth = 0, deepest = 0;
  for (const char letter : text) deepest = std::max(deepest, depth += letter == '(' ? 1 : letter == ')' ? -1 : 0);
  return deepest;
}

int64_t saturate(Wide value) { return static_cast<int64_t>(std::clamp<Wide>(value, Limits::min(), Limits::max())); }

int64_t checked(Wide value) {
  if (value != saturate(value)) fail("a size overflows 64 bits");
  return static_cast<int64_t>(value);
}

/// A saturated end stands for infinity, and stays so.
Range add_ranges(Range a, Range b) {
  return {std::min(a.low, b.low) == Limits::min() ? Limits::min() : saturate(Wide{a.low} + b.low),
          std::max(a.high, b.high) == Limits::max() ? Limits::max() : saturate(Wide{a.high} + b.high)};
}

Range hull(std::initializer_list<Wide> corners) { return {saturate(std::min(corners)), saturate(std::max(corners))}; }

Range multiply_ranges(Range a, Range b) {
  return hull({Wide{a.low} * b.low, Wide{a.low} * b.high, Wide{a.high} * b.low, Wide{a.high} * b.high});
}

Range combine_ranges(Atom::Kind kind, Range a, Range b) {
  switch (kind) {
    case Atom::Kind::FloorDivide: {
      const auto quotient = [](Wide x, int64_t y) {
        y = std::max<int64_t>(y, 1);
        return x / y - (x % y < 0 ? 1 : 0);
      };
      return hull({quotient(a.low, b.low), quotient(a.low, b.high), quotient(a.high, b.low), quotient(a.high, b.high)});
    }
    case Atom::Kind::Min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Atom::Kind::Max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    default:
      if (!a.contains(1)) return a;
      return a.low == a.high ? b : hull({a.low, a.high, b.low, b.high});
  }
}

Range atom_range(const Atom& atom, const Bindings& bindings) {
  if (bindings.empty()) return atom.range;
  if (atom.kind != Atom::Kind::Symbol) {
    return combine_ranges(atom.kind, atom.left.range(bindings), atom.right.range(bindings));
  }
  const auto bound = bindings.find(atom.text);
  return bound == bindings.end() ? atom.range : bound->second;
}

bool atom_before(const std::shared_ptr<const Atom>& a, const std::shared_ptr<const Atom>& b) {
  return a->text < b->text;
}

/// Graded lexicographic order, so that the first term of a product is the product of the first terms.
bool term_before(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::lexicographical_compare(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
                                      atom_before);
}

bool same_factors(const Term& a, const Term& b) { return !term_before(a, b) && !term_before(b, a); }

/// The terms, followed by the constant as a term with no factors.
std::vector<Term> all_terms(const Size& size) {
  std::vector<Term> terms(size.terms().begin(), size.terms().end());
  if (size.constant_term() != 0) terms.push_back({size.constant_term(), {}});
  return terms;
}

}  // namespace

Size Size::symbol(std::string name, Range range) { return from_atom({Atom::Kind::Symbol, std::move(name), range}); }

Size Size::from_atom(Atom atom) {
  if (atom.kind != Atom::Kind::Symbol) {
    atom.range = combine_ranges(atom.kind, atom.left.range(), atom.right.range());
  }
  if (atom.range.low == atom.range.high) return atom.range.low;
  if (depth_of(atom.text) > kDeepestSize) fail_as_too_complex();
  return from_terms({{1, {std::make_shared<const Atom>(std::move(atom))}}});
}

Size Size::from_terms(std::vector<Term> terms, int64_t constant) {
  std::sort(terms.begin(), terms.end(), term_before);
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant = checked(Wide{constant} + term.coefficient);
    } else if (!merged.empty() && same_factors(merged.back(), term)) {
      merged.back().coefficient = checked(Wide{merged.back().coefficient} + term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  size_t factors = 0, letters = 0;
  for (const Term& term : merged) {
    factors += term.factors.size();
    for (const auto& factor : term.factors) letters += factor->text.size();
    checked(-Wide{term.coefficient});  // So that it has a magnitude.
  }
  if (factors > kMostFactors || letters > kLongestText) fail_as_too_complex();
  Size size(constant);
  if (!merged.empty()) size.terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
  return size;
}

int64_t Size::constant() const {
  if (!is_constant()) fail("the size {} must be known when the engine is built", *this);
  return constant_;
}

std::span<const Term> Size::terms() const { return terms_ ? std::span(*terms_) : std::span<const Term>(); }

const Atom* Size::atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

const std::string* Size::symbol_name() const {
  const Atom* only = atom();
  return only != nullptr && only->kind == Atom::Kind::Symbol ? &only->text : nullptr;
}

Range Size::range(const Bindings& bindings) const {
  Range sum{constant_, constant_};
  for (const Term& term : terms()) {
    Range part{term.coefficient, term.coefficient};
    for (const auto& factor : term.factors) part = multiply_ranges(part, atom_range(*factor, bindings));
    sum = add_ranges(sum, part);
  }
  return sum;
}

int64_t Size::evaluate(const Bindings& bindings) const {
  const Range values = range(bindings);
  if (values.low != values.high) fail("the size {} is not known at this point, or overflows", *this);
  return values.low;
}

Size Size::substitute(const std::function<std::optional<Size>(const std::string&)>& replacement) const {
  const auto substitute_atom = [&](const std::shared_ptr<const Atom>& atom) {
    if (atom->kind == Atom::Kind::Symbol) return replacement(atom->text).value_or(from_terms({{1, {atom}}}));
    const Size left = atom->left.substitute(replacement);
    const Size right = atom->right.substitute(replacement);
    switch (atom->kind) {
      case Atom::Kind::FloorDivide: return floor_divide(left, right);
      case Atom::Kind::Min: return min(left, right);
      case Atom::Kind::Max: return max(left, right);
      default: return broadcast(left, right);
    }
  };
  Size sum = constant_;
  for (const Term& term : terms()) {
    Size part = term.coefficient;
    for (const auto& factor : term.factors) part = part * substitute_atom(factor);
    sum = sum + part;
  }
  return sum;
}

void Size::collect_symbols(std::set<std::string>& names) const {
  for (const Term& term : terms()) {
    for (const auto& factor : term.factors) {
      if (factor->kind == Atom::Kind::Symbol) names.insert(factor->text);
      factor->left.collect_symbols(names);
      factor->right.collect_symbols(names);
    }
  }
}

bool Size::depends_on(const std::string& name) const {
  std::set<std::string> names;
  collect_symbols(names);
  return names.contains(name);
}

int64_t Size::known_factor() const {
  int64_t factor = constant_ == Limits::min() ? 1 : std::abs(constant_);
  for (const Term& term : terms()) factor = std::gcd(factor, term.coefficient);
  return factor;
}

Size operator+(const Size& a, const Size& b) {
  if (a.is_constant() || b.is_constant()) {
    Size sum = a.is_constant() ? b : a;
    sum.constant_ = checked(Wide{a.constant_} + b.constant_);
    return sum;
  }
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.append_range(b.terms());
  return Size::from_terms(std::move(terms), checked(Wide{a.constant_} + b.constant_));
}

Size operator*(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return checked(Wide{a.constant_} * b.constant_);
  if (a.terms().size() * b.terms().size() > kMostFactors) fail_as_too_complex();
  if (a == 1 || b == 1) return a == 1 ? b : a;
  std::vector<Term> terms;
  for (const Term& left : all_terms(a)) {
    for (const Term& right : all_terms(b)) {
      Term& term = terms.emplace_back(Term{checked(Wide{left.coefficient} * right.coefficient), {}});
      std::merge(left.factors.begin(), left.factors.end(), right.factors.begin(), right.factors.end(),
                 std::back_inserter(term.factors), atom_before);
    }
  }
  return Size::from_terms(std::move(terms));
}

bool operator==(const Size& a, const Size& b) {
  const auto same = [](const Term& x, const Term& y) { return x.coefficient == y.coefficient && same_factors(x, y); };
  return a.constant_ == b.constant_ && (a.terms_ == b.terms_ || std::equal(a.terms().begin(), a.terms().end(),
                                                                           b.terms().begin(), b.terms().end(), same));
}

std::optional<Size> divide_exactly(const Size& a, const Size& b) {
  if (b == 0) return std::nullopt;
  const Term divisor = all_terms(b).front();
  Size quotient = 0;
  for (Size rest = a; rest != 0;) {
    const Term first = all_terms(rest).front();
    Term step{checked(Wide{first.coefficient} / divisor.coefficient), {}};
    std::set_difference(first.factors.begin(), first.factors.end(), divisor.factors.begin(), divisor.factors.end(),
                        std::back_inserter(step.factors), atom_before);
    if (Wide{step.coefficient} * divisor.coefficient != first.coefficient ||
        step.factors.size() + divisor.factors.size() != first.factors.size()) {
      return std::nullopt;
    }
    const Size part = Size::from_terms({step});
    quotient = quotient + part;
    rest = rest - part * b;
  }
  return quotient;
}

std::string to_string(const Size& size) {
  std::string text;
  for (const Term& term : all_terms(size)) {
    const bool negative = term.coefficient < 0;
    text += text.empty() ? (negative ? "-" : "") : (negative ? " - " : " + ");
    std::vector<std::string> parts;
    const std::string magnitude = std::to_string(term.coefficient).substr(negative ? 1 : 0);
    if (magnitude != "1" || term.factors.empty()) parts.push_back(magnitude);
    for (const auto& factor : term.factors) parts.push_back(factor->text);
    text += join(parts, "*");
  }
  return text.empty() ? "0" : text;
}

Size product(std::span<const Size> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Size(1), std::multiplies());
}

bool is_static(std::span<const Size> shape) {
  return std::all_of(shape.begin(), shape.end(), std::mem_fn(&Size::is_constant));
}

Shape to_shape(std::span<const int64_t> sizes) { return {sizes.begin(), sizes.end()}; }

Integers evaluate(std::span<const Size> shape, const Bindings& bindings) {
  Integers sizes;
  sizes.reserve(shape.size());
  for (const Size& size : shape) sizes.push_back(size.evaluate(bindings));
  return sizes;
}

Shape dense_strides(std::span<const Size> shape) {
  Shape strides(shape.size(), 1);
  for (auto axis = std::ssize(shape) - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

}  // namespace kiln
