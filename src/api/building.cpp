// The C API's errors, devices, building and descriptions.
#include "api/handles.h"
#include "compiler/devices.h"

namespace kiln {
namespace {

static_assert(static_cast<int>(Severity::Progress) == KILN_PROGRESS &&
              static_cast<int>(Severity::Warning) == KILN_WARNING);

constexpr const char* kNoHostMemory = "out of host memory";

thread_local const char* last_error = "";

kiln_status note(const char* message, kiln_status status) noexcept try {
  thread_local std::string kept;
  last_error = kept.assign(message).c_str();
  return status;
} catch (const std::bad_alloc&) {
  last_error = kNoHostMemory;
  return KILN_OUT_OF_MEMORY;
}

kiln_status build(decltype(&Engine::load) how, const char* path, const kiln_options* options, kiln_engine** engine) {
  return guarded([&] {
    *required(engine, "engine") = nullptr;
    const auto is_cancelled = to_question(options != nullptr ? options->cancellation : kiln_cancellation{});
    const CancellationScope cancellation(is_cancelled);
    *engine = new kiln_engine(how(required(path, "path"), to_options(options)));
  });
}

}  // namespace

kiln_status report_exception() noexcept try { throw; } catch (const std::bad_alloc& error) {
  return note(typeid(error) == typeid(std::bad_alloc) ? kNoHostMemory : error.what(), KILN_OUT_OF_MEMORY);
} catch (const OutOfMemory& error) {
  return note(error.what(), KILN_OUT_OF_MEMORY);
} catch (const Cancelled& cancelled) {
  return note(cancelled.message.c_str(), KILN_CANCELLED);
} catch (const Overflow& error) {
  return note(error.what(), KILN_OVERFLOW);
} catch (const std::exception& error) {
  return note(error.what(), KILN_FAILED);
}

}  // namespace kiln

using kiln::guarded;
using kiln::required;

const char* kiln_last_error() { return kiln::last_error; }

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

void kiln_engine_free(kiln_engine* engine) { kiln::release(engine); }

const kiln_engine_info* kiln_engine_describe(const kiln_engine* engine) {
  if (engine == nullptr) return nullptr;
  if (engine->descriptions.awaits_variant()) guarded([&] { engine->descriptions.catch_up(); });
  return &engine->descriptions.latest();
}

kiln_status kiln_engine_graph(const kiln_engine* engine, int lowered, const char** text) {
  return guarded([&] {
    thread_local std::string graph;
    graph = required(engine, "engine")->engine->required_main()->graph_text(lowered != 0);
    *required(text, "text") = graph.c_str();
  });
}
