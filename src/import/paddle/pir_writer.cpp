// Results keep their numbers. Operands are pointed at whatever holds their variables in the part, and lists are packed
// and unpacked afresh, since only tensors can pass between parts.
#include <nlohmann/json.hpp>

#include "import/paddle/writers.h"

namespace kiln::paddle {
namespace {

using nlohmann::json;

json tagged(const char* tag, json data) { return {{"#", tag}, {"D", std::move(data)}}; }
json attribute(const char* name, const char* tag, json data) {
  return {{"N", name}, {"AT", tagged(tag, std::move(data))}};
}
json reference(int64_t id) { return {{"%", id}}; }
bool is_list(const json& type) { return type.at("#") == "0.t_vec"; }

bool is_parameter(const json& operation) { return operation.at("#") == "p"; }
json results_of(const json& operation) {
  return is_parameter(operation) ? json::array({operation.at("O")}) : operation.at("O");
}

template <typename Json>
Json& operations_in(Json& root) {
  return root.at("program").at("regions").at(0).at("blocks").at(0).at("ops");
}

class PirWriter {
 public:
  explicit PirWriter(const Model& whole) : whole_(whole.program), root_(json::parse(whole.bytes)) {
    operations_ = std::exchange(operations_in(root_), json::array());
    for (const json& operation : operations_) {
      if (is_parameter(operation)) parameters_[operation.at("A").at(3)] = operation;
      for (const json& result : results_of(operation)) {
        const json& type = value_types_[result.at("%")] = result.at("TT");
        const Names& variables = whole_.values.at(result.at("%"));
        for (size_t index = 0; index < variables.size(); ++index) {
          types_.emplace(variables[index], is_list(type) ? type.at("D").at(index) : type);
        }
      }
    }
  }

  std::string operator()(const Program& part) {
    written_ = json::array();
    holders_.clear();
    next_id_ = whole_.values.rbegin()->first + 1;
    for (const auto& [name, variable] : part.parameters) {
      holders_[variable] = written_.emplace_back(parameters_.at(name)).at("O").at("%");
    }
    for (const Port& input : part.inputs) add_input(input, part.declarations.at(input.variable));
    for (const Operation& operation : part.operations) copy(operations_.at(operation.sources.front()));
    for (size_t column = 0; column < part.outputs.size(); ++column) {
      const auto& [name, variable] = part.outputs[column];
      add("1.fetch", {variable}, {types_.at(variable)},
          {attribute("name", "0.a_str", name + ".out"), attribute("col", "0.a_i32", column)});
    }
    json root = root_;
    operations_in(root) = std::move(written_);
    return root.dump();
  }

 private:
  /// Gives the number of its first result.
  int64_t add(const char* tag, const Names& operands, const std::vector<json>& types,
              std::vector<json> attributes = {}) {
    json& operation = written_.emplace_back(json{{"#", tag}, {"A", std::move(attributes)}, {"I", json::array()}});
    for (const std::string& variable : operands) operation["I"].push_back(reference(holders_.at(variable)));
    for (const json& type : types) operation["O"].push_back({{"%", next_id_++}, {"TT", type}});
    return next_id_ - std::ssize(types);
  }

  void add_input(const Port& input, const Declaration& declared) {
    holders_[input.variable] =
        add("1.data", {}, {types_.at(input.variable)},
            {attribute("name", "0.a_str", input.name), attribute("shape", "1.a_intarray", declared.shape),
             attribute("dtype", "1.a_dtype", element_type(declared.dtype.value_or(DType::F32)).name),
             attribute("place", "1.a_place", {0, 0, ""})});
  }

  /// Values from within an operation's own blocks stay as they are.
  void redirect_operands(json& operation) {
    if (is_parameter(operation)) return;
    for (json& operand : operation.at("I")) {
      const auto type = value_types_.find(operand.at("%"));
      if (type == value_types_.end() || type->first == 0) continue;
      const Names& variables = whole_.values.at(type->first);
      operand =
          reference(is_list(type->second) ? add("0.combine", variables, {type->second}) : holders_.at(variables.at(0)));
    }
    if (!operation.contains("regions")) return;
    for (json& region : operation.at("regions")) {
      for (json& block : region.at("blocks")) {
        for (json& inner : block.at("ops")) redirect_operands(inner);
      }
    }
  }

  void copy(json operation) {
    redirect_operands(operation);
    written_.push_back(operation);
    for (const json& result : results_of(operation)) {
      const Names& variables = whole_.values.at(result.at("%"));
      int64_t id = result.at("%");
      if (const json& type = result.at("TT"); is_list(type) && !variables.empty()) {
        holders_["list"] = id;
        id = add("0.split", {"list"}, type.at("D").get<std::vector<json>>());
      }
      for (const std::string& variable : variables) holders_[variable] = id++;
    }
  }

  const Program& whole_;
  json root_;  ///< Without its operations.
  json operations_;
  std::map<std::string, json> parameters_;  ///< Their operations, by name.
  std::map<int64_t, json> value_types_;     ///< For the values of the outermost block.
  std::map<std::string, json> types_;       ///< By variable.

  json written_;
  std::map<std::string, int64_t> holders_;  ///< The value that each variable has at this point.
  int64_t next_id_ = 0;
};

}  // namespace

Writer pir_writer(const Model& whole) { return PirWriter(whole); }

}  // namespace kiln::paddle
