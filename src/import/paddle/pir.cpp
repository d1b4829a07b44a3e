// Reads Paddle 3's JSON. Its values become variables, and the operations that only pack and unpack lists disappear.
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "import/paddle/program.h"

namespace kiln::paddle {
namespace {

using nlohmann::json;

constexpr int64_t kNewestVersion = 4;
constexpr int kDeepestNesting = 64;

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

class Reader {
 public:
  Program read(const json& root) {
    if (root.at("base_code").at("magic") != "pir") fail("{}", kDamaged);
    if (const int64_t version = integer_of(root.at("base_code").at("version")); version > kNewestVersion) {
      fail("its format has version {}, but {} is the newest that is supported. Export it with Paddle 3.3 or earlier",
           version, kNewestVersion);
    }
    read_regions(root.at("program"), program_.operations, 0);
    extract_ports(program_);
    return std::move(program_);
  }

 private:
  void read_regions(const json& owner, std::vector<Operation>& operations, int depth) {
    if (depth > kDeepestNesting) fail("its blocks nest more than {} deep", kDeepestNesting);
    for (const json& region : list_at(owner, "regions")) {
      for (const json& block : list_at(region, "blocks")) {
        for (const json& argument : list_at(block, "args")) define(argument, "#");
        for (const json& operation : list_at(block, "ops")) read_operation(operation, operations, depth);
      }
    }
  }

  /// Gives a value its variables: one for each item, if it is a list.
  Names& define(const json& value, const char* key = "%") {
    const int64_t id = integer_of(value.at(key));
    const auto [entry, is_new] = values_.try_emplace(id);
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
    if (!values_.contains(id)) fail("%{} is used before it is defined", id);
    return values_.at(id);
  }

  void read_operation(const json& source, std::vector<Operation>& operations, int depth) {
    const std::string tag = source.at("#").get<std::string>();
    if (tag == "p") {
      program_.parameters[source.at("A").at(3).get<std::string>()] = define(source.at("O")).at(0);
      return;
    }
    Operation operation{tag.starts_with("1.") ? tag.substr(2) : tag};
    Names used;
    for (const json& operand : list_at(source, "I")) {
      const Names& variables = operation.operands.emplace_back(Slot{{}, use(operand)}).variables;
      used.insert(used.end(), variables.begin(), variables.end());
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
    } else if (tag != "2.yield") {
      define_results(operation, results);
      if (source.contains("regions")) read_regions(source, depth == 0 ? operation.nested : operations, depth + 1);
      operations.push_back(std::move(operation));
    }
  }

  void define_results(Operation& operation, const json& results) {
    const bool is_in_place = operation.type.ends_with('_');
    if (is_in_place) operation.type.pop_back();
    for (const json& result : results) {
      Names& variables = define(result);
      if (operation.results.empty()) {
        operation.name = format("%{}", integer_of(result.at("%")));
        // What a batch norm updates is its statistics, and only in training.
        if (is_in_place && operation.type != "batch_norm" && operation.type != "share_data") {
          variables = operation.operands.at(operation.type == "assign_out" ? 1 : 0).variables;
        }
      }
      operation.results.insert(operation.results.end(), variables.begin(), variables.end());
    }
  }

  Program program_;
  std::map<int64_t, Names> values_;
};

}  // namespace

Program parse_pir(std::string_view bytes) try { return Reader().read(json::parse(bytes)); } catch (const Failure&) {
  throw;
} catch (const std::exception&) {  // From any access to a part that is absent or of another kind.
  fail("{}", kDamaged);
}

}  // namespace kiln::paddle
