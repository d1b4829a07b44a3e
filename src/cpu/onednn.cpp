#include "cpu/onednn.h"

#include <algorithm>
#include <limits>
#include <oneapi/dnnl/dnnl.hpp>

#include "base/error.h"
#include "cpu/epilogue.h"
#include "cpu/movement.h"

namespace kiln::cpu {
namespace {

using Layout = dnnl::memory::desc;

const dnnl::engine& engine() {
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);  // Outlives static programs.
  return *engine;
}

bool allows(dnnl::cpu_isa isa) {
  // Each value holds the bits of the instruction sets that it includes.
  const auto bits = static_cast<unsigned>(isa);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
}

dnnl::memory::data_type type_of(DType dtype) {
  using Type = dnnl::memory::data_type;
  return dtype == DType::BF16 ? Type::bf16 : dtype == DType::F16 ? Type::f16 : Type::f32;
}

Layout dense_layout(DType dtype, const Integers& shape) { return {shape, type_of(dtype), dense_strides(shape)}; }

/// Dense memory whose last axis is the channels, which oneDNN lists at `position`.
Layout channels_last(DType dtype, Integers shape, int position = 1) {
  Integers strides = dense_strides(shape);
  for (Integers* list : {&shape, &strides}) std::rotate(list->begin() + position, list->end() - 1, list->end());
  return {shape, type_of(dtype), strides};
}

/// Constant weights, packed in each layout that a primitive has asked for: one, unless sizes differ greatly.
class ReorderedWeights {
 public:
  ReorderedWeights(const Layout& plain, Tensor elements, WeightPool& pool)
      : pool_(pool), plain_(std::move(elements)), source_(plain, engine(), plain_.data()) {}

  dnnl::memory in_layout(const Layout& layout) {
    const std::scoped_lock lock(mutex_);
    for (const auto& [memory, storage] : packed_) {
      if (memory.get_desc() == layout) return memory;
    }
    std::shared_ptr<void> storage = pool_.allocate(static_cast<int64_t>(layout.get_size()));
    dnnl::memory packed(layout, engine(), storage.get());
    dnnl::stream stream(engine());
    dnnl::reorder(source_, packed).execute(stream, source_, packed);
    stream.wait();
    packed_.emplace_back(packed, std::move(storage));
    source_ = packed;
    plain_ = {};
    return packed;
  }

 private:
  WeightPool& pool_;
  std::mutex mutex_;
  Tensor plain_;
  dnnl::memory source_;
  std::vector<std::pair<dnnl::memory, std::shared_ptr<void>>> packed_;
};

class LibraryProduct {
 public:
  LibraryProduct(Builder& builder, const Node& node, DType dtype) : node_(node), dtype_(dtype) {
    if (node.op() != Op::MatMul) window_ = Window::from(node.attributes());
    // oneDNN takes no negative padding, so it is applied by a copy.
    const auto may_be_negative = [](const Size& size) { return size.range().low < 0; };
    const bool is_cropped =
        std::ranges::any_of(window_.before, may_be_negative) || std::ranges::any_of(window_.after, may_be_negative);
    const Window padding = window_;
    if (is_cropped) window_.before = window_.after = Shape(window_.rank());
    left_ = is_cropped && node.op() == Op::Conv ? padded_image(builder, node.input(0), dtype, padding)
                                                : builder.dense(node.input(0), dtype);

    const Value right = node.input(1);
    if (builder.is_constant(right)) {
      weights_ = std::make_shared<ReorderedWeights>(right_layout(evaluate(right.shape())),
                                                    builder.constant(right, dtype), builder.pool());
    } else {
      right_ = builder.dense(right, dtype);
    }

    Shape shape = node.output().shape();
    if (is_cropped && node.op() == Op::ConvTranspose) {
      for (int axis = 0; axis < padding.rank(); ++axis) {
        shape[axis + 1] = shape[axis + 1] + padding.before[axis] + padding.after[axis];
        shift_.push_back(0 - padding.before[axis]);
      }
      result_ = builder.temporary(DType::F32, shape);
      return;
    }
    ending_.emplace(builder, node, true);
    const Value value = ending_->value;
    const DType written = builder.output_type(value) == dtype ? dtype : DType::F32;
    const bool is_in_place = written == DType::F32 && feeds_pointwise(builder.region(), value);
    result_ = is_in_place ? builder.define_in_place(value) : builder.define(value, written);
    result_.shape = shape;
  }

  const Array& result() const { return result_; }
  /// Unless it is empty, the result is not yet the node's, but has to be moved by this much.
  const Shape& shift() const { return shift_; }

  Task operator()(const Bindings& sizes) const try {
    const dnnl::primitive_desc description = describe(sizes);
    std::unordered_map<int, dnnl::memory> arguments;
    std::vector<std::pair<dnnl::memory, BoundArray>> moving;
    const auto pass = [&](int argument, const Layout& layout, const Array& array) {
      moving.emplace_back(arguments[argument] = dnnl::memory(layout, engine(), nullptr), array.at(sizes));
    };
    pass(DNNL_ARG_SRC, description.src_desc(0), left_);
    pass(DNNL_ARG_DST, description.dst_desc(0), result_);
    if (right_) pass(DNNL_ARG_WEIGHTS, description.weights_desc(0), *right_);
    if (weights_) arguments[DNNL_ARG_WEIGHTS] = weights_->in_layout(description.weights_desc(0));
    if (ending_ && ending_->bias) pass(DNNL_ARG_BIAS, description.weights_desc(1), *ending_->bias);
    if (ending_ && ending_->residual) {
      pass(DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1,
           layout_of(ending_->residual->dtype, result_.shape, sizes), *ending_->residual);
    }
    const dnnl::memory scratchpad = arguments[DNNL_ARG_SCRATCHPAD] =
        dnnl::memory(description.scratchpad_desc(), engine(), nullptr);
    const auto scratchpad_bytes = static_cast<int64_t>(description.scratchpad_desc().get_size());
    return [=, primitive = dnnl::primitive(description), stream = dnnl::stream(engine())](const Frame& frame) {
      for (const auto& [memory, array] : moving) memory.set_data_handle(array.data(frame));
      scratchpad.set_data_handle(frame.workspace.reserve(scratchpad_bytes));
      primitive.execute(stream, arguments);
    };
  } catch (const dnnl::error& error) {
    fail("{}: oneDNN cannot run {} on {}: {}", node_.origin(), node_.op(), bracketed(evaluate(left_.shape, sizes)),
         error.what());
  }

 private:
  /// Of the left operand or the result. A product with one matrix takes all leading axes as rows.
  Layout layout_of(DType dtype, const Shape& shape, const Bindings& sizes) const {
    const Integers bound = evaluate(shape, sizes);
    if (node_.op() != Op::MatMul) return channels_last(dtype, bound);
    if (node_.input(1).rank() > 2) return dense_layout(dtype, bound);
    return dense_layout(dtype, {element_count(bound) / bound.back(), bound.back()});
  }

  Layout right_layout(Integers shape) const {
    if (node_.op() == Op::MatMul) return dense_layout(dtype_, shape);
    const int64_t groups = node_.attributes().integer("groups");
    if (groups == 1) return channels_last(dtype_, shape);
    shape[0] /= groups;
    shape.insert(shape.begin(), groups);
    return channels_last(dtype_, shape, 2);
  }

  dnnl::primitive_attr attributes(const Bindings& sizes) const {
    using Limits = std::numeric_limits<float>;
    dnnl::post_ops after;
    if (ending_) {
      const std::optional<Array>& residual = ending_->residual;
      const auto [low, high] = ending_->limits;
      if (residual) after.append_binary(dnnl::algorithm::binary_add, layout_of(residual->dtype, result_.shape, sizes));
      if (low == 0 && high == Limits::infinity()) {
        after.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
      } else if (low > -Limits::infinity() || high < Limits::infinity()) {
        after.append_eltwise(dnnl::algorithm::eltwise_clip, low, high);
      }
    }
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(after);
    attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);  // Or ONEDNN_DEFAULT_FPMATH_MODE would narrow fp32.
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    return attributes;
  }

  dnnl::primitive_desc describe(const Bindings& sizes) const {
    const Layout left = layout_of(dtype_, left_.shape, sizes);
    const Layout result = layout_of(result_.dtype, result_.shape, sizes);
    Layout right = right_layout(evaluate(node_.input(1).shape(), sizes));
    if (weights_) right = {right.get_dims(), type_of(dtype_), dnnl::memory::format_tag::any};
    Layout bias;
    if (ending_ && ending_->bias) {
      Integers shape(node_.op() == Op::MatMul ? result.get_ndims() : 1, 1);
      shape.back() = result_.shape.back().constant();
      bias = dense_layout(DType::F32, shape);
    }
    if (node_.op() == Op::MatMul)
      return dnnl::matmul::primitive_desc(engine(), left, right, bias, result, attributes(sizes));

    Integers gaps = window_.dilations;
    for (int64_t& gap : gaps) --gap;
    const auto slide = [&]<typename Description>(std::type_identity<Description>, dnnl::algorithm algorithm) {
      return Description(engine(), dnnl::prop_kind::forward_inference, algorithm, left, right, bias, result,
                         window_.strides, gaps, evaluate(window_.before, sizes), evaluate(window_.after, sizes),
                         attributes(sizes));
    };
    if (node_.op() == Op::Conv) {
      return slide(std::type_identity<dnnl::convolution_forward::primitive_desc>(),
                   dnnl::algorithm::convolution_direct);
    }
    return slide(std::type_identity<dnnl::deconvolution_forward::primitive_desc>(),
                 dnnl::algorithm::deconvolution_direct);
  }

  const Node& node_;
  DType dtype_;
  Window window_;
  Array left_;
  std::optional<Array> right_;
  std::shared_ptr<ReorderedWeights> weights_;
  std::optional<Ending> ending_;
  Array result_;
  Shape shift_;
};

}  // namespace

std::string onednn_version() {
  const dnnl::version_t& version = *dnnl::version();
  return format("{}.{}.{}", version.major, version.minor, version.patch);
}

Isa onednn_isa() {
  return allows(dnnl::cpu_isa::avx512_core) ? Isa::Avx512 : allows(dnnl::cpu_isa::avx2) ? Isa::Avx2 : Isa::Portable;
}

Bf16 onednn_bf16() {
  if (allows(dnnl::cpu_isa::avx512_core_amx)) return Bf16::Amx;
  return allows(dnnl::cpu_isa::avx512_core_bf16) ? Bf16::Vectors : Bf16::None;
}

void add_onednn(Builder& builder, const Node& node, DType operands) {
  const LibraryProduct product(builder, node, operands);
  builder.set_method("onednn", true);
  builder.add(node.output().count(), product);
  if (!product.shift().empty()) {
    add_image_copy(builder, product.result(), builder.define(node.output(), DType::F32), product.shift());
  }
}

}  // namespace kiln::cpu
