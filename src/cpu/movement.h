// The steps that move elements of any type in ways that a view cannot express.
#pragma once

#include "cpu/builder.h"

namespace kiln::cpu {

void add_pad(Builder& builder, const Node& node);
void add_concat(Builder& builder, const Node& node);
void add_gather(Builder& builder, const Node& node);
void add_scatter(Builder& builder, const Node& node);
void add_nonzero(Builder& builder, const Node& node);

/// Writes the image `from` to `to`, moved along each spatial axis by `before`. What falls outside is cropped, and the
/// rest of `to` is zeros.
void add_image_copy(Builder& builder, const Array& from, const Array& to, const Shape& before);
/// A dense copy of the image with the window's padding made of zeros.
Array padded_image(Builder& builder, Value image, DType dtype, const Window& window);

}  // namespace kiln::cpu
