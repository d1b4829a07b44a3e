#include "cuda/generate/direct.h"

#include "eval/strided.h"

namespace kiln::cuda {
namespace {

/// Visits every index of `extents`. The last axes, as far as they are few elements, are written out; the rest are
/// loops.
void for_each_index(Writer& writer, const Shape& extents, const std::function<void(const Index&)>& visit) {
  constexpr int64_t kMostUnrolled = 9;
  const auto is_short = [&](size_t first) {
    const Size count = product(std::span(extents).subspan(first));
    return count.is_constant() && count.constant() <= kMostUnrolled;
  };
  Index index;
  while (!is_short(index.size())) index.push_back(writer.open_loop(extents[index.size()]));
  const size_t loops = index.size();
  const Integers unrolled = evaluate(std::span(extents).subspan(loops));
  const Integers strides = dense_strides(unrolled);
  for (int64_t position = 0; position < element_count(unrolled); ++position) {
    index.resize(loops);
    for (size_t axis = 0; axis < unrolled.size(); ++axis) index.emplace_back(position / strides[axis] % unrolled[axis]);
    visit(index);
  }
  for (size_t loop = 0; loop < loops; ++loop) writer.close_loop();
}

Code product_term(Emitter& emitter, const Node& matmul, const Index& index, const Size& depth) {
  const auto operand = [&](Value x, int depth_axis) {
    Index own(index.end() - x.rank(), index.end());
    own[x.rank() + depth_axis] = depth;
    for (int axis = 0; axis < x.rank() - 2; ++axis) {
      if (x.size(axis) == 1) own[axis] = 0;
    }
    return emitter.value(x, own);
  };
  const Code left = operand(matmul.input(0), -1);
  return code("{} * {}", left, operand(matmul.input(1), -2));
}

/// A constant filter is stored with its output channels last, where the lanes find them side by side.
Code filter_element(Emitter& emitter, Value filter, const Size& channel, Index tap) {
  const Region& region = emitter.region();
  const View view = region.operand(1);
  const Value stored = region.outer(view.base);
  if (!stored.is_constant() || stored.count() != filter.count()) {
    tap.insert(tap.begin(), channel);
    return emitter.value(filter, tap);
  }
  const int64_t channels = filter.size(0).constant();
  const auto channels_last = [channels](const Tensor& elements) {
    const int64_t depth = elements.count() / channels;
    Tensor packed(elements.dtype(), {depth, channels});
    copy_strided(packed.shape(), byte_size(packed.dtype()), packed.data(), {channels, 1}, elements.data(), {1, depth});
    return packed;
  };
  const Code address =
      emitter.writer().constant({region.input_index(view.base), format("channels last {}", channels), channels_last});
  const Size position =
      emitter.indexer().flatten(tap, {filter.shape().begin() + 1, filter.shape().end()}) * channels + channel;
  return emitter.load(address, stored.dtype(), true, position, {});
}

/// `tap` has a coordinate for each spatial axis and then, for a convolution, the channel within the group.
Code window_term(Emitter& emitter, const Node& node, const Index& index, const Index& tap, const Code& identity) {
  const Window window = Window::from(node.attributes());
  const Value x = node.input(0);
  Index source = index;
  Guard inside;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Size shift = tap[axis] * window.dilations[axis] - window.before[axis];
    Size& coordinate = source[axis + 1];
    if (node.op() == Op::ConvTranspose) {
      const Size scaled = coordinate - shift;
      coordinate = floor_divide(scaled, window.strides[axis]);
      inside.push_back(coordinate * window.strides[axis] - scaled);
    } else {
      coordinate = coordinate * window.strides[axis] + shift;
    }
    inside = within(inside, coordinate, x.size(axis + 1));
  }
  if (node.op() == Op::Pool) {
    const Code element = emitter.value(x, source, inside);
    return code("({} ? {} : {})", emitter.condition(inside), element, identity);
  }
  const Value filter = node.input(1);
  const Size group = floor_divide(index.back(), floor_divide(filter.size(0), node.attributes().integer("groups")));
  source.back() = group * filter.size(-1) + tap.back();
  // The operand is a view, so it reads as zero outside.
  const Code element = emitter.value(x, source, inside);
  return code("{} * {}", element, filter_element(emitter, filter, index.back(), tap));
}

void define_row_totals(Emitter& emitter, Index index) {
  Writer& writer = emitter.writer();
  for (const Node* reduce : emitter.region().reductions()) {
    const Code total = code("{}[{}]", Code{writer.declare("float", writer.lanes(), code("0.0f")), Stage::Late},
                            writer.print(writer.lane()));
    index.back() = writer.open_loop(reduce->input(0).size(-1));
    writer.write(code("{} += {}", total, emitter.value(reduce->input(0), index)));
    writer.close_loop();
    emitter.define(reduce->output(), total);
  }
}

Shape summed_extents(const Node& anchor) {
  if (anchor.op() == Op::MatMul) return {anchor.input(0).size(-1)};
  if (anchor.op() == Op::Pool) return to_shape(anchor.attributes().integers("extent"));
  return {anchor.input(1).shape().begin() + 1, anchor.input(1).shape().end()};
}

}  // namespace

std::vector<Code> compute_directly(Emitter& emitter, const Node& anchor, const std::vector<Index>& indices) {
  Writer& writer = emitter.writer();
  const Op combine = anchor.op() == Op::Pool ? anchor.attributes().op("combine") : Op::Add;
  const std::string type = register_name(anchor.output().dtype());
  const Code identity = identity_of(combine, anchor.output().dtype());
  if (emitter.region().has_row_totals()) define_row_totals(emitter, indices.front());
  std::vector<Code> totals;
  for (size_t count = 0; count < indices.size(); ++count) {
    totals.push_back(
        code("{}[{}]", Code{writer.declare(type, writer.lanes(), identity), Stage::Late}, writer.print(writer.lane())));
  }
  for_each_index(writer, summed_extents(anchor), [&](const Index& tap) {
    for (size_t which = 0; which < indices.size(); ++which) {
      const Code term = anchor.op() == Op::MatMul ? product_term(emitter, anchor, indices[which], tap[0])
                                                  : window_term(emitter, anchor, indices[which], tap, identity);
      writer.write(code("{0} = scalar::{1}({0}, {2}({3}))", totals[which], combine, type, term));
    }
  });
  return totals;
}

}  // namespace kiln::cuda
