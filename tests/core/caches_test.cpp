// The range allocator and the kernel cache.
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <fstream>

#include "base/error.h"
#include "base/range_allocator.h"
#include "target/disk_cache.h"

namespace sinter::test {
namespace {

namespace fs = std::filesystem;

TEST(RangeAllocator, TakesTheBestFitAndMergesNeighbours) {
  RangeAllocator ranges;
  ranges.give(0, 100);
  ranges.give(200, 30);
  EXPECT_EQ(ranges.take(20), 200);
  EXPECT_EQ(ranges.take(101), std::nullopt);
  ranges.give(100, 120);
  EXPECT_EQ(ranges.take(230), 0);
  EXPECT_EQ(ranges.take(1), std::nullopt);
}

class Cache : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }
  static Hash key(uint64_t number) {
    Hash hash;
    hash.add(number);
    return hash;
  }

  fs::path folder_ = fs::path(testing::TempDir()) / text("sinter cache ", getpid());
};

TEST_F(Cache, IsPrivateAndRefusesASharedFolder) {
  const target::DiskCache cache(folder_);
  EXPECT_EQ(fs::status(folder_).permissions(), fs::perms::owner_all);
  fs::permissions(folder_, fs::perms::others_write, fs::perm_options::add);
  EXPECT_THROW(target::DiskCache{folder_}, Error);
}

TEST_F(Cache, AcceptsWhatItMadeUnderAnyUmask) {
  const mode_t before = umask(0);
  EXPECT_NO_THROW(target::DiskCache(folder_ / "sinter" / "cpu"));
  umask(before);
}

TEST_F(Cache, GivesBackOnlyWholeEntries) {
  const target::DiskCache cache(folder_);
  const std::string bytes("a\n\0b", 4);
  EXPECT_EQ(cache.read(key(1)), "");
  cache.write(key(1), bytes);
  EXPECT_EQ(cache.read(key(1)), bytes);
  std::ofstream(*cache.find(key(1)), std::ios::app) << 'x';
  EXPECT_EQ(cache.read(key(1)), "");
}

TEST_F(Cache, DropsWhatWasUsedLongestAgo) {
  const target::DiskCache cache(folder_, 2500);
  for (uint64_t i = 0; i < 3; ++i) cache.write(key(i), std::string(1000, 'x'));
  fs::last_write_time(*cache.find(key(1)), fs::file_time_type::clock::now() - std::chrono::hours(1));
  cache.trim();
  EXPECT_TRUE(cache.find(key(0)) && !cache.find(key(1)) && cache.find(key(2)));
}

}  // namespace
}  // namespace sinter::test
