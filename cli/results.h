// What the commands have to say, as JSON and as text.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>

#include "session.h"

namespace kiln::cli {

using Json = nlohmann::ordered_json;

/// Names from a model need not be UTF-8, so invalid bytes are replaced.
std::string to_text(const Json& json, int indent = 2);
void print_json(const Json& json);
/// Refuses to replace the model or an input.
void write_file(const std::string& path, std::string_view text, const Settings& settings);
/// Fails at once if `write_file` is sure to.
void check_writable(const std::string& path, const Settings& settings);
/// The same for an engine file, which may replace the one that it was built from.
void check_engine_path(const std::string& path, Settings settings);

/// In any case.
bool has_extension(const std::filesystem::path& path, const char* extension);
/// The last part of the model's path.
std::filesystem::path model_name(const Settings& settings);
/// The device, the precision, and the inputs' shapes.
Json describe_run(const Session& session);
/// The engine's report on these inputs: see docs/report.md. With a model's path, it accounts for that model's nodes.
Json report_on(const Engine& engine, const std::vector<Array>& inputs, const char* model = nullptr);
Json list_steps(const Engine& engine);
void print_steps(const Engine& engine);
/// Writes the file of --exportLayerInfo, if it was asked for.
void export_steps(const Engine& engine, const Settings& settings);

}  // namespace kiln::cli
