// Reads Paddle 3's JSON. Its values become variables, and the operations that only pack and unpack lists disappear.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/limits.h"
#include "import/paddle/program.h"

namespace kiln::paddle {
namespace {

using nlohmann::json;

constexpr int64_t kNewestVersion = 4;
constexpr size_t kLongestList = 65'536;
constexpr int kDeepestJson = 256;

/// In place by name, but what they update is some state for training, or nothing.
constexpr std::string_view kSpareTheirOperand[] = {"batch_norm", "share_data", "rnn", "quantize_linear",
                                                   "dequantize_linear"};

/// The library copies and prints a value by recursion.
void check_depth(std::string_view text) {
  int depth = 0;
  bool is_quoted = false;
  for (size_t index = 0; index < text.size(); ++index) {
    const char letter = text[index];
    if (letter == '\\') ++index;
    if (letter == '"') is_quoted = !is_quoted;
    if (!is_quoted && (letter == ']' || letter == '}')) --depth;
    if (!is_quoted && (letter == '[' || letter == '{') && ++depth > kDeepestJson) {
      fail("its JSON nests more than {} deep", kDeepestJson);
    }
  }
}

const json& list_at(const json& object, const char* key) {
  const json& list = object.at(key);
  if (!list.is_array()) fail("{}", kDamaged);
  return list;
}

int64_t integer_of(const json& number) {
  if (!number.is_number_integer()) fail("{}", kDamaged);
  return number.get<int64_t>();
}

/// A bare or tagged value that is not a list.
Setting parse_item(const json& item) {
  if (item.contains("VD")) {
    return item.at("VD") == "INF" ? double{INFINITY} : item.at("VD") == "-INF" ? double{-INFINITY} : double{NAN};
  }
  const json& data = item.contains("D") ? item.at("D") : item;
  if (data.is_boolean()) return int64_t{data.get<bool>()};
  if (data.is_number_integer()) return data.get<int64_t>();
  if (data.is_number()) return data.get<double>();
  if (data.is_string()) return data.get<std::string>();
  return {};
}

Setting parse_setting(const json& tagged) {
  if (!tagged.contains("D") || !tagged.at("D").is_array()) return parse_item(tagged);
  if (tagged.at("#") == "1.a_scalar") return parse_item(tagged.at("D").at(1));
  std::vector<Setting> items;
  for (const json& item : tagged.at("D")) items.push_back(parse_item(item));
  return list_of(items);
}

Declaration parse_type(const json& type) {
  if (type.at("#") != "0.t_dtensor") return {};
  const json& parts = type.at("D");
  const std::string element = parts.at(0).at("#").get<std::string>().substr(sizeof("0.t_") - 1);
  Declaration declared{element == "ui8" ? DType::U8 : parse_dtype(element), {}, !parts.at(3).empty()};
  for (const json& size : parts.at(1)) declared.shape.push_back(integer_of(size));
  return declared;
}

class PirReader {
 public:
  Program read(const json& root) {
    if (root.at("base_code").at("magic") != "pir") fail("{}", kDamaged);
    if (const int64_t version = integer_of(root.at("base_code").at("version")); version > kNewestVersion) {
      fail("its format has version {}, but {} is the newest that is supported. Export it with Paddle 3.3 or earlier",
           version, kNewestVersion);
    }
    read_block(only_block(list_at(root.at("program"), "regions").at(0)), program_.operations, 0);
    extract_ports(program_);
    return std::move(program_);
  }

 private:
  static const json& only_block(const json& region) {
    if (list_at(region, "blocks").size() != 1) fail("{}", kDamaged);
    return region.at("blocks").front();
  }

  /// Gives the variables of its arguments, and those that it yields.
  std::pair<Names, Names> read_block(const json& source, Block& block, int depth) {
    if (depth > kDeepestNesting) fail("its blocks nest more than {} deep", kDeepestNesting);
    Names arguments, yielded;
    for (const json& argument : list_at(source, "args")) arguments.push_back(define(argument, "#").at(0));
    size_t position = 0;
    for (const json& operation : list_at(source, "ops")) {
      Allowance::count_node();
      if (operation.at("#") == "2.yield") {
        for (const json& operand : list_at(operation, "I")) yielded.push_back(use(operand).at(0));
      } else if (std::optional<Operation> read = read_operation(operation, depth)) {
        block.emplace_back(*std::move(read)).sources = {position};
      }
      ++position;
    }
    return {arguments, yielded};
  }

  /// All the sources are read before any target changes.
  static void assign(Block& block, const Names& targets, const Names& sources) {
    if (targets.size() != sources.size()) fail("{}", kDamaged);
    for (size_t index = 0; index < targets.size(); ++index) {
      block.push_back(assignment(targets[index] + ".next", sources[index]));
    }
    for (const std::string& target : targets) block.push_back(assignment(target, target + ".next"));
  }

  /// The condition and the arguments become variables that the body assigns, and the results are those.
  void read_loop(Operation& loop, const json& source, const Names& initial, int depth) {
    loop.blocks.resize(2);
    auto [variables, next] = read_block(only_block(source.at("regions").at(0)), loop.blocks[1], depth + 1);
    const json& results = list_at(source, "O");
    for (size_t index = 0; index < results.size(); ++index) define(results[index]) = {variables.at(index)};
    loop.name = format("%{}", results.empty() ? 0 : integer_of(results.front().at("%")));
    variables.insert(variables.begin(), loop.name + ".condition");
    assign(loop.blocks[0], variables, initial);
    assign(loop.blocks[1], variables, next);
    loop.operands = {{{}, {variables.front()}}};
  }

  /// Each region assigns what it yields to the results.
  void read_regions(Operation& operation, const json& source, int depth) {
    for (const json& region : list_at(source, "regions")) {
      Block& block = operation.blocks.emplace_back();
      if (list_at(region, "blocks").empty()) continue;
      const Names yielded = read_block(only_block(region), block, depth + 1).second;
      if (operation.type == "if") assign(block, operation.results, yielded);
    }
    if (operation.type == "if") operation.results.clear();
  }

  /// Gives a value its variables: one for each item, if it is a list.
  Names& define(const json& value, const char* key = "%") {
    const int64_t id = integer_of(value.at(key));
    const auto [entry, is_new] = program_.values.try_emplace(id);
    if (!is_new && id != 0) fail("%{} is defined twice", id);
    const auto add = [&, &names = entry->second](const std::string& name, const json& type) {
      program_.declarations[name] = parse_type(type);
      names.push_back(name);
    };
    if (const json& type = value.at("TT"); type.at("#") == "0.t_vec") {
      for (const json& item : list_at(type, "D")) add(format("%{}.{}", id, entry->second.size()), item);
    } else {
      add(format("%{}", id), type);
    }
    return entry->second;
  }

  Names use(const json& operand) const {
    const int64_t id = integer_of(operand.at("%"));
    if (id == 0) return {};
    if (!program_.values.contains(id)) fail("%{} is used before it is defined", id);
    if (program_.values.at(id).size() > kLongestList) fail("a list holds more than {} tensors", kLongestList);
    Allowance::spend(std::ssize(program_.values.at(id)));
    return program_.values.at(id);
  }

  std::optional<Operation> read_operation(const json& source, int depth) {
    const std::string tag = source.at("#").get<std::string>();
    if (tag == "p") {
      Names& variables = define(source.at("O"));
      // The dropout state of a recurrent layer may have no stored value, or the name of another's.
      if (source.contains("OA") && source.at("OA").at(0) == 0) {
        return Operation{
            "full", variables.at(0), {}, variables, {{"value", 0.0}, {"shape", Integers{0}}, {"dtype", "uint8"}}};
      }
      variables = {program_.parameters.emplace(source.at("A").at(3), variables.at(0)).first->second};
      return std::nullopt;
    }
    Operation operation{tag.starts_with("1.") ? tag.substr(2) : tag};
    Names used;
    for (const json& operand : list_at(source, "I")) {
      const Names& variables = operation.operands.emplace_back(Slot{{}, use(operand)}).variables;
      used.append_range(variables);
    }
    for (const json& attribute : list_at(source, "A")) {
      operation.attributes[attribute.at("N").get<std::string>()] = parse_setting(attribute.at("AT"));
    }
    const json& results = list_at(source, "O");
    if (tag == "0.combine") {
      define(results.at(0)) = used;
    } else if (tag == "0.split") {
      for (size_t index = 0; index < results.size(); ++index) define(results[index]) = {used.at(index)};
    } else if (tag == "0.slice") {
      define(results.at(0)) = {used.at(std::get<int64_t>(operation.attributes.at("index")))};
    } else if (tag == "1.while") {
      read_loop(operation, source, used, depth);
      return operation;
    } else {
      define_results(operation, results);
      if (source.contains("regions")) read_regions(operation, source, depth);
      return operation;
    }
    return std::nullopt;
  }

  void define_results(Operation& operation, const json& results) {
    const bool is_in_place = operation.type.ends_with('_');
    if (is_in_place) operation.type.pop_back();
    for (const json& result : results) {
      Names& variables = define(result);
      if (operation.results.empty()) {
        operation.name = format("%{}", integer_of(result.at("%")));
        if (is_in_place && !std::ranges::contains(kSpareTheirOperand, operation.type)) {
          variables = operation.operands.at(operation.type == "assign_out" ? 1 : 0).variables;
        }
      }
      operation.results.append_range(variables);
    }
  }

  Program program_;
};

}  // namespace

Program parse_pir(std::string_view bytes) try {
  check_depth(bytes);
  return PirReader().read(json::parse(bytes));
} catch (const Failure&) {
  throw;
} catch (const std::exception&) {  // From any access to a part that is absent or of another kind.
  fail("{}", kDamaged);
}

}  // namespace kiln::paddle
