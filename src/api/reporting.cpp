#include "api/handles.h"
#include "compiler/formats.h"
#include "compiler/report.h"

kiln_status kiln_engine_report(const kiln_engine* engine, const kiln_request* request, const char* model,
                               const char** json) {
  using namespace kiln;
  return guarded([&] {
    thread_local std::string text;
    std::vector<Argument> arguments;
    const Request given = to_request(*required(request, "request"), arguments);
    const auto variant = required(engine, "engine")->engine->variant_for(given);
    const std::unique_ptr<Graph> source =
        model == nullptr || is_engine_file(model)
            ? variant->file().graph()
            : import_graph(model, variant->facilities().options, variant->file().assumptions);
    text = report(*variant, given, *source);
    *required(json, "json") = text.c_str();
  });
}
