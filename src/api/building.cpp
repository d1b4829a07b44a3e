// The C API's errors, devices, building and descriptions.
#include "api/handles.h"
#include "compiler/devices.h"

namespace kiln {
namespace {

static_assert(static_cast<int>(Severity::Progress) == KILN_PROGRESS &&
              static_cast<int>(Severity::Warning) == KILN_WARNING);

thread_local std::string last_error;

kiln_status build(decltype(&Engine::load) how, const char* path, const kiln_options* options, kiln_engine** engine) {
  return guarded([&] {
    *required(engine, "engine") = nullptr;
    *engine = new kiln_engine(how(required(path, "path"), to_options(options)));
  });
}

}  // namespace

void set_last_error(const char* message) noexcept { last_error = message; }

}  // namespace kiln

using kiln::guarded;
using kiln::required;

const char* kiln_last_error() { return kiln::last_error.c_str(); }

const char* kiln_version() { return KILN_VERSION; }

kiln_status kiln_describe_device(const char* device, const char** description) {
  return guarded([&] {
    thread_local std::string text;
    text.clear();
    const auto backend = kiln::open_backend(required(device, "device"), kiln::EngineOptions().log);
    for (const auto& facts : {backend->describe(), backend->describe_libraries()}) {
      for (const auto& [name, value] : facts) text += kiln::format("{}: {}\n", name, value);
    }
    *required(description, "description") = text.c_str();
  });
}

kiln_status kiln_compile(const char* path, const kiln_options* options, kiln_engine** engine) {
  return kiln::build(kiln::Engine::compile, path, options, engine);
}

kiln_status kiln_load(const char* path, const kiln_options* options, kiln_engine** engine) {
  return kiln::build(kiln::Engine::load, path, options, engine);
}

kiln_status kiln_engine_save(const kiln_engine* engine, const char* path) {
  return guarded([&] { required(engine, "engine")->engine->save(required(path, "path")); });
}

kiln_status kiln_engine_refit(kiln_engine* engine, const kiln_array* weights, size_t count) {
  return guarded([&] {
    required(engine, "engine")->engine->refit(kiln::to_sample({weights, count}));
    engine->descriptions.refresh();
  });
}

kiln_status kiln_engine_refit_from(kiln_engine* engine, const char* path) {
  return guarded([&] {
    required(engine, "engine")->engine->refit(required(path, "path"));
    engine->descriptions.refresh();
  });
}

kiln_status kiln_engine_weights(const kiln_engine* engine, const kiln_port** weights, size_t* count) {
  return guarded([&] {
    thread_local kiln::Description description;
    const auto ports = kiln::replaceable_weights(required(engine, "engine")->engine->required_main()->file());
    description = {};
    *required(weights, "weights") = description.add(ports, nullptr);
    *required(count, "count") = ports.size();
  });
}

void kiln_engine_free(kiln_engine* engine) { delete engine; }

const kiln_engine_info* kiln_engine_describe(const kiln_engine* engine) {
  return engine == nullptr ? nullptr : &engine->descriptions.latest();
}

kiln_status kiln_engine_graph(const kiln_engine* engine, int lowered, const char** text) {
  return guarded([&] {
    thread_local std::string graph;
    graph = required(engine, "engine")->engine->required_main()->graph_text(lowered != 0);
    *required(text, "text") = graph.c_str();
  });
}
