#include "base/error.h"
#include "ir/control.h"
#include "ir/text.h"

namespace kiln {
namespace {

std::string quote(std::string_view text) {
  std::string result = "\"";
  for (const unsigned char letter : text) {
    if (letter < ' ' || letter == '"' || letter == '\\') {
      result += format("\\{:02x}", letter);
    } else {
      result += static_cast<char>(letter);
    }
  }
  return result + '"';
}

std::string spell_type(const Tensor& tensor) { return to_string(tensor.dtype()) + bracketed(tensor.shape()); }

/// Floats take the fewest digits that read back exactly.
std::string spell_tensor(const Tensor& tensor) {
  std::vector<std::string> elements;
  dispatch(tensor.dtype(), [&]<typename T>(T) {
    for (const T element : std::span(tensor.data<T>(), tensor.count())) elements.push_back(format("{}", +element));
  });
  return format("{} {{{}}}", spell_type(tensor), join(elements));
}

class Printer {
 public:
  explicit Printer(const TextOptions& options) : options_(options) {}

  std::string print(const Graph& graph) {
    write_graph(graph, "");
    std::string declarations;
    for (const auto& [name, range] : symbols_) {
      if (!options_.requirements || (range.low == 0 && range.high == Size::kLargest)) continue;
      declarations += format("symbol {} in [{}, {}]\n", name, range.low, range.high);
    }
    return declarations + text_;
  }

 private:
  void write_graph(const Graph& graph, const std::string& indent) {
    if (options_.requirements) {
      for (const Requirement& requirement : graph.requirements()) write_requirement(requirement, indent);
    }
    std::unordered_map<Value, std::string> names;
    const auto list = [&](const Values& values) {
      std::vector<std::string> listed;
      for (const Value value : values)
        listed.push_back(names.emplace(value, format("%{}", names.size())).first->second);
      return join(listed);
    };
    for (const Node* node : graph.nodes()) {
      text_ += format("{}{} = {}", indent, list(node->outputs()), node->op());
      if (!node->inputs().empty()) text_ += " " + list(node->inputs());
      text_ += spell_details(*node) + spell_origin(node->origin());
      if (node->body() && (options_.bodies || node->op() == Op::Fused)) write_braced(*node->body(), indent);
      for (const auto& subgraph : node->subgraphs()) write_braced(*subgraph, indent);
      text_ += '\n';
    }
    for (const auto& [name, value] : graph.outputs())
      text_ += format("{}output {} {}\n", indent, quote(name), names[value]);
  }

  void write_braced(const Graph& graph, const std::string& indent) {
    text_ += " {\n";
    write_graph(graph, indent + "  ");
    text_ += indent + "}";
  }

  void write_requirement(const Requirement& requirement, const std::string& indent) {
    using enum Requirement::Relation;
    const char* relation = requirement.relation == Equal ? "==" : requirement.relation == AtMost ? "<=" : "== 1 or";
    note_symbols({requirement.left, requirement.right});
    text_ += format("{}require {} {} {} {}{}\n", indent, requirement.left, relation, requirement.right,
                    quote(requirement.message), spell_origin(requirement.origin));
  }

  /// The attributes and types.
  std::string spell_details(const Node& node) {
    const Attributes& attributes = node.attributes();
    std::vector<Type> types;
    for (const Value output : node.outputs()) note_symbols(types.emplace_back(output.type()).shape);
    if (node.op() == Op::Constant) return " " + spell_tensor(attributes.tensor());
    if (node.op() == Op::Input || node.op() == Op::Weight)
      return format(" {} {}", quote(attributes.text("name")), types[0]);
    std::string text;
    for (const auto& [name, value] : attributes.entries()) text += format(" {}={}", name, spell_attribute(value));
    return format("{} : {}", text, join(types));
  }

  std::string spell_attribute(const Attribute& attribute) {
    const auto spell = [&]<typename T>(const T& value) {
      if constexpr (std::is_same_v<T, Tensor>) {
        return spell_tensor(value);
      } else if constexpr (std::is_same_v<T, Shape>) {
        note_symbols(value);
        return bracketed(value);
      } else if constexpr (std::is_same_v<T, Integers>) {
        return format("({})", join(value));
      } else if constexpr (std::is_same_v<T, std::string>) {
        return quote(value);
      } else {
        const std::string text = format("{}", value);
        const bool looks_whole = text.find_first_not_of("-0123456789") == std::string::npos;
        return std::is_same_v<T, double> && looks_whole ? text + ".0" : text;
      }
    };
    return std::visit(spell, attribute);
  }

  std::string spell_origin(const Origin& origin) const {
    if (!options_.origins || (origin.name.empty() && origin.op.empty())) return {};
    return format(" from {} {}", quote(origin.name), quote(origin.op));
  }

  void note_symbols(const Shape& sizes) { collect_symbols(sizes, symbols_); }

  TextOptions options_;
  Bindings symbols_;
  std::string text_;
};

}  // namespace

std::string to_text(const Graph& graph, const TextOptions& options) { return Printer(options).print(graph); }

}  // namespace kiln
