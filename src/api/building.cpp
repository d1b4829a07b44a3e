// The C API's errors, devices, building and descriptions.
#include "api/handles.h"
#include "compiler/devices.h"
#include "ir/control.h"
#include "ir/region.h"
#include "runtime/schedule.h"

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

/// Spells an engine out in C structs.
class Describer {
 public:
  Describer(const Engine& engine, std::vector<std::shared_ptr<void>>& kept) : engine_(engine), kept_(kept) {}

  kiln_engine_info describe() {
    const Signature& signature = engine_.main()->signature();
    std::vector<kiln_step> steps;
    for (const auto& [node, method] : engine_.main()->steps()) {
      if (is_control(node)) {
        steps.push_back({keep(to_string(node->op())), keep(method), keep(to_string(node->output().type())),
                         keep(node->origin().name)});
        continue;
      }
      const Region region(*node);
      const Node& main = region.anchor() != nullptr ? *region.anchor() : *node;
      steps.push_back(
          {keep(region.summary()), keep(method), keep(to_string(node->output().type())), keep(main.origin().name)});
    }
    return {keep(device_name(engine_.backend()->device())),
            keep(to_string(engine_.precision())),
            describe(signature.inputs()),
            signature.inputs().size(),
            describe(signature.outputs()),
            signature.outputs().size(),
            keep(steps),
            steps.size()};
  }

 private:
  const kiln_port* describe(const std::vector<Port>& ports) {
    std::vector<kiln_port> described;
    for (const auto& [name, type] : ports) {
      Integers shape;
      std::vector<const char*> sizes;
      for (const Size& size : type.shape) {
        shape.push_back(size.is_constant() ? size.constant() : -1);
        sizes.push_back(keep(to_string(size)));
      }
      described.push_back({name.c_str(), static_cast<kiln_dtype>(type.dtype), shape.size(), keep(shape), keep(sizes),
                           keep(largest_shape(type.shape, engine_.main()->optimum()))});
    }
    return keep(described);
  }

  template <typename List>
  const typename List::value_type* keep(const List& list) {
    const auto copy = std::make_shared<List>(list);
    kept_.push_back(copy);
    return copy->data();
  }

  const Engine& engine_;
  std::vector<std::shared_ptr<void>>& kept_;
};

}  // namespace

void set_last_error(const char* message) noexcept { last_error = message; }

}  // namespace kiln

using kiln::guarded;
using kiln::required;

kiln_engine::kiln_engine(std::unique_ptr<kiln::Engine> built) : engine(std::move(built)) {
  info = kiln::Describer(*engine, kept).describe();
}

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

void kiln_engine_free(kiln_engine* engine) { delete engine; }

const kiln_engine_info* kiln_engine_describe(const kiln_engine* engine) {
  return engine == nullptr ? nullptr : &engine->info;
}

kiln_status kiln_engine_graph(const kiln_engine* engine, int lowered, const char** text) {
  return guarded([&] {
    thread_local std::string graph;
    graph = required(engine, "engine")->engine->main()->graph_text(lowered != 0);
    *required(text, "text") = graph.c_str();
  });
}
