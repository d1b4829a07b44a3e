// The fuzz targets, in one program: `fuzzer --target=NAME`, then libFuzzer's own arguments. A target whose model is
// several files takes a message with one field for each.
#include <sched.h>

#include <cstdlib>
#include <filesystem>
#include <format>
#include <fstream>
#include <map>
#include <print>

#include "exercise.h"
#include "npy.h"
#include "sealing.h"
#include "shapes.h"

namespace kiln::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr const char* kShapedGraph = R"(
%x = input "x" f32[batch, height, width, 3]
%y = input "y" f32[rows, 2]
%f = constant f32[1, 1, 1, 3] {1, 2, 3}
%w = constant f32[2, 2] {1, 2, 3, 4}
%c = conv %x, %f groups=1 strides=(2, 2) dilations=(1, 1) before=[1, 1] after=[1, 1]
%p = matmul %y, %w
%s = reduce %p combine=add axes=(0)
output "c" %c
output "s" %s
)";

struct Folder {
  Folder() {
    if (mkdtemp(path.data()) == nullptr) std::abort();
    fs::create_directory(path + "/variables");
  }
  ~Folder() { fs::remove_all(path); }

  std::string path = fs::temp_directory_path() / "tensorkiln-fuzz-XXXXXX";
};

std::string write(std::string_view name, std::string_view contents) {
  static const Folder folder;
  std::string path = std::format("{}/{}", folder.path, name);
  fs::remove(path);
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

Message files_in(std::string_view input, size_t least) {
  Message files = parse_message(input).value_or(Message());
  if (files.size() < least) files.resize(least);
  return files;
}

void onnx(std::string_view input) { exercise(write("model.onnx", input), input.size()); }

void graph_def(std::string_view input) { exercise(write("model.pb", input), input.size()); }

void saved_model(std::string_view input) {
  const Message files = files_in(input, 2);
  write("variables/variables.index", sealed_index(files[1].bytes));
  for (size_t shard = 0, count = files.size() - 2; shard < count; ++shard) {
    write(std::format("variables/variables.data-{:05}-of-{:05}", shard, count), files[2 + shard].bytes);
  }
  exercise(write("saved_model.pb", files[0].bytes), input.size());
}

void paddle(std::string_view input, std::string_view program) {
  const Message files = files_in(input, 2);
  write("model.pdiparams", files[1].bytes);
  exercise(write(program, files[0].bytes), input.size());
}

/// Takes a file, or a message of its sections, which can then change their lengths.
void engine(std::string_view input) {
  const std::optional<Message> sections = parse_message(input);
  exercise(write("model.kiln", sections ? engine_of(*sections) : sealed_engine(std::string(input))), input.size());
}

/// What is read must come back the same from the writer.
void npy(std::string_view input) {
  cli::HostArray array;
  try {
    array = cli::read_npy(write("array.npy", input));
  } catch (const Error&) {
    return;
  }
  const std::string copy = write("copy.npy", "");
  cli::write_npy(copy, array.view());
  const cli::HostArray again = cli::read_npy(copy);
  if (again.dtype != array.dtype || again.shape != array.shape || again.bytes != array.bytes) std::abort();
}

/// The shapes go on to build an engine, as the command's do.
void shapes(std::string_view input) try {
  static const std::string path =
      write("model.kiln", engine_of({{1, Field::Type::Sized, 0,
                                      serialize({{1, Field::Type::Varint, 1},
                                                 {2, Field::Type::Sized, 0, "graph"},
                                                 {3, Field::Type::Sized, 0, kShapedGraph}})}}));
  cli::Settings settings;
  for (const std::string& text : cli::split(input, ' ')) cli::add_shape(text, settings);
  std::vector<kiln_shape_range> ranges;
  for (const auto& [name, range] : settings.profiles.front()) {
    ranges.push_back(
        {name.c_str(), range.optimum.size(), range.minimum.data(), range.optimum.data(), range.maximum.data()});
  }
  const kiln_profile profile{ranges.data(), ranges.size()};
  const Engine built =
      Engine::load(path, {.device = "cpu", .profiles = &profile, .profile_count = 1, .threads = 1, .cache_dir = ""});
  std::vector<Array> inputs;
  for (const Port& port : built.inputs())
    inputs.push_back(array(port.name, nullptr, port.dtype, {port.optimum, port.rank}));
  built.memory(inputs);
} catch (const Error&) {
  return;
}

const std::map<std::string_view, void (*)(std::string_view)> kTargets{
    {"onnx", onnx},
    {"graph_def", graph_def},
    {"saved_model", saved_model},
    {"paddle_legacy", [](std::string_view input) { paddle(input, "model.pdmodel"); }},
    {"paddle_json", [](std::string_view input) { paddle(input, "model.json"); }},
    {"engine", engine},
    {"npy", npy},
    {"shapes", shapes}};

void (*target)(std::string_view) = nullptr;

/// With one core the library starts no threads, which are slow under the sanitizers and blur the coverage.
void keep_to_one_core() {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(sched_getcpu(), &cores);
  sched_setaffinity(0, sizeof cores, &cores);
}

}  // namespace
}  // namespace kiln::fuzz

/// A tensor that is merely large fails to be allocated, as on a small machine. A container that large is a finding.
extern "C" const char* __asan_default_options() {  // NOLINT(bugprone-reserved-identifier)
  return "allocator_may_return_null=1:max_allocation_size_mb=64:quarantine_size_mb=32:malloc_context_size=2:handle_"
         "abort=1";
}

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  using namespace kiln::fuzz;
  for (const std::string_view argument : std::span(*arguments, *count)) {
    for (const auto& [name, function] : kTargets) {
      if (argument == std::format("--target={}", name)) target = function;
    }
  }
  if (target == nullptr) {
    for (const auto& [name, function] : kTargets) std::println(stderr, "Give --target={}", name);
    std::exit(2);
  }
  keep_to_one_core();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  kiln::fuzz::target({reinterpret_cast<const char*>(data), size});
  return 0;
}
