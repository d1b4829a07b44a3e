#pragma once

#include <array>
#include <map>
#include <optional>

#include "cuda/candidate.h"
#include "cuda/generate/code.h"

namespace kiln::cuda {

/// The text of one generated kernel: its parameters, variables and statements. Each thread works on `lanes`
/// neighbouring elements at once; an expression that mentions `lane` stands for all of them.
///
/// Indices are Sizes over the model's symbols and the kernel's own variables. Whatever depends on the model's symbols
/// alone is computed by the host and passed in, divisions included, so one kernel serves every shape.
class Writer {
 public:
  /// With `members`, the variables of the first two stages are members of structs named `constants` and `operands`.
  Writer(const Problem& problem, int lanes, bool members = false);

  const Problem& problem() const { return problem_; }
  int lanes() const { return lanes_; }

  Code input(int index);
  Code output(int index);
  /// The address of the first element of one of the anchor's operands.
  Code operand(size_t index);
  /// A constant input, rearranged. The candidate must list `constants()`.
  Code constant(const Packing& packing);
  const std::vector<Packing>& constants() const { return constants_; }
  Code workspace(DType dtype);
  /// "status, step", as checked_index takes them.
  Code status();
  /// The argument of wait_for_producers().
  Code beside();
  /// The statement, if any, after which the sizes on the device may be read.
  std::string wait_for_sizes();
  /// Where a symbol that depends on data is kept.
  Code device_size(const std::string& symbol);

  /// A symbol for a CUDA expression of type Index that lies in [0, bound).
  Size variable(const Code& expression, const Size& bound);
  Size lane();
  Code print(const Size& size);
  /// As the arguments of a call.
  std::string print_list(const Shape& sizes);
  bool varies(const Size& size) const;

  /// A variable that holds the expression, in the earliest stage possible. The same expression gives the same variable.
  Code let(const std::string& type, const Code& expression);
  /// A new array of `count` that may be assigned to. Returns its name.
  std::string declare(const std::string& type, int count, const Code& initial);
  /// A statement of the last stage, repeated for each lane if it varies.
  void write(const Code& statement);

  /// Opens a loop from `first` while below `bound`, and returns its counter. What is made inside stays inside.
  Size open_loop(const Size& bound, const Size& first = 0, int64_t step = 1, int unroll = 1);
  void close_loop();

  /// What has been computed and is in scope, by any key.
  std::optional<Code> recall(const std::string& key) const;
  Code remember(const std::string& key, Code value);

  const std::string& statements(Stage stage) const { return statements_.at(static_cast<int>(stage)); }
  const std::string& members(Stage stage) const { return members_.at(static_cast<int>(stage)); }
  /// Puts what was written for the problem's sequel in the namespace `sequel`, with `arguments.sequel` as its
  /// Arguments.
  void add_sequel(const Writer& sequel, std::string_view definitions);
  /// The kernel: `header` is included, then come `Index`, `kLanes`, `Arguments` and `definitions`. No more parameters
  /// may be asked for after this.
  Kernel finish(std::string entry, std::string_view header, std::string_view definitions) const;
  /// Whether the sizes on the device that have been printed so far break a requirement, so that indices made from them
  /// may be out of range. The host learns of it only after the run.
  Code sizes_are_invalid();
  /// The kernel whose body is the statements. Threads for which `idle` holds do nothing.
  Kernel finish_statements(std::string entry, std::string_view header, int threads, const Code& idle);

 private:
  Code parameter(const Parameter& wanted, const std::string& type);
  std::string declarations() const;
  bool is_known_to_host(const Size& size) const;
  Code print(const Atom& atom);
  Code print_division(const Size& dividend, const Size& divisor);
  void append(Stage stage, const std::string& line);

  const Problem& problem_;
  int lanes_;
  bool wide_;  ///< Whether `Index` has 64 bits.
  bool members_wanted_;
  std::vector<Parameter> parameters_;
  std::vector<Packing> constants_;
  std::string fields_;
  std::string sequel_source_;
  std::vector<Parameter> sequel_parameters_;
  std::set<std::string> printed_device_symbols_;
  std::map<std::string, Code> variables_;
  std::vector<std::map<std::string, Code>> scopes_{1};
  std::array<std::string, 3> statements_;
  std::array<std::string, 2> members_;
  int next_name_ = 0;
};

}  // namespace kiln::cuda
