#include "import/tensorflow/variables.h"

#include "base/error.h"

namespace kiln::tensorflow {

Variables::Variables(const Model& model, Flow& flow, const std::string& model_path) : model_path_(model_path) {
  Names roots = model.initializers;
  for (const Port& output : model.outputs) roots.push_back(output.tensor);
  for (const Site writer : flow.writers(roots)) changed_.insert(flow.source(flow.input(writer, 0)).site);
  if (model.restore.empty()) return;
  std::map<Site, Names> restored_keys;
  for (const Site assignment : flow.writers({model.restore})) {
    const Edge value = flow.source(flow.input(assignment, 1));
    if (value.op() != "RestoreV2") continue;
    Names& keys = restored_keys[value.site];
    if (keys.empty()) {
      keys = parse_strings(flow.source(flow.input(value.site, 1)).site.node->field("value", kTensor).value_or(""));
    }
    if (value.index < keys.size()) keys_[flow.source(flow.input(assignment, 0)).site] = keys[value.index];
  }
}

Tensor Variables::read(Site variable) {
  if (changed_.contains(variable)) fail("the model changes this variable as it runs, and an engine keeps no state");
  if (is_assigned(variable)) return assigned_.at(variable);
  const auto key = keys_.find(variable);
  if (key == keys_.end()) fail("no value is stored for the variable. Freeze the graph, or export a SavedModel");
  if (!checkpoint_) checkpoint_.emplace(model_path_);
  return checkpoint_->read(key->second);
}

}  // namespace kiln::tensorflow
