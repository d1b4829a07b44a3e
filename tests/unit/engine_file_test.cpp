// Engine files whose checksums are right, and whose contents no build would write.
#include "runtime/engine_file.h"

#include <gmock/gmock.h>

#include <array>
#include <filesystem>

#include "compiler/engine.h"

namespace kiln {
namespace {

class EngineFileTest : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path_); }

  /// Why the graph cannot be loaded, or run on two floats.
  std::string refusal(const std::string& graph) const try {
    EngineFile{"%x = input \"x\" f32[2]\n" + graph + "\noutput \"y\" %y"}.write(path_);
    std::array<float, 2> x{};
    const Integers shape{2};
    const Argument input{"x", x.data(), DType::F32, kHost, shape};
    Engine::load(path_, options_)->run({{&input, 1}});
    return "none";
  } catch (const Failure& failure) {
    return failure.what();
  }

  std::string path_ = testing::TempDir() + format("tensorkiln-{}.kiln", getpid());
  EngineOptions options_{.device = "cpu", .cache_folder = ""};
};

std::string braced(std::string_view type, std::string_view nodes) {
  return format(" {{\n%a = input \"\" {}\n{}\noutput \"\" %b\n}}", type, nodes);
}

TEST_F(EngineFileTest, StoredCodeIsDroppedIfItIsToBeIgnored) {
  for (const bool ignores : {false, true}) {
    EngineFile{.graph_text = "%x = input \"x\" f32[2]\noutput \"y\" %x", .cache = {{"key", "code"}}}.write(path_);
    options_.ignore_stored_code = ignores;
    EXPECT_EQ(Engine::load(path_, options_)->main()->file().cache.empty(), ignores);
  }
}

TEST_F(EngineFileTest, AGraphIsCheckedAsAWhole) {
  const std::string same = braced("f32[2]", "%b = negate %a");
  const std::string longer = braced("f32[2]", "%b = concat %a, %a axis=0");
  const std::string wider = braced("f32[4000]", "%b = negate %a");
  const std::string branch = "%y = if %x condition=[1] results=1 dtype0=f32 sets=[] uses=[] ";
  const std::string positions = "%m = cast %x dtype=bool\n%y = nonzero %m symbol=\"n\"\n";
  const std::pair<std::string, const char*> cases[] = {
      {"%y = softmax %x axis=0" + same, "none"},
      {"%y = softmax %x axis=3" + same, "there is no axis 3"},
      {"%y = softmax %x axis=0" + longer, "has the size 4 where 2 is needed"},
      {"%y = gelu %x tanh=0" + wider, "has the size 2, not 4000"},
      {"%y = attention %x scale=1.0 causal=0 zero_masked_rows=0" + same, "cannot take 1 inputs"},
      {"%y = fused %x dtype=f16 narrow=()" + same, "fused is out of place"},
      {branch + "shape0=[2]" + same + same, "none"},
      {branch + "shape0=[2]" + longer + longer, "another size than it declares"},
      {branch + "shape0=[4000]" + wider + wider, "another size than it declares"},
      {"%z = input \"z\" f32[n]\n" + positions, "the size n is set twice"},
      {"%y = reshape %x shape=[n]", "nothing sets the size n"},
      {"%y = slice %x shape=[1] starts=[n] steps=(1)", "nothing sets the size n"},
      {"require n <= 2 \"{} is over {}\"\n%y = negate %x", "none"},  // What set it had no users.
      {"%i = cast %x dtype=i64\n%y = read_size %i dtype0=i64 position=0 results=1 sets=[n] shape0=[]",
       "not to be read"},
      {"%y = constant f32[1000000000000] {0}", "the text is too short"},
      {"symbol n in [1, 2]\n" + positions, "n has two ranges"},
      {"%y = iota length=[n]\nsymbol n in [1, 2]", "n has two ranges"},
  };
  for (const auto& [graph, complaint] : cases) EXPECT_THAT(refusal(graph), testing::HasSubstr(complaint)) << graph;
}

}  // namespace
}  // namespace kiln
