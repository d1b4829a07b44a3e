#include "precision.h"

#include <format>
#include <print>
#include <set>

#include "results.h"

namespace kiln::cli {
namespace {

/// Each argument is NAME=FOLDER. The folders' .npy files are paired in the order of their names.
std::vector<std::vector<NamedFile>> list_samples(const std::vector<std::string>& arguments) {
  std::vector<std::vector<NamedFile>> samples;
  for (const std::string& argument : arguments) {
    const auto [name, folder] = parse_input(argument);
    if (name.empty()) throw Error(std::format("write --samples NAME={}, with the name of the input", folder));
    std::set<std::string> paths;
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
      if (has_extension(entry.path(), ".npy")) paths.insert(entry.path());
    }
    if (paths.empty()) throw Error(std::format("{} is not a folder of .npy files", folder));
    if (!samples.empty() && paths.size() != samples.size())
      throw Error(
          std::format("{} has {} .npy files, but the folder before it has {}", folder, paths.size(), samples.size()));
    samples.resize(paths.size());
    for (auto sample = samples.begin(); const std::string& path : paths) sample++->push_back({name, path});
  }
  return samples;
}

const char* unless_empty(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

}  // namespace

PrecisionOptions::PrecisionOptions(const Settings& settings, Options& options)
    : files_(list_samples(settings.samples)) {
  for (const std::string& pin : settings.keep_fp32) pins_.push_back(pin.c_str());
  // Calibration needs one sample at a time, after a first that tells the importer the inputs' ranks.
  const bool streams = files_.size() > 1 && (settings.precision == "int8" || settings.precision == "fp8");
  held_.resize(streams ? 1 : files_.size());
  for (Loaded& loaded : held_) samples_.push_back(load_next(loaded));
  options.samples = samples_.data();
  options.sample_count = samples_.size();
  options.next_sample = streams ? next_sample : nullptr;
  options.next_sample_user = this;
  options.keep_fp32 = pins_.data();
  options.keep_fp32_count = pins_.size();
  options.tolerance = settings.verifies && settings.precision != "auto" ? 0 : settings.tolerance;
  options.calibration = unless_empty(settings.calibration);
  options.calibration_table = unless_empty(settings.calibration_table);
}

kiln_sample PrecisionOptions::load_next(Loaded& into) {
  into.arrays.clear();
  for (const auto& [name, path] : files_[next_++]) into.arrays.emplace_back(read_npy(path)).name = name;
  into.views = views_of(into.arrays);
  return {into.views.data(), into.views.size()};
}

int32_t PrecisionOptions::next_sample(void* user, kiln_sample* sample) {
  PrecisionOptions& self = *static_cast<PrecisionOptions*>(user);
  if (self.next_ == self.files_.size()) return 0;
  try {
    *sample = self.load_next(self.streamed_);
    return 1;
  } catch (...) {
    self.failure_ = std::current_exception();
    return -1;
  }
}

void PrecisionOptions::check_stream() const {
  if (failure_) std::rethrow_exception(failure_);
}

void verify(const Settings& given) {
  Settings settings = given;
  settings.verifies = true;
  Session session(settings);
  session.make_up_inputs(settings);
  const Verdict verdict = session.engine.verify(views_of(session.inputs), settings.tolerance);
  if (settings.json) {
    Json result = describe_run(session);
    result.update({{"passed", verdict.passed}, {"report", verdict.report}});
    print_json(result);
  } else {
    std::println("{}", verdict.report);
  }
  if (!verdict.passed) throw Error("the engine differs from the reference by more than the tolerance");
}

}  // namespace kiln::cli
