#include <unistd.h>

#include <tensorkiln/operator.h>

#include <CLI/CLI.hpp>
#include <tensorkiln/tensorkiln.hpp>

#include "shapes.h"
#include "trtexec.h"

namespace kiln::cli {
namespace {

void add_shared(CLI::App& command, Settings& settings) {
  command.add_option("-d,--device", settings.device, "auto, cpu, cuda or cuda:N")->capture_default_str();
  command.add_flag("--json", settings.json, "Print the results as JSON");
}

/// A command that builds an engine from its first argument.
CLI::App& add_command(CLI::App& app, Settings& settings, const char* name, void (*action)(const Settings&),
                      const char* help) {
  CLI::App& command = *app.add_subcommand(name, help)->callback([&settings, action] { action(settings); });
  command.add_option("model", settings.path, "A model (ONNX, Paddle or TensorFlow) or an engine file")->required();
  add_shared(command, settings);
  command.add_option("-p,--precision", settings.precision,
                     "fp32, tf32, fp16, bf16, int8, fp8 or auto; by default an engine's own, else fp32");
  command
      .add_option("--samples", settings.samples,
                  "NAME=FOLDER of .npy files, for int8, fp8 and auto; once for each input")
      ->allow_extra_args(false);
  command.add_option("--keep-fp32", settings.keep_fp32, "A node's name, a pattern with *, or op:Conv; repeatable")
      ->allow_extra_args(false);
  command.add_option("--tolerance", settings.tolerance, "The relative error allowed, for auto and for verify")
      ->check(CLI::PositiveNumber.description(""));
  command.add_option("--calibration", settings.calibration, "minmax (the default), entropy or percentile[:99.99]");
  command.add_option("--calibration-table", settings.calibration_table,
                     "Written after calibrating, or read in its place");
  const auto add_shapes = [&settings](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) add_shape(text, settings);
  };
  command
      .add_option_function<std::vector<std::string>>("-s,--shape", add_shapes,
                                                     "Tune for NAME=8x128, or NAME=MINIMUM:OPTIMUM:MAXIMUM; repeatable")
      ->allow_extra_args(false);
  command.add_flag("--ignore-padding", settings.ignore_padding, "Outputs at masked tokens are not wanted");
  command.add_flag("--ignore-stored-code", settings.ignore_stored_code, "Run no kernel that an engine file holds");
  command.add_option("--memory-limit", settings.memory_limit, "On working memory, such as 512MiB")
      ->transform(CLI::AsSizeValue(true).description(""));
  command.add_option("-t,--threads", settings.threads, "For the CPU; by default every core");
  command.add_option_function<std::string>(
      "--cache-dir", [&settings](const std::string& folder) { settings.cache_dir = folder; },
      "For compiled kernels and tuning results; \"\" for none");
  const auto load_operators = [](const std::vector<std::string>& paths) {
    for (const std::string& path : paths) check(kiln_load_operators(path.c_str()));
  };
  command
      .add_option_function<std::vector<std::string>>("--operators", load_operators,
                                                     "A shared library of custom operators; repeatable")
      ->allow_extra_args(false);
  command.add_option("--signature", settings.signature, "Of a SavedModel; by default the one that serves");
  command.add_option("--tags", settings.tags, "Of a SavedModel, with commas; by default serve");
  command.add_flag("-q,--quiet", settings.quiet, "Log only warnings");
  command.add_flag("-v,--verbose", settings.verbose, "Log everything");
  return command;
}

void add_inputs(CLI::App& command, Settings& settings) {
  command.add_option("-i,--input", settings.inputs, "NAME=FILE.npy, or files alone in the model's order; repeatable")
      ->allow_extra_args(false);
}

void add_bench(CLI::App& app, Settings& settings) {
  CLI::App& command = add_command(app, settings, "bench", bench, "Time runs, on made-up inputs where none are given");
  add_inputs(command, settings);
  const auto add_number = [&](const char* name, auto& field, const char* help, int least, int most) {
    command.add_option(name, field, help)->check(CLI::Range(1.0 * least, 1.0 * most).description(""));
  };
  add_number("--warmup-ms", settings.warmup_ms, "Untimed runs first, for this long; by default 200", 0, 100'000'000);
  add_number("--duration", settings.seconds, "Time runs for this many seconds; by default 3, unless -n is given", 0,
             1'000'000);
  add_number("-n,--runs", settings.runs, "Time at least this many runs on each stream; by default 10", 1, 100'000'000);
  add_number("--streams", settings.streams, "Runs at a time, each with a thread and a context; by default 1", 1, 256);
  command.add_flag("--profile", settings.profile,
                   "Give each step's time, bytes and operations against the device's limits");
  command.add_flag("--from-host", settings.from_host, "Include the copies to and from the GPU in every run");
  command.footer(std::string("Example: tensorkiln bench model.onnx -p fp16 -s x=8x3x224x224 --profile\n\n") +
                 kTrtexecHelp);
}

void add_commands(CLI::App& app, Settings& settings) {
  CLI::App& building = add_command(app, settings, "build", build, "Build an engine file");
  building.add_option("-o,--output", settings.output, "By default the model's name with .kiln, in this folder");
  // So that a whole line of trtexec's can be pasted.
  building.add_option("--duration", settings.seconds)->group("");
  building.add_option("--streams", settings.streams)->group("");
  building.footer(std::string("Example: tensorkiln build model.onnx -p fp16 -s x=8x3x224x224\n\n") + kTrtexecHelp);

  CLI::App& running =
      add_command(app, settings, "run", run, "Run on .npy files, and write a .npy file for each output");
  add_inputs(running, settings);
  running.add_option("-o,--output", settings.output, "The folder for the outputs; by default this one");
  running.footer("Example: tensorkiln run model.kiln -i x=pictures.npy -o results");

  add_bench(app, settings);

  CLI::App& inspecting = add_command(app, settings, "inspect", inspect, "Show the inputs, outputs and steps");
  inspecting.add_flag("--steps", settings.steps, "List the steps");
  inspecting.add_flag("--graph", settings.graph, "Print only the graph");
  inspecting.add_flag("--lowered", settings.lowered, "Print only the graph, fused into steps");
  inspecting.add_option("--html", settings.html, "Time each step, and write a page with the graph, times and memory");
  add_inputs(inspecting, settings);
  inspecting.footer("Example: tensorkiln inspect model.onnx -p fp16 --html report.html");

  CLI::App& verifying = add_command(app, settings, "verify", verify,
                                    "Compare with the reference, on made-up inputs where none are given");
  add_inputs(verifying, settings);
  verifying.footer("Example: tensorkiln verify model.onnx -p fp16 -i x=pictures.npy");

  // For the list of commands alone: `main` hands it to Python.
  app.add_subcommand("serve", "Serve over HTTP with the Open Inference Protocol, on Ray");

  CLI::App& checking = *app.add_subcommand("doctor", "Check the devices and their libraries");
  add_shared(*checking.callback([&settings] { doctor(settings); }), settings);
}

/// Hands over to the package of the Python that is on the path.
[[noreturn]] void serve(std::vector<char*> arguments) {
  static char python[] = "python3", module[] = "-mtensorkiln";
  arguments.insert(arguments.begin(), {python, module});
  arguments.push_back(nullptr);
  execvp(python, arguments.data());
  throw Error("`serve` needs python3, with tensorkiln and its extra [ray] installed");
}

/// The arguments for CLI11, which takes them last first. With no command, trtexec's flags mean `bench`.
std::vector<std::string> own_arguments(std::vector<std::string> arguments, Settings& settings) {
  const auto names_model = [](const std::string& each) {
    return each.starts_with("--onnx=") || each.starts_with("--loadEngine=");
  };
  if (std::ranges::any_of(arguments, names_model) && arguments[0].starts_with("--"))
    arguments.insert(arguments.begin(), "bench");
  if (!arguments.empty() && (arguments[0] == "build" || arguments[0] == "bench")) {
    arguments = take_trtexec_flags(arguments, settings);
    if (!settings.path.empty()) arguments.insert(arguments.begin() + 1, settings.path);
  }
  return {arguments.rbegin(), arguments.rend()};
}

}  // namespace
}  // namespace kiln::cli

int main(int count, char** arguments) try {
  if (count > 1 && std::string_view(arguments[1]) == "serve") kiln::cli::serve({arguments + 1, arguments + count});
  kiln::cli::Settings settings;
  CLI::App app("Compiles a trained network into a fast engine for any input shape.", "tensorkiln");
  app.set_version_flag("--version", std::string("tensorkiln ") + kiln_version());
  app.require_subcommand(0, 1);
  kiln::cli::add_commands(app, settings);
  try {
    app.parse(kiln::cli::own_arguments({arguments + 1, arguments + count}, settings));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category(), "cannot write the results");
  if (!app.get_subcommands().empty()) return 0;
  std::fputs(app.help().c_str(), stderr);
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tensorkiln: error: %s\n", error.what());
  return 1;
}
