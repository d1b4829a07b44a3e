// Operations are the segmenter's nodes, but for constants, which each part computes for itself.
#include "import/paddle/split.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "import/paddle/converter.h"
#include "import/paddle/liveness.h"
#include "import/paddle/writers.h"

namespace kiln::paddle {
namespace {

using nlohmann::json;
/// Positions in the program.
using Positions = std::set<size_t>;

struct Part {
  bool is_engine = false;
  Positions members;  ///< With the constants that they read.
  Variables inputs, outputs, parameters;
};

class Splitter {
 public:
  Splitter(const Model& model, SegmenterOptions options)
      : model_(model), whole_(model.program), options_(std::move(options)) {
    refusals_ = convert_program(whole_, model.parameters).refusals;
    survey();
    for (const auto& [position, access] : accesses_) deny_if_asked(position);
    options_.denied_ops.clear();
    if (refusals_.empty()) return;
    do cut();
    while (keep_others_in_paddle() || refuse_failures());
  }

  json write(const std::string& folder) const {
    json description{{"inputs", describe(whole_.inputs)},
                     {"outputs", describe(whole_.outputs)},
                     {"left_out", json::array()},
                     {"parts", json::array()}};
    for (const auto& [position, reason] : reasons_) {
      const Operation& operation = whole_.operations[position];
      description["left_out"].push_back({{"op", operation.type}, {"name", operation.name}, {"reason", reason}});
    }
    if (parts_.empty()) return description;
    const Writer writer = (whole_.is_legacy ? legacy_writer : pir_writer)(model_);
    for (const Part& part : parts_) {
      Program program = program_of(part);
      if (program.parameters.empty() && !model_.parameters.empty()) {  // Paddle opens no model that has none.
        const auto count = [](const auto& parameter) { return parameter.second.count(); };
        const std::string& smallest = std::ranges::min_element(model_.parameters, {}, count)->first;
        program.parameters[parameters_.at(smallest)] = smallest;
      }
      const std::string prefix = format("part{}", description["parts"].size());
      const std::string file = prefix + (whole_.is_legacy ? ".pdmodel" : ".json"), bytes = writer(program);
      write_file(format("{}/{}", folder, file), std::array<std::string_view, 1>{bytes});
      write_parameters(format("{}/{}.pdiparams", folder, prefix), program, model_.parameters);
      description["parts"].push_back(
          {{"file", file}, {"is_engine", part.is_engine}, {"inputs", part.inputs}, {"outputs", part.outputs}});
    }
    return description;
  }

 private:
  struct Access {
    Variables read, assigned;
  };

  /// Paddle runs an operation whole, so here it reads all that it mentions. A block may leave a variable as it was, so
  /// what it assigns counts as read too.
  void survey() {
    Variables live, defined;
    for (const Port& output : whole_.outputs) live.insert(output.variable);
    for (const Port& input : whole_.inputs) defined.insert(input.variable);
    for (const auto& [name, variable] : whole_.parameters)
      defined.insert(parameters_.emplace(variable, name).first->first);
    std::vector<Access> all;
    for (const Operation& operation : whole_.operations) {
      auto& [read, assigned] = all.emplace_back(Access{read_by(operation), assigned_by(operation)});
      if (!operation.blocks.empty()) read.insert(assigned.begin(), assigned.end());
      std::erase_if(read, [&](const std::string& variable) { return !defined.contains(variable); });
      for (const std::string& variable : assigned) {
        if (!defined.insert(variable).second) reassigned_.insert(variable);
      }
    }
    for (size_t position = all.size(); position-- > 0;) {
      const auto& [read, assigned] = all[position];
      if (std::ranges::count_if(assigned, [&](const std::string& each) { return live.erase(each) > 0; }) == 0) continue;
      live.insert(read.begin(), read.end());
      accesses_[position] = all[position];
    }
    for (const std::string& variable : reassigned_) {
      if (parameters_.contains(variable)) fail("it changes the parameter \"{}\" as it runs", parameters_.at(variable));
    }
  }

  void deny_if_asked(size_t position) {
    for_each_within(whole_.operations[position], [&](const Operation& operation) {
      const auto is_denied = [&](const std::string& name) { return options_.denied_ops.contains(name); };
      if (operation.sources.empty()) return;  // We made it up.
      if (is_denied(operation.type) || std::ranges::any_of(operation.results, is_denied)) {
        refusals_.emplace(position, "it is disabled");
      }
    });
  }

  bool is_constant(size_t position) const {
    const auto& [read, assigned] = accesses_.at(position);
    const auto is_known = [&](const auto& each) { return parameters_.contains(each) || constants_.contains(each); };
    const auto changes = [&](const auto& each) { return reassigned_.contains(each); };
    return !refusals_.contains(position) && std::ranges::all_of(read, is_known) &&
           std::ranges::none_of(assigned, changes);
  }

  /// A node follows the last to assign what it reads or assigns, and those that have since read what it assigns.
  std::vector<SegmenterNode> list_nodes(std::vector<size_t>& positions) {
    std::vector<SegmenterNode> nodes;
    std::map<std::string, size_t> assigners;
    std::map<std::string, std::vector<size_t>> readers;
    constants_.clear();
    for (const auto& [position, access] : accesses_) {
      if (is_constant(position)) {
        for (const std::string& variable : access.assigned) constants_[variable] = position;
        continue;
      }
      SegmenterNode node{whole_.operations[position].type};
      if (refusals_.contains(position)) node.refusal = refusals_.at(position);
      for (const std::string& variable : access.read) {
        if (assigners.contains(variable)) node.inputs.push_back(assigners[variable]);
      }
      for (const std::string& variable : access.assigned) {
        node.inputs.append_range(readers[variable]);
        readers[variable] = {nodes.size()};
        assigners[variable] = nodes.size();
      }
      for (const std::string& variable : access.read) readers[variable].push_back(nodes.size());
      nodes.push_back(std::move(node));
      positions.push_back(position);
    }
    return nodes;
  }

  void cut() {
    std::vector<size_t> positions;
    const Segmentation found = segment(list_nodes(positions), options_);
    parts_.clear();
    reasons_.clear();
    std::optional<size_t> current;
    for (const size_t node : found.order) {
      if (parts_.empty() || found.segment_of[node] != current) parts_.push_back({found.segment_of[node].has_value()});
      current = found.segment_of[node];
      parts_.back().members.insert(positions[node]);
      if (!current) reasons_[positions[node]] = found.reasons[node];
    }
    connect();
  }

  /// Finds what passes between the parts, from the last to the first.
  void connect() {
    Variables live;
    for (const Port& output : whole_.outputs) {
      (is_supplied(parts_.back(), output.variable) ? parts_.back().outputs : live).insert(output.variable);
    }
    for (auto part = parts_.rbegin(); part != parts_.rend(); ++part) {
      Variables assigned_here;
      for (const size_t position : Positions(part->members)) {
        const auto& [read, assigned] = accesses_.at(position);
        for (const std::string& variable : read) {
          if (!assigned_here.contains(variable) && !is_supplied(*part, variable)) part->inputs.insert(variable);
        }
        for (const std::string& variable : assigned) {
          if (assigned_here.insert(variable).second && live.erase(variable) > 0) part->outputs.insert(variable);
        }
      }
      live.insert(part->inputs.begin(), part->inputs.end());
    }
  }

  /// If the variable is a parameter or a constant, gives the part its own copy.
  bool is_supplied(Part& part, const std::string& variable) const {
    if (parameters_.contains(variable)) return part.parameters.insert(variable), true;
    if (!constants_.contains(variable)) return false;
    if (const size_t position = constants_.at(variable); part.members.insert(position).second) {
      for (const std::string& each : accesses_.at(position).read) is_supplied(part, each);
    }
    return true;
  }

  /// What is not a dense tensor, such as an array, cannot pass between parts. First all that touch it go to Paddle, and
  /// if that is not enough, so does all that runs in between.
  bool keep_others_in_paddle() {
    const size_t before = refusals_.size();
    for (auto source = parts_.begin(); source != parts_.end(); ++source) {
      for (const std::string& variable : source->outputs) {
        const Declaration declared = declaration_of(whole_, variable);
        const auto reader =
            std::find_if(source + 1, parts_.end(), [&](const Part& part) { return part.inputs.contains(variable); });
        if ((declared.dtype && !declared.has_lod) || reader == parts_.end()) continue;
        const std::string reason = format("it runs while Paddle holds \"{}\"", variable);
        for (const auto& [position, access] : accesses_) {
          if (access.read.contains(variable) || access.assigned.contains(variable)) refusals_.emplace(position, reason);
        }
        if (refusals_.size() > before) return true;
        for (const Part& part : std::span(source, reader)) {
          for (const size_t position : part.members) {
            if (!is_constant(position)) refusals_.emplace(position, reason);
          }
        }
      }
    }
    return refusals_.size() > before;
  }

  /// An operation may fail in a part alone, where a size that it needs comes from outside.
  bool refuse_failures() {
    const size_t before = refusals_.size();
    for (const Part& part : parts_) {
      if (!part.is_engine) continue;
      const std::vector<size_t> positions(part.members.begin(), part.members.end());
      for (const auto& [index, reason] : convert_program(program_of(part), model_.parameters).refusals) {
        refusals_.emplace(positions[index], reason);
      }
    }
    return refusals_.size() > before;
  }

  Program program_of(const Part& part) const {
    Program program{.is_legacy = whole_.is_legacy};
    const auto declare = [&](const Variables& variables) {
      for (const std::string& variable : variables) program.declarations[variable] = declaration_of(whole_, variable);
    };
    for (const std::string& variable : part.inputs) program.inputs.push_back({variable, variable});
    for (const std::string& variable : part.outputs) program.outputs.push_back({variable, variable});
    for (const std::string& variable : part.parameters) program.parameters[parameters_.at(variable)] = variable;
    declare(part.inputs);
    for (const size_t position : part.members) {
      program.operations.push_back(whole_.operations[position]);
      declare(accesses_.at(position).assigned);
    }
    return program;
  }

  json describe(const std::vector<Port>& ports) const {
    json list = json::array();
    for (const auto& [name, variable] : ports) {
      const auto [dtype, shape, has_lod] = declaration_of(whole_, variable);
      list.push_back({{"name", name},
                      {"variable", variable},
                      {"dtype", element_type(dtype.value_or(DType::F32)).name},
                      {"shape", shape}});
    }
    return list;
  }

  const Model& model_;
  const Program& whole_;
  SegmenterOptions options_;
  std::map<std::string, std::string> parameters_;  ///< Their names, by variable.
  Variables reassigned_;
  std::map<std::string, size_t> constants_;  ///< The operation that gives each.
  // These three are by position. Only the operations that the outputs need have an access.
  std::map<size_t, Access> accesses_;
  std::map<size_t, std::string> refusals_;
  std::map<size_t, std::string> reasons_;  ///< For all that stay with Paddle.
  std::vector<Part> parts_;
};

}  // namespace
}  // namespace kiln::paddle

std::string kiln::split_paddle(const std::string& path, const std::string& folder, SegmenterOptions options) {
  nlohmann::json description;
  paddle::with_model(path, [&](const paddle::Model& model) {
    description = paddle::Splitter(model, std::move(options)).write(folder);
  });
  return description.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}
