#include <tensorkiln/tensorkiln.h>

#include <CLI/CLI.hpp>

#include "commands.h"

namespace kiln::cli {
namespace {

void add_device(CLI::App& command, Settings& settings) {
  command.add_option("-d,--device", settings.device, "auto, cpu, cuda or cuda:N")->capture_default_str();
}

/// A command that builds an engine from its first argument.
CLI::App& add_command(CLI::App& app, Settings& settings, const char* name, void (*action)(const Settings&),
                      const char* help) {
  CLI::App& command = *app.add_subcommand(name, help)->callback([&settings, action] { action(settings); });
  command.add_option("model", settings.path, "A model (ONNX, Paddle or TensorFlow) or an engine file")->required();
  add_device(command, settings);
  command.add_option("-p,--precision", settings.precision,
                     "fp32, tf32, fp16 or bf16; by default an engine's own, else fp32");
  command.add_option("-s,--shape", settings.shapes, "Tune for NAME=8x128, or NAME=MINIMUM:OPTIMUM:MAXIMUM; repeatable")
      ->allow_extra_args(false);
  command.add_option("-t,--threads", settings.threads, "For the CPU; by default every core");
  command.add_option_function<std::string>(
      "--cache-dir", [&settings](const std::string& folder) { settings.cache_dir = folder; },
      "For compiled kernels and tuning results; \"\" for none");
  command.add_flag("-q,--quiet", settings.quiet, "Log only warnings");
  command.add_flag("-v,--verbose", settings.verbose, "Log everything");
  return command;
}

void add_inputs(CLI::App& command, Settings& settings) {
  command.add_option("-i,--input", settings.inputs, "NAME=FILE.npy, or files alone in the model's order; repeatable")
      ->allow_extra_args(false);
}

void add_commands(CLI::App& app, Settings& settings) {
  add_command(app, settings, "build", build, "Build an engine file")
      .add_option("-o,--output", settings.output, "By default the model's name with .kiln, in this folder");

  CLI::App& running =
      add_command(app, settings, "run", run, "Run on .npy files, and write a .npy file for each output");
  add_inputs(running, settings);
  running.add_option("-o,--output", settings.output, "The folder for the outputs; by default this one");

  CLI::App& timing = add_command(app, settings, "bench", bench, "Time runs, on made-up inputs where none are given");
  add_inputs(timing, settings);
  timing.add_option("--warmup", settings.warmup, "Runs before the timing")
      ->check(CLI::Range(0, 100'000'000))
      ->capture_default_str();
  timing.add_option("-n,--runs", settings.runs, "Timed runs")->check(CLI::Range(1, 100'000'000))->capture_default_str();
  timing.add_flag("--profile", settings.profile, "Give each step's time, bytes and operations");
  timing.add_flag("--from-host", settings.from_host, "Include the copies to and from the GPU");
  timing.add_flag("--json", settings.json, "Print JSON");

  CLI::App& inspecting = add_command(app, settings, "inspect", inspect, "Show the inputs, outputs and steps");
  inspecting.add_flag("--steps", settings.steps, "List the steps");
  inspecting.add_flag("--graph", settings.graph, "Print only the graph");
  inspecting.add_flag("--lowered", settings.lowered, "Print only the graph, fused into steps");

  add_device(*app.add_subcommand("doctor", "Check the devices and their libraries")->callback([&settings] {
    doctor(settings);
  }),
             settings);
}

}  // namespace
}  // namespace kiln::cli

int main(int count, char** arguments) try {
  kiln::cli::Settings settings;
  CLI::App app("Compiles a trained network into a fast engine for any input shape.", "tensorkiln");
  app.set_version_flag("--version", std::string("tensorkiln ") + kiln_version());
  app.require_subcommand(0, 1);
  kiln::cli::add_commands(app, settings);
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (!app.get_subcommands().empty()) return 0;
  std::fputs(app.help().c_str(), stderr);
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tensorkiln: error: %s\n", error.what());
  return 1;
}
