// A tensor list is one tensor, with a row for each item. TensorFlow lets the first item that is stored settle their
// shape. Until then the list is blank: a scalar that holds its length.
#pragma once

#include "ir/graph.h"

namespace kiln::tensorflow {

inline bool is_blank(Value list) { return list.rank() == 0; }
/// A blank list becomes one of zeros. Any other stays as it is.
Value with_items_of(Value list, const Type& item);

}  // namespace kiln::tensorflow
