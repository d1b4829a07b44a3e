#include <filesystem>
#include <print>

#include "results.h"
#include "timing.h"

namespace kiln::cli {
namespace {

/// report/page.html with its style and script, around the place of its data.
constexpr std::string_view kPage[] = {
#include "page.inc"
};

void write(const Json& report, const Settings& settings) {
  std::string page(kPage[0]);
  // Inside a script element, only "<" can begin anything but text.
  for (const char letter : to_text(report, -1)) page += letter == '<' ? "\\u003c" : std::string_view(&letter, 1);
  write_file(settings.html, page += kPage[1], settings);
}

}  // namespace

void write_page(const Settings& settings) {
  check_writable(settings.html, settings);
  Json report{{"model", model_name(settings).string()}};
  std::optional<Session> session;
  try {
    session.emplace(settings);
  } catch (const Error& error) {
    report["failure"] = error.what();
    if (std::filesystem::exists(settings.path)) write(report, settings);
    throw;
  }
  session->make_up_inputs(settings);
  const Placed placed(*session);
  report.update(describe_run(*session));
  report["ms"] = percentile(time_briefly([&] { session->engine.run(placed.inputs); }), 50);
  report.update(report_on(session->engine, placed.inputs, settings.path.c_str()));
  report["notes"] = warnings_so_far();
  write(report, settings);
  if (settings.json) return print_json(report);
  std::println("{}", settings.html);
}

}  // namespace kiln::cli
