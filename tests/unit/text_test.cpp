#include "ir/text.h"

#include <gtest/gtest.h>

#include <cstring>
#include <random>

#include "base/error.h"
#include "graph_text.h"

namespace kiln {
namespace {

constexpr std::string_view kEverything = R"text(symbol length in [1, 512]
require width == 1 or length "{} must be 1 or {}" from "a\22b\0a" "Add"
require 2*floor(length + 1, 2) - min(64, width) <= 100 "{} exceeds {}"
%0 = input "x" f32[length, 4]
%1 = input "unused" i64[width]
%2 = weight "w" f32[4, 2]
%3 = matmul %0, %2 : f32[length, 2] from "dense" "MatMul"
%4 = constant f32[1, 2] {-inf, 0.1}
%5, %6 = fused %3, %4 dtype=f16 narrow=(1) : f32[length, 2], f16[length, 1] {
  %0 = input "0" f32[length, 2]
  %1 = input "1" f32[1, 2]
  %2 = maximum %0, %1 : f32[length, 2]
  %3 = reduce %2 axes=(1) combine=add : f32[length, 1]
  output "0" %2
  output "1" %3
}
%7 = sizes dtype=i64 shape=[2] values=[-9223372036854775808, -length + 3] : i64[2]
output "y" %6
output "z" %7
)text";

TEST(Text, RoundTrips) { EXPECT_EQ(to_text(*parse_test_graph(kEverything)), kEverything); }

TEST(Text, CompositesRoundTripWithAndWithoutBodies) {
  const std::string terse = R"(%0 = input "x" f32[n, 8]
%1 = normalize %0 axes=(1) centred=1 epsilon=1.0 : f32[n, 8]
%2 = softmax %1 axis=1 : f32[n, 8]
output "y" %2
)";
  const std::string full = to_text(*parse_test_graph(terse));
  EXPECT_EQ(to_text(*parse_graph(full)), full);
  EXPECT_EQ(to_text(*parse_graph(full), kTerse), terse);
}

TEST(Text, ElementsKeepTheirBits) {
  std::mt19937_64 random(1);
  for (const DType dtype : {DType::I8, DType::U64, DType::I64, DType::F16, DType::BF16, DType::F32, DType::F64}) {
    const Tensor tensor(dtype, {512});
    for (int64_t index = 0; index < tensor.count(); ++index) {
      do {
        const uint64_t bits = random();
        std::memcpy(tensor.data<char>() + index * byte_size(dtype), &bits, byte_size(dtype));
      } while (tensor.real(index) != tensor.real(index));
    }
    Graph graph;
    graph.add_output("y", graph.add(Op::Constant, {}, {{"value", tensor}}).output());
    const auto parsed = parse_graph(to_text(graph));
    const Tensor& back = parsed->outputs()[0].value.producer().attributes().tensor();
    EXPECT_EQ(std::memcmp(back.data(), tensor.data(), tensor.byte_count()), 0) << to_string(dtype);
  }
}

TEST(Text, FailuresNameTheLine) {
  const std::pair<std::string, std::string> cases[] = {
      {"%y = negate %z", "%z is not defined"},
      {"%y = frobnicate %x", "expected an op at `frobnicate %x`"},
      {"%y = negate %x : f32[3]", "negate gives f32[2], not f32[3]"},
      {"%y = constant u8[2] {1}", "u8[2] takes 2 elements, not 1"},
      {"%y = weight \"w\" f32[2]", "the weight \"w\" has no elements"},
      {"%x = negate %x", "%x is defined twice"},
  };
  for (const auto& [line, message] : cases) {
    try {
      parse_graph("%x = input \"x\" f32[2]  # A comment.\n" + line);
      ADD_FAILURE() << line;
    } catch (const Failure& failure) {
      EXPECT_EQ(failure.what(), "line 2 of the graph: " + message);
    }
  }
}

TEST(Text, EveryTruncationParsesOrFails) {
  int failures = 0;
  for (size_t length = 0; length < kEverything.size(); ++length) {
    try {
      parse_test_graph(std::string(kEverything.substr(0, length)));
    } catch (const Failure&) {
      ++failures;
    }
  }
  EXPECT_GT(failures, 0);
}

}  // namespace
}  // namespace kiln
