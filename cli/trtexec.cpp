#include "trtexec.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <format>
#include <fstream>
#include <functional>
#include <print>
#include <ranges>
#include <set>
#include <tensorkiln/tensorkiln.hpp>

#include "results.h"
#include "shapes.h"

namespace kiln::cli {

const char* const kTrtexecHelp = R"(Flags of trtexec, written --flag=value:
  Model      --onnx --loadEngine --saveEngine --skipInference
  Shapes     --minShapes --optShapes --maxShapes --shapes (each NAME:8x128,...) --profile=N --useProfile
  Precision  --fp16 --bf16 --int8 --fp8 --best --noTF32 --calib --layerPrecisions
  Running    --warmUp --duration --iterations --infStreams --device=N --loadInputs
             --includeDataTransfers --noDataTransfers
  Results    --percentile --dumpProfile --dumpOutput --dumpLayerInfo
             --exportTimes --exportProfile --exportOutput --exportLayerInfo
Those that tune TensorRT itself, such as --useCudaGraph, are accepted and have no effect.)";

namespace {

/// They choose among things that are always on here, or that do not exist.
constexpr std::string_view kWithoutEffect =
    " allocationStrategy allowGPUFallback allowWeightStreaming avgRuns avgTiming builderOptimizationLevel directIO"
    " excludeLeanRuntime explicitBatch hardwareCompatibilityLevel idleTime inputIOFormats layerOutputTypes"
    " maxAuxStreams maxTactics memPoolSize minTiming noCompilationCache noCudaGraph noSpinWait nvtxMode"
    " outputIOFormats precisionConstraints preview profilingVerbosity refit separateProfileRun sleepTime sparsity"
    " stronglyTyped tacticSources threads tilingOptimizationLevel timingCacheFile useCudaGraph useManagedMemory"
    " useSpinWait vc versionCompatible workspace ";

const std::map<std::string_view, std::string_view> kRefused{
    {"dynamicPlugins", "TensorRT's plugins cannot be loaded"},
    {"int4", "there is no 4-bit precision"},
    {"plugins", "TensorRT's plugins cannot be loaded"},
    {"staticPlugins", "TensorRT's plugins cannot be loaded"},
    {"stripWeights", "an engine file always holds its weights"},
    {"useDLACore", "there is no back end for the DLA"},
};

bool is_whole_number(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == text.npos;
}

double to_number(const std::string& text, double least, double most) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end != '\0' || !(number >= least && number <= most))
    throw Error(std::format("it takes a number from {} to {}", least, most));
  return number;
}

int to_count(const std::string& text, int least, int most) { return static_cast<int>(to_number(text, least, most)); }

/// NAME:VALUE,NAME:VALUE. A name may hold colons, and may be in single quotes.
std::map<std::string, std::string> to_pairs(const std::string& text) {
  std::map<std::string, std::string> pairs;
  for (const std::string& item : split(text, ',')) {
    const size_t quote = item.starts_with('\'') ? item.find("':", 1) : item.npos;
    const size_t colon = quote == item.npos ? item.rfind(':') : quote + 1;
    if (colon == item.npos) throw Error("it takes NAME:VALUE, with commas between inputs");
    pairs[quote == item.npos ? item.substr(0, colon) : item.substr(1, quote - 1)] = item.substr(colon + 1);
  }
  return pairs;
}

using Shapes = std::map<std::string, Sizes>;

void add_shapes(const std::string& text, Shapes& shapes) {
  for (const auto& [name, value] : to_pairs(text)) {
    const std::optional<Sizes> sizes = parse_sizes(value);
    if (!sizes) throw Error("it takes shapes such as x:1x3x224x224, with commas between inputs");
    shapes[name] = *sizes;
  }
}

class Translator {
 public:
  explicit Translator(Settings& settings) : settings_(settings) {}

  std::vector<std::string> take(const std::vector<std::string>& arguments) {
    std::vector<std::string> others;
    for (size_t index = 0; index < arguments.size(); ++index) {
      const std::string& argument = arguments[index];
      // Ours takes a count, and trtexec's nothing.
      const bool counts_threads =
          argument == "--threads" && index + 1 < arguments.size() && is_whole_number(arguments[index + 1]);
      try {
        if (counts_threads || !argument.starts_with("--") || !apply(argument.substr(2))) others.push_back(argument);
      } catch (const Error& error) {
        throw Error(std::format("{}: {}", argument, error.what()));
      }
    }
    settle_profiles();
    // Of those that trtexec would be allowed, the narrowest.
    for (const char* precision : {"noTF32", "bf16", "fp16", "best", "fp8", "int8"}) {
      if (!switches_.contains(precision)) continue;
      settings_.precision = precision;
      if (settings_.precision == "noTF32") settings_.precision = "fp32";
      if (settings_.precision == "best") settings_.precision = "fp16";
    }
    if (!ignored_.empty())
      std::println(stderr, "tensorkiln: no effect here: {:s}", ignored_ | std::views::join_with(' '));
    return others;
  }

 private:
  bool apply(const std::string& flag) {
    const size_t equals = flag.find('=');
    const std::string name = flag.substr(0, equals);
    const std::string value = equals == flag.npos ? "" : flag.substr(equals + 1);
    if (kRefused.contains(name)) throw Error(std::string(kRefused.at(name)));
    // With other values, these three are our own.
    if ((name == "device" || name == "profile") && !is_whole_number(value)) return false;
    if (name == "threads" && !value.empty()) return false;

    if (kWithoutEffect.contains(" " + name + " ")) {
      ignored_.push_back("--" + name);
    } else if (const auto action = with_values_.find(name); action != with_values_.end()) {
      if (value.empty()) throw Error(std::format("write --{}=VALUE", name));
      action->second(value);
    } else {
      return value.empty() && apply_switch(name);
    }
    return true;
  }

  bool apply_switch(const std::string& name) {
    if (name == "skipInference" || name == "buildOnly") return settings_.skips_runs = true;
    if (name == "includeDataTransfers") return settings_.from_host = true;
    if (name == "dumpProfile") return settings_.profile = true;
    if (name == "dumpLayerInfo") return settings_.steps = true;
    if (name == "dumpOutput") return settings_.prints_outputs = true;
    if (name == "noDataTransfers") settings_.times_transfers = false;
    if (name == "noBuilderCache") settings_.cache_dir = "";
    switches_.insert(name);
    constexpr std::array kOthers{"noDataTransfers", "noBuilderCache", "noTF32", "bf16", "fp16", "best", "fp8", "int8"};
    return std::ranges::contains(kOthers, name);
  }

  /// A bound that is not given is the optimum. A model with no profile is tuned for the shapes that it is run at.
  void settle_profiles() {
    if (profiles_.empty() && !loads_engine_ && !settings_.run_shapes.empty()) profiles_[0][1] = settings_.run_shapes;
    for (auto& [number, given] : profiles_) {
      auto& [minimum, optimum, maximum] = given;
      optimum.insert(maximum.begin(), maximum.end());
      optimum.insert(minimum.begin(), minimum.end());
      minimum.insert(optimum.begin(), optimum.end());
      maximum.insert(optimum.begin(), optimum.end());
      auto& profile = settings_.profiles.emplace_back();
      for (const auto& [name, best] : optimum) {
        if (minimum[name].size() != best.size() || maximum[name].size() != best.size())
          throw Error(std::format("--minShapes, --optShapes and --maxShapes give \"{}\" different ranks", name));
        profile[name] = {minimum[name], best, maximum[name]};
      }
      if (number == used_profile_) settings_.run_shapes.insert(optimum.begin(), optimum.end());
    }
    if (used_profile_ > 0 && settings_.run_shapes.empty())
      throw Error("--useProfile: an engine finds the profile from its inputs. Give their shapes with --shapes");
  }

  void load_inputs(const std::string& value) {
    for (const auto& [name, path] : to_pairs(value)) {
      if (has_extension(path, ".npy")) {
        settings_.inputs.push_back(std::format("{}={}", name, path));
      } else {
        settings_.raw_inputs[name] = path;
      }
    }
  }

  void set_table(const std::string& path) {
    if (std::string start; std::ifstream(path) >> start && start.starts_with("TRT-"))
      throw Error("this is TensorRT's cache, with the scales of its own layers. Calibrate again with --samples");
    settings_.calibration_table = path;
  }

  void pin_layers(const std::string& value) {
    for (const auto& [name, precision] : to_pairs(value)) {
      if (precision == "fp32") {
        settings_.keep_fp32.push_back(name);
      } else {
        ignored_.push_back(std::format("--layerPrecisions={}:{}", name, precision));
      }
    }
  }

  void set_percentiles(const std::string& value) {
    settings_.percentiles.clear();
    for (const std::string& each : split(value, ',')) settings_.percentiles.push_back(to_number(each, 0, 100));
  }

  void set_iterations(const std::string& value) {
    settings_.runs = to_count(value, 1, 100'000'000);
    settings_.seconds = settings_.seconds.value_or(3);  // trtexec runs until both are reached.
  }

  using Text = const std::string&;
  using Action = std::function<void(Text)>;
  static Action into(std::string& field) {
    return [&field](Text value) { field = value; };
  }

  Settings& settings_;
  std::map<int, std::array<Shapes, 3>> profiles_;
  int profile_ = 0;
  int used_profile_ = 0;
  bool loads_engine_ = false;
  std::set<std::string> switches_;
  std::vector<std::string> ignored_;
  const std::map<std::string, Action> with_values_{
      {"onnx", into(settings_.path)},
      {"loadEngine", [this](Text value) { settings_.path = value, loads_engine_ = true; }},
      {"saveEngine", into(settings_.output)},
      {"minShapes", [this](Text value) { add_shapes(value, profiles_[profile_][0]); }},
      {"optShapes", [this](Text value) { add_shapes(value, profiles_[profile_][1]); }},
      {"maxShapes", [this](Text value) { add_shapes(value, profiles_[profile_][2]); }},
      {"shapes", [this](Text value) { add_shapes(value, settings_.run_shapes); }},
      {"profile", [this](Text value) { profile_ = to_count(value, 0, 1000); }},
      {"useProfile", [this](Text value) { used_profile_ = to_count(value, 0, 1000); }},
      {"device", [this](Text value) { settings_.device = "cuda:" + value; }},
      {"calib", [this](Text value) { set_table(value); }},
      {"layerPrecisions", [this](Text value) { pin_layers(value); }},
      {"loadInputs", [this](Text value) { load_inputs(value); }},
      {"warmUp", [this](Text value) { settings_.warmup_ms = to_number(value, 0, 1e8); }},
      {"iterations", [this](Text value) { set_iterations(value); }},
      {"infStreams", [this](Text value) { settings_.streams = to_count(value, 1, 256); }},
      {"percentile", [this](Text value) { set_percentiles(value); }},
      {"exportTimes", into(settings_.times_file)},
      {"exportProfile", into(settings_.profile_file)},
      {"exportLayerInfo", into(settings_.steps_file)},
      {"exportOutput", into(settings_.outputs_file)},
  };
};

}  // namespace

std::vector<std::string> take_trtexec_flags(const std::vector<std::string>& arguments, Settings& settings) {
  return Translator(settings).take(arguments);
}

}  // namespace kiln::cli
