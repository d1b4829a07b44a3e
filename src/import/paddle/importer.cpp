// Decides which of the sizes that a model declares are binding. Paddle checks none of them, and scripts rely on that:
// PaddleOCR feeds 48 by 192 pictures to a classifier that declares 32 by 100.
#include "import/paddle/importer.h"

#include <algorithm>

#include "base/limits.h"
#include "import/paddle/converter.h"
#include "import/paddle/model.h"

namespace kiln::paddle {
namespace {

Axes departing_axes(const Program& program, const TypicalShapes& typical) {
  Axes axes;
  for (const Port& input : program.inputs) {
    const Integers declared = declaration_of(program, input.variable).shape;
    for (const auto& [name, shape] : typical) {
      for (size_t axis = 0; name == input.name && shape.size() == declared.size() && axis < shape.size(); ++axis) {
        if (std::min(declared[axis], shape[axis]) >= 0 && shape[axis] != declared[axis])
          axes.emplace(input.variable, axis);
      }
    }
  }
  return axes;
}

/// Those of the inputs that are any number of pictures of one size. A model that is static throughout is meant to be.
Axes picture_axes(const Program& program) {
  Axes axes;
  for (const Port& input : program.inputs) {
    const Integers shape = declaration_of(program, input.variable).shape;
    if (shape.size() != 4 || shape[0] >= 0 || std::min({shape[1], shape[2], shape[3]}) < 0) continue;
    axes.insert({{input.variable, 2}, {input.variable, 3}});
  }
  return axes;
}

/// Whether the graph asks no more of those axes than to be large enough, which their declared sizes are.
bool takes_any_size(const Graph& graph, const Program& program, const Axes& axes) {
  Bindings declared;
  for (const auto& [variable, axis] : axes) {
    const size_t input = std::ranges::find(program.inputs, variable, &Port::variable) - program.inputs.begin();
    const int64_t size = declaration_of(program, variable).shape[axis];
    if (const std::string* symbol = graph.inputs()[input].shape()[axis].symbol_name()) declared[*symbol] = {size, size};
  }
  return std::ranges::all_of(graph.requirements(), [&](const Requirement& requirement) {
    const auto is_mentioned = [&](const auto& symbol) {
      return requirement.left.depends_on(symbol.first) || requirement.right.depends_on(symbol.first);
    };
    return std::ranges::none_of(declared, is_mentioned) ||
           (requirement.relation == Requirement::Relation::AtMost && requirement.holds(declared));
  });
}

Conversion convert_loosely(const Model& model, const InputHints& hints, TypicalShapes typical) {
  for (const auto& [name, hint] : hints) {
    Integers& shape = typical.emplace(name, Integers())->second;
    for (const InputAxis& axis : hint.shape) shape.push_back(axis.size);
  }
  const Axes asked = departing_axes(model.program, typical), pictures = picture_axes(model.program);
  if (!pictures.empty()) {
    Axes both = asked;
    both.insert(pictures.begin(), pictures.end());
    Conversion loose = convert_program(model.program, model.parameters, hints, both);
    if (loose.blockers.empty() && takes_any_size(*loose.graph, model.program, pictures)) return loose;
  }
  return convert_program(model.program, model.parameters, hints, asked);
}

}  // namespace
}  // namespace kiln::paddle

std::unique_ptr<kiln::Graph> kiln::import_paddle(const std::string& path, const InputHints& hints,
                                                 const TypicalShapes& typical) {
  const Allowance allowance;
  paddle::Conversion conversion;
  paddle::with_model(path, [&](const paddle::Model& model) {
    conversion = paddle::convert_loosely(model, hints, typical);
    conversion.blockers.finish(*conversion.graph);
  });
  return std::move(conversion.graph);
}
