#pragma once

#include <set>

#include "import/tensorflow/checkpoint.h"
#include "import/tensorflow/flow.h"

namespace kiln::tensorflow {

inline bool is_variable(std::string_view op) { return op == "VarHandleOp" || op == "VariableV2" || op == "Variable"; }

/// Finds each variable's key in the checkpoint as TensorFlow's own loader does: from the graph that restores them.
class Variables {
 public:
  Variables(const Model& model, Flow& flow, const std::string& model_path);

  /// Gives a value to the placeholder of a variable's handle.
  void assign(Site placeholder, Tensor value) { assigned_.insert_or_assign(placeholder, std::move(value)); }
  bool is_assigned(Site site) const { return assigned_.contains(site); }
  bool is_changed(Site site) const { return changed_.contains(site); }
  /// Fails if the variable has no stored value, or if the model changes it.
  Tensor read(Site variable);

 private:
  std::string model_path_;
  std::optional<Checkpoint> checkpoint_;
  std::map<Site, std::string_view> keys_;
  std::map<Site, Tensor> assigned_;
  std::set<Site> changed_;
};

}  // namespace kiln::tensorflow
