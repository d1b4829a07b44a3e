#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"
#include "base/limits.h"
#include "ir/text.h"

namespace kiln {
namespace {

/// Reads tokens, skipping blanks and comments but never the end of a line.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text), rest_(text) {}

  int64_t line() const { return 1 + std::count(text_.data(), rest_.data(), '\n'); }

  /// The end of the text reads as the end of a line.
  char peek() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r"), rest_.size()));
    if (rest_.starts_with('#')) rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
    return rest_.empty() ? '\n' : rest_.front();
  }

  /// Skips empty lines, and says whether anything is left.
  bool next_statement() {
    while (accept("\n")) continue;
    return !rest_.empty();
  }

  bool accept(std::string_view token) {
    peek();
    if (!rest_.starts_with(token) || (is_word_letter(token.front()) && peek_word() != token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail_expecting(format("`{}`", token));
  }

  std::string_view peek_word() {
    peek();
    return {rest_.begin(), std::find_if_not(rest_.begin(), rest_.end(), is_word_letter)};
  }

  std::string word() {
    const std::string_view found = peek_word();
    if (found.empty()) fail_expecting("a word");
    rest_.remove_prefix(found.size());
    return std::string(found);
  }

  template <typename T>
  T number() {
    peek();
    T value{};
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) fail_expecting("a number that fits its type");
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  bool at_integer() {
    peek();
    const size_t end = std::min(rest_.find_first_not_of("-0123456789"), rest_.size());
    return end > 0 && (end == rest_.size() || (rest_[end] != '.' && !is_word_letter(rest_[end])));
  }

  /// A backslash is followed by a byte in two hexadecimal digits.
  std::string quoted() {
    expect("\"");
    std::string text;
    for (; !rest_.starts_with('"'); rest_.remove_prefix(1)) {
      if (rest_.size() < 2 || rest_.front() == '\n') fail_expecting("a closing quote");
      auto letter = static_cast<unsigned char>(rest_.front());
      if (letter == '\\') {
        if (rest_.size() < 3 || std::from_chars(&rest_[1], &rest_[1] + 2, letter, 16).ptr != &rest_[1] + 2) {
          fail_expecting("two hexadecimal digits after the backslash");
        }
        rest_.remove_prefix(2);
      }
      text += static_cast<char>(letter);
    }
    rest_.remove_prefix(1);
    return text;
  }

  /// Items separated by commas, between the two brackets.
  void list(std::string_view brackets, const std::function<void()>& read_item) {
    expect(brackets.substr(0, 1));
    if (accept(brackets.substr(1))) return;
    do read_item();
    while (accept(","));
    expect(brackets.substr(1));
  }

  int64_t letters_left() const { return std::ssize(rest_); }

  [[noreturn]] void fail_expecting(std::string_view wanted) const {
    fail("expected {} at `{}`", wanted, rest_.substr(0, std::min<size_t>(rest_.find('\n'), 40)));
  }

 private:
  static bool is_word_letter(char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
  }

  std::string_view text_;
  std::string_view rest_;
};

/// Whether a written type fits an inferred one. Dynamic sizes may be equal and yet be spelled differently.
bool agrees(const Type& written, const Type& inferred) {
  const auto same = [](const Size& a, const Size& b) { return a == b || !a.is_constant() || !b.is_constant(); };
  return written.dtype == inferred.dtype && std::ranges::equal(written.shape, inferred.shape, same);
}

class Parser : public Scanner {
 public:
  Parser(std::string_view text, const TextResolver& resolver) : Scanner(text), resolver_(resolver) {}

  /// Reads up to a closing brace or the end of the text.
  std::unique_ptr<Graph> read_graph(int depth = 0) {
    check_depth(depth, kDeepestSubgraph + kDeepestBody);
    auto graph = std::make_unique<Graph>();
    Names names;
    while (next_statement() && peek() != '}') {
      if (accept("symbol")) {
        read_symbol();
      } else if (accept("require")) {
        read_requirement(*graph);
      } else if (accept("output")) {
        std::string name = quoted();
        graph->add_output(std::move(name), read_value(names));
      } else {
        read_node(*graph, names, depth);
      }
      if (peek() != '\n') fail_expecting("the end of the line");
    }
    graph->set_origin({});
    graph->erase_dead();
    return graph;
  }

 private:
  using Names = std::unordered_map<std::string, Value>;

  static constexpr int kDeepestBody = 4;

  static void check_depth(int depth, int limit) {
    if (depth > limit) fail("the nesting is too deep");
  }

  void read_symbol() {
    const std::string name = word();
    expect("in");
    const Integers ends = read_integers("[]");
    if (ends.size() != 2 || ends[0] > ends[1] || ends[0] < -Size::kLargest || ends[1] > Size::kLargest) {
      fail("a range is [low, high], within {} of zero", Size::kLargest);
    }
    note_symbol(name, {ends[0], ends[1]});
  }

  /// What is proved of a symbol in one place must hold in all.
  void note_symbol(const std::string& name, Range range) {
    if (symbols_.emplace(name, range).first->second != range) fail("{} has two ranges", name);
  }

  void read_requirement(Graph& graph) {
    using enum Requirement::Relation;
    const Size left = read_size();
    auto relation = AtMost;
    if (!accept("<=")) {
      expect("==");
      relation = Equal;
    }
    Size right = read_size();
    if (relation == Equal && right == 1 && accept("or")) {
      relation = EqualOrOne;
      right = read_size();
    }
    std::string message = peek() == '"' ? quoted() : "the sizes {} and {} do not fit";
    graph.set_origin(read_origin());
    graph.require(left, relation, right, std::move(message));
  }

  void read_node(Graph& graph, Names& names, int depth) {
    std::vector<std::string> results;
    do results.push_back(read_value_name());
    while (accept(","));
    expect("=");
    const std::optional<Op> op = parse_op(peek_word());
    if (!op) fail_expecting("an op");
    word();
    const bool is_leaf = op == Op::Input || op == Op::Weight || op == Op::Constant;
    const Values values = is_leaf ? Values{read_leaf(graph, *op)} : read_operation(graph, *op, names, depth);
    if (values.size() != results.size()) fail("{} has {} results, not {}", *op, values.size(), results.size());
    for (size_t index = 0; index < values.size(); ++index) {
      if (!names.emplace(results[index], values[index]).second) fail("%{} is defined twice", results[index]);
    }
  }

  Value read_leaf(Graph& graph, Op op) {
    const std::string name = op == Op::Constant ? "" : quoted();
    const Type type = read_type();
    Attributes attributes;
    if (op == Op::Weight) attributes.set("name", name);
    if (op == Op::Weight && peek() != '{') {
      if (!resolver_.weight) fail("the weight \"{}\" has no elements", name);
      attributes.set("value", resolver_.weight(name, type.dtype, evaluate(type.shape)));
    } else if (op != Op::Input) {
      attributes.set("value", read_elements(type));
    }
    graph.set_origin(read_origin());
    return op == Op::Input ? graph.add_input(name, type) : graph.add(op, {}, std::move(attributes)).output();
  }

  Values read_operation(Graph& graph, Op op, const Names& names, int depth) {
    Values operands;
    if (peek() == '%') {
      do operands.push_back(read_value(names));
      while (accept(","));
    }
    Attributes attributes;
    while (!peek_word().empty() && peek_word() != "from") {
      const std::string name = word();
      expect("=");
      attributes.set(name, read_attribute());
    }
    std::vector<Type> types;
    if (accept(":")) {
      do types.push_back(read_type());
      while (accept(","));
    }
    graph.set_origin(read_origin());
    const auto read_braced = [&] {
      std::shared_ptr<const Graph> braced = read_graph(depth + 1);
      expect("}");
      return braced;
    };
    std::shared_ptr<const Graph> body = class_of(op) == OpClass::Composite && accept("{") ? read_braced() : nullptr;
    Subgraphs subgraphs;
    while (class_of(op) == OpClass::Control && accept("{")) subgraphs.push_back(read_braced());

    const bool needs_body = class_of(op) == OpClass::Composite && !body && resolver_.composite;
    Values results = needs_body ? Values{resolver_.composite(op, operands, attributes)}
                                : graph.add(op, std::move(operands), attributes, std::move(body), subgraphs).outputs();
    if (op == Op::NonZero) note_symbol(attributes.text("symbol"), results[0].size(0).range());
    for (size_t index = 0; index < std::min(types.size(), results.size()); ++index) {
      if (!agrees(types[index], results[index].type()))
        fail("{} gives {}, not {}", op, results[index].type(), types[index]);
    }
    return results;
  }

  std::string read_value_name() {
    expect("%");
    return word();
  }

  Value read_value(const Names& names) {
    const std::string name = read_value_name();
    const auto found = names.find(name);
    if (found == names.end()) fail("%{} is not defined", name);
    return found->second;
  }

  Origin read_origin() { return accept("from") ? Origin{quoted(), quoted()} : Origin{}; }

  Attribute read_attribute() {
    if (peek() == '"') return quoted();
    if (peek() == '(') return read_integers("()");
    if (peek() == '[') return read_shape();
    if (at_integer()) return number<int64_t>();
    if (parse_op(peek_word())) return *parse_op(word());
    if (!parse_dtype(peek_word())) return number<double>();
    const DType dtype = read_dtype();
    if (peek() != '[') return dtype;
    return read_elements({dtype, read_shape()});
  }

  Integers read_integers(std::string_view brackets) {
    Integers values;
    list(brackets, [&] { values.push_back(number<int64_t>()); });
    return values;
  }

  Tensor read_elements(const Type& type) {
    const int64_t count = element_count(evaluate(type.shape));
    if (count > letters_left()) fail("{} takes {} elements, which the text is too short for", type, count);
    Tensor tensor(type.dtype, evaluate(type.shape));
    int64_t index = 0;
    list("{}", [&] {
      if (index == count) fail("{} takes only {} elements", type, count);
      dispatch(type.dtype,
               [&]<typename T>(T) { tensor.data<T>()[index++] = static_cast<T>(number<decltype(+T())>()); });
    });
    if (index != count) fail("{} takes {} elements, not {}", type, count, index);
    return tensor;
  }

  DType read_dtype() {
    if (!parse_dtype(peek_word())) fail_expecting("an element type");
    return *parse_dtype(word());
  }

  Type read_type() { return {read_dtype(), read_shape()}; }

  Shape read_shape() {
    Shape shape;
    list("[]", [&] { shape.push_back(read_size()); });
    return shape;
  }

  Size read_size(int depth = 0) {
    check_depth(depth, kDeepestSize);
    Size sum = 0;
    bool negative = accept("-");
    do {
      Size term = read_factor(negative, depth);
      while (accept("*")) term = term * read_factor(false, depth);
      sum = sum + term;
      negative = accept("-");
    } while (negative || accept("+"));
    return sum;
  }

  /// The sign goes with the digits, because the least integer has no positive counterpart.
  Size read_factor(bool negative, int depth) {
    if (std::isdigit(static_cast<unsigned char>(peek())) != 0) {
      return Scanner((negative ? "-" : "") + word()).number<int64_t>();
    }
    return read_atom(depth) * (negative ? -1 : 1);
  }

  Size read_atom(int depth) {
    const std::string name = word();
    if (peek() != '(') return Size::symbol(name, symbols_.emplace(name, Range{0, Size::kLargest}).first->second);
    Shape pair;
    list("()", [&] { pair.push_back(read_size(depth + 1)); });
    if (pair.size() != 2) fail("{} takes two sizes", name);
    if (name == "floor") return floor_divide(pair[0], pair[1]);
    if (name == "min") return min(pair[0], pair[1]);
    if (name == "max") return max(pair[0], pair[1]);
    if (name == "broadcast") return broadcast(pair[0], pair[1]);
    fail("{} is not floor, min, max or broadcast", name);
  }

  const TextResolver& resolver_;
  Bindings symbols_;
};

}  // namespace

std::unique_ptr<Graph> parse_graph(std::string_view text, const TextResolver& resolver) {
  Parser parser(text, resolver);
  try {
    std::unique_ptr<Graph> graph = parser.read_graph();
    if (parser.next_statement()) parser.fail_expecting("a statement");
    return graph;
  } catch (const Failure& failure) {
    fail("line {} of the graph: {}", parser.line(), failure.what());
  }
}

}  // namespace kiln
