#include "cuda/generate/epilogue.h"

#include "cuda/generate/emitter.h"
#include "cuda/generate/overflow.h"

namespace kiln::cuda {
namespace {

/// The members that say which sums are read or written, and where they lie.
std::string describe_sums(Emitter& emitter) {
  const Region& region = emitter.region();
  const Values outputs = region.body().output_values();
  std::vector<Code> addresses;
  Size per_row = 0;
  for (const Node* reduce : region.reductions()) {
    if (region.has_row_totals()) {
      emitter.define(reduce->output(), {format("totals.values[{}]", addresses.size()), Stage::Late});
      addresses.push_back(emitter.writer().input(region.input_index(view_of(reduce->input(0)).base)));
      per_row = reduce->input(0).size(-1);
    } else {
      addresses.push_back(emitter.writer().output(std::ranges::find(outputs, reduce->output()) - outputs.begin()));
      per_row = floor_divide(region.anchor()->output().size(-1), kSummedRun);
    }
  }
  std::string members =
      format("  static constexpr int sums_read = {}, sums_written = {}, sums_per_row = {};\n",
             region.has_row_totals() ? addresses.size() : 0, region.has_run_sums() ? addresses.size() : 0, per_row);
  if (addresses.empty()) return members;
  return members + format("  auto* sums(int which) const {{ return which == 0 ? {} : {}; }}\n", addresses.front(),
                          addresses.back());
}

std::string sum_runs(Emitter& emitter, const Index& index) {
  const Region& region = emitter.region();
  std::vector<Code> parts;
  for (const Node* reduce : region.reductions()) {
    parts.push_back(emitter.sum_lanes(reduce->input(0), index, region.anchor()->output().shape()));
  }
  return join(parts);
}

std::string define_epilogue(Emitter& emitter, const Size& columns, Results results) {
  Writer& writer = emitter.writer();
  const Region& region = emitter.region();
  const int width = writer.lanes();
  const Value result = region.anchor()->output();
  const Size rows = floor_divide(result.count(), columns);
  const Size row = writer.variable({"row", Stage::Loading}, rows);
  const Size packet = writer.variable(code("quotient(column, {})", width), *divide_exactly(columns, width));
  const Index index = emitter.indexer().reshape({row, packet * width + writer.lane()}, {rows, columns}, result.shape());

  emitter.define(result, code("{}[{}]", Code{"sums", Stage::Late}, writer.print(writer.lane())));
  const std::string sums = describe_sums(emitter);
  for (int output = 0; output < region.node().output_count(); ++output) {
    emitter.compute_output(output, index, result.shape());
  }
  const std::string run_sums = region.has_run_sums() ? sum_runs(emitter, index) : "";
  if (results != Results::Returned) emitter.store_outputs({}, true);
  if (results != Results::Stored) {
    const Value output = region.body().outputs()[0].value;
    Code value = emitter.value(output, emitter.indexer().reshape(index, result.shape(), output.shape()));
    if (results == Results::Both)
      value = code("scalar::cast<{}>({})", storage_name(region.node().output().dtype()), value);
    writer.write(code("sums[{}] = {}", writer.print(writer.lane()), value));
    if (results == Results::Returned && may_overflow(region, 0))
      writer.write(code("watch.peak.take(pack<Half>(sums))"));
  }
  const Code status = writer.status();

  // `operands` repeats the first stage for the sake of its indices. The compiler drops the loads, which it does not
  // use.
  return format(R"(struct Epilogue {{
  const Arguments& arguments;
  mutable Watch watch{{{{{11}}}}};
  static constexpr int width = kLanes, constant_registers = {7}, operand_registers = {8};
  static constexpr bool returns = {10};
{5}  struct Constants {{
{0}  }};
  struct Operands {{
{1}  }};

  __forceinline__ Constants constants(int column) const {{
  Constants constants;
{2}  return constants;
  }}

  __forceinline__ Operands operands(int row, int column) const {{
  const Constants constants = this->constants(column);
  Operands operands;
{3}  return operands;
  }}

  __forceinline__ RowSums store(const Constants& constants, const Operands& operands, int row, int column,
                             {9}float (&sums)[width], RowSums totals = {{}}) const {{
{4}  return {{{6}}};
  }}
}};

)",
                writer.members(Stage::Early), writer.members(Stage::Loading), writer.statements(Stage::Early),
                writer.statements(Stage::Loading), writer.statements(Stage::Late), sums, run_sums,
                emitter.loaded_registers(Stage::Early), emitter.loaded_registers(Stage::Loading),
                results == Results::Stored ? "const " : "", results != Results::Stored, status);
}

}  // namespace

Kernel with_epilogue(const Problem& problem, const Size& columns, int width, std::string entry, std::string_view header,
                     std::string_view definitions) {
  return with_epilogue(problem, columns, width, std::move(entry), header,
                       [&](Writer&) { return std::string(definitions); });
}

Kernel with_epilogue(const Problem& problem, const Size& columns, int width, std::string entry, std::string_view header,
                     const std::function<std::string(Writer&)>& definitions, Results results) {
  Emitter emitter(problem, width, true);
  const std::string epilogue = define_epilogue(emitter, columns, results);
  return emitter.writer().finish(std::move(entry), header, epilogue + definitions(emitter.writer()));
}

void add_sequel_epilogue(Writer& writer, const Size& columns, int width) {
  const Problem& host = writer.problem();
  const Problem problem{*host.sequel, host.architecture, host.precision, host.sizes, {}};
  Emitter emitter(problem, width, true);
  const std::string epilogue = define_epilogue(emitter, columns, Results::Stored);
  writer.add_sequel(emitter.writer(), epilogue);
}

}  // namespace kiln::cuda
