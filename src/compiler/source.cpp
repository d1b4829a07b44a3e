#include "compiler/source.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "compiler/formats.h"
#include "compiler/precision_plan.h"
#include "eval/interpreter.h"
#include "ops/builder_folding.h"
#include "passes/pipeline.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

/// The sizes and times of the files of a model: one file, a folder, or those with a prefix.
std::string stamp_of(const fs::path& path) {
  std::set<std::string> lines;
  std::error_code ignored;
  const auto add = [&](const fs::path& file) {
    lines.insert(format("{} {} {}", file.string(), fs::file_size(file, ignored),
                        fs::last_write_time(file, ignored).time_since_epoch().count()));
  };
  for (const char* suffix : {"", ".data", ".json", ".pdmodel", ".pdiparams"}) add(path.string() + suffix);
  add(fs::path(path).replace_extension(".pdiparams"));
  for (const char* inside : {"saved_model.pb", "variables/variables.index"}) add(path / inside);
  return join(lines);
}

}  // namespace

Example Example::of(const Sample& sample, Backend& backend) {
  std::vector<Argument> inputs;
  for (const auto& [name, x] : sample) inputs.push_back({name.c_str(), x.data(), x.dtype(), x.device(), x.shape()});
  return {inputs, backend};
}

Example Example::of(const Profile& profile, Backend& backend) {
  std::vector<Argument> inputs;
  for (const auto& [name, range] : profile) inputs.push_back({name.c_str(), nullptr, DType::I64, kHost, range.optimum});
  return {inputs, backend};
}

Profile Example::profile() const {
  Profile profile;
  for (const Argument& input : inputs_) {
    const Integers shape(input.shape.begin(), input.shape.end());
    profile[input.name] = {shape, shape, shape};
  }
  return profile;
}

std::optional<Assumption> Example::observe(const std::string& input, Need need) const {
  const auto array = std::ranges::find_if(inputs_, [&](const Argument& each) { return input == each.name; });
  if (array == inputs_.end()) return std::nullopt;
  if (need == Need::Rank) return Assumption{Integers(array->shape.size(), -1)};
  Assumption seen{{array->shape.begin(), array->shape.end()}};
  if (need == Need::Shape) return seen;
  const int64_t count = element_count(seen.shape);
  if (array->data == nullptr && count > 0) return std::nullopt;
  if (is_float(array->dtype) || count > kMostFoldedElements)
    fail("input \"{}\" must hold at most {} integers, since it shapes the graph", input, kMostFoldedElements);
  const Tensor elements = converted(array->read(*backend_, stream_), DType::I64);
  seen.values.emplace(elements.data<int64_t>(), elements.data<int64_t>() + count);
  return seen;
}

bool Example::meets(const Assumptions& assumptions) const {
  return std::ranges::all_of(
      assumptions, [&](const auto& entry) { return observe(entry.first, entry.second.need()) == entry.second; });
}

bool Example::breaks(const Assumptions& assumptions) const {
  return std::ranges::any_of(assumptions, [&](const auto& entry) {
    const std::optional<Assumption> seen = observe(entry.first, entry.second.need());
    return seen && seen != entry.second;
  });
}

void Source::pin() {
  path_ = fs::absolute(path_);
  stamp_ = stamp_of(path_);
}

EngineFile Source::import(const EngineOptions& options, const Example& example) const {
  for (Assumptions assumptions;;) {
    try {
      return import(options, assumptions);
    } catch (const Undecided& undecided) {
      const Assumptions before = assumptions;
      for (const auto& [input, need] : undecided.needs) {
        const std::optional<Assumption> seen = example.observe(input, need);
        if (!seen) throw;
        if (!assumptions.contains(input) || assumptions[input].need() < need) assumptions[input] = *seen;
      }
      if (assumptions == before) fail("{}: {}", path_, undecided.what());
    }
  }
}

EngineFile Source::import(const EngineOptions& options, const Assumptions& assumptions) const {
  if (stamp_ && stamp_ != stamp_of(path_)) {
    fail("these inputs need {} to be read again, but it has changed or gone. Keep it, or give samples of every rank",
         path_);
  }
  const std::unique_ptr<Graph> graph = import_graph(path_, options, assumptions);
  check_pins(*graph, options.keep_fp32);
  options.log(Severity::Progress, "simplifying the graph");
  canonicalize(*graph);
  EngineFile file = EngineFile::from_graph(*graph);
  file.assumptions = assumptions;
  return file;
}

}  // namespace kiln
