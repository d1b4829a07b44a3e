#include "cuda/generate/epilogue.h"

#include "cuda/generate/emitter.h"

namespace kiln::cuda {

Kernel with_epilogue(const Problem& problem, const Size& columns, int width, std::string entry, std::string_view header,
                     std::string_view definitions) {
  return with_epilogue(problem, columns, width, std::move(entry), header,
                       [&](Writer&) { return std::string(definitions); });
}

Kernel with_epilogue(const Problem& problem, const Size& columns, int width, std::string entry, std::string_view header,
                     const std::function<std::string(Writer&)>& definitions) {
  Emitter emitter(problem, width, true);
  Writer& writer = emitter.writer();
  const Value result = problem.region.anchor()->output();
  const Size rows = floor_divide(result.count(), columns);
  const Size row = writer.variable({"row", Stage::Loading}, rows);
  const Size packet = writer.variable(code("quotient(column, {})", width), *divide_exactly(columns, width));
  const Index index = emitter.indexer().reshape({row, packet * width + writer.lane()}, {rows, columns}, result.shape());

  emitter.define(result, code("{}[{}]", Code{"sums", Stage::Late}, writer.print(writer.lane())));
  for (int output = 0; output < problem.region.node().output_count(); ++output) {
    emitter.compute_output(output, index, result.shape());
  }
  emitter.store_outputs();

  // `operands` repeats the first stage for the sake of its indices. The compiler drops the loads, which it does not
  // use.
  const std::string epilogue =
      format(R"(struct Epilogue {{
  const Arguments& arguments;
  static constexpr int width = kLanes;
  struct Constants {{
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

  __forceinline__ void store(const Constants& constants, const Operands& operands, int row, int column,
                             const float (&sums)[width]) const {{
{4}  }}
}};

)",
             writer.members(Stage::Early), writer.members(Stage::Loading), writer.statements(Stage::Early),
             writer.statements(Stage::Loading), writer.statements(Stage::Late));
  return writer.finish(std::move(entry), header, epilogue + definitions(writer));
}

}  // namespace kiln::cuda
