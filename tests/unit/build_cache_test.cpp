#include "compiler/build_cache.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

namespace kiln {
namespace {

namespace fs = std::filesystem;

class BuildCacheTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder_.data()), nullptr); }
  void TearDown() override { fs::remove_all(folder_); }

  /// As another process would.
  std::optional<std::string> find_afresh(const std::string& key) const {
    CacheEntries entries;
    std::optional<std::string> value = BuildCache(entries, folder_).find(key);
    EXPECT_EQ(entries.contains(key), value.has_value());
    return value;
  }

  std::string folder_ = testing::TempDir() + "tensorkiln-XXXXXX";
  CacheEntries entries_;
};

TEST_F(BuildCacheTest, EntriesReachTheEngineAndTheFolder) {
  BuildCache(entries_, folder_).store("../key", "value");
  EXPECT_EQ(entries_.at("../key"), "value");
  EXPECT_EQ(find_afresh("../key"), "value");
  EXPECT_EQ(find_afresh("other"), std::nullopt);
}

TEST_F(BuildCacheTest, DamagedEntriesAreMisses) {
  BuildCache(entries_, folder_).store("key", "value");
  const fs::path path = *fs::directory_iterator(folder_);
  for (std::streamoff place = 0; place < fs::file_size(path); ++place) {
    for (const bool is_whole : {false, true}) {
      std::fstream file(path);
      const int byte = file.seekg(place).get();
      file.seekp(place).put(static_cast<char>(byte ^ 1)).flush();
      EXPECT_EQ(find_afresh("key").has_value(), is_whole);
    }
  }
  for (auto length = fs::file_size(path); length-- > 0;) {
    fs::resize_file(path, length);
    EXPECT_EQ(find_afresh("key"), std::nullopt);
  }
}

TEST_F(BuildCacheTest, AnUnwritableFolderIsNoError) {
  std::ofstream(folder_ + "/file") << "text";
  BuildCache cache(entries_, folder_ + "/file/cache");
  cache.store("key", "value");
  cache.trim();
  EXPECT_EQ(cache.find("key"), "value");
}

TEST_F(BuildCacheTest, TrimmingKeepsTheRecentlyUsedAndTheUsersFiles) {
  BuildCache cache(entries_, folder_);
  for (const char* key : {"a", "b", "c"}) cache.store(key, std::string(1000, *key));
  std::ofstream(folder_ + "/notes") << std::string(5000, 'n');
  for (const auto& file : fs::directory_iterator(folder_))
    fs::last_write_time(file, file.last_write_time() - std::chrono::hours(1));
  find_afresh("b");
  cache.trim(1500);
  EXPECT_TRUE(find_afresh("b") && !find_afresh("a") && !find_afresh("c"));
  EXPECT_TRUE(fs::exists(folder_ + "/notes"));
}

}  // namespace
}  // namespace kiln
