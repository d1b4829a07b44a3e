#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace kiln {

/// The integers from `low` to `high`, both included. Arithmetic on ranges saturates.
struct Range {
  int64_t low = 0;
  int64_t high = 0;
  bool contains(int64_t value) const { return low <= value && value <= high; }
  bool operator==(const Range&) const = default;
};

/// What is known of each symbol in one run: its value, or a range while it depends on data not yet computed.
using Bindings = std::map<std::string, Range, std::less<>>;

struct Atom;
struct Term;

/// An integer that may depend on symbols: a polynomial over atoms in canonical form, so that == is structural.
/// Sizes that are not == may still be equal in some or all runs.
class Size {
 public:
  static constexpr int64_t kLargest = int64_t{1} << 40;

  Size(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  /// `name` is an identifier, and alone decides identity.
  static Size symbol(std::string name, Range range = {0, kLargest});

  bool is_constant() const { return terms_ == nullptr; }
  /// Fails unless the size is constant.
  int64_t constant() const;
  /// The size is `constant_term()` plus the sum of `terms()`.
  int64_t constant_term() const { return constant_; }
  std::span<const Term> terms() const;
  /// The atom, if the size is exactly one atom.
  const Atom* atom() const;
  /// The name, if the size is exactly one symbol.
  const std::string* symbol_name() const;

  /// Holds every value that the size can take. Symbols that are not bound have their declared range.
  Range range(const Bindings& bindings = {}) const;
  /// Fails unless the bindings settle the size.
  int64_t evaluate(const Bindings& bindings) const;
  /// Replaces each symbol for which `replacement` gives something.
  Size substitute(const std::function<std::optional<Size>(const std::string&)>& replacement) const;
  void collect_symbols(std::set<std::string>& names) const;
  bool depends_on(const std::string& name) const;
  /// The greatest common divisor of the coefficients: the size is always a multiple of it. Zero for the size 0.
  int64_t known_factor() const;

  friend Size operator+(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend Size operator-(const Size& a, const Size& b) { return a + b * -1; }
  friend bool operator==(const Size& a, const Size& b);

  /// Sorts and merges the terms.
  static Size from_terms(std::vector<Term> terms, int64_t constant = 0);
  static Size from_atom(Atom atom);

 private:
  int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Atom {
  enum class Kind { Symbol, FloorDivide, Min, Max, Broadcast };
  Kind kind;
  std::string text;  ///< Canonical: atoms are equal when their texts are.
  Range range;
  Size left;
  Size right;
};

struct Term {
  int64_t coefficient;
  std::vector<std::shared_ptr<const Atom>> factors;  ///< Sorted by text, and not empty.
};

/// The divisor is positive. Where it turns out to be zero the quotient is unspecified, and nothing traps.
Size floor_divide(const Size& a, const Size& b);
Size ceil_divide(const Size& a, const Size& b);
/// Lies in [0, b).
Size modulo(const Size& a, const Size& b);
/// The polynomial quotient, if there is no remainder.
std::optional<Size> divide_exactly(const Size& a, const Size& b);
Size min(const Size& a, const Size& b);
Size max(const Size& a, const Size& b);
/// `b` where `a` is 1, else `a`. It takes the two to be equal or one of them to be 1, which the caller must require.
Size broadcast(const Size& a, const Size& b);
bool may_be_one(const Size& size);

/// For example "2*floor(height + 1, 2) - min(length, 512)". The other atoms are max(a, b) and broadcast(a, b).
std::string to_string(const Size& size);

using Shape = std::vector<Size>;

Size product(std::span<const Size> sizes);
bool is_static(std::span<const Size> shape);
Shape to_shape(std::span<const int64_t> sizes);
Integers evaluate(std::span<const Size> shape, const Bindings& bindings = {});
Shape dense_strides(std::span<const Size> shape);

}  // namespace kiln
