// Sizes, names of settings, and containers' limits.
#include "base/settings.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "base/bytes.h"
#include "base/error.h"
#include "base/system.h"

namespace sinter::test {
namespace {

namespace fs = std::filesystem;

TEST(Bytes, AreReadAsPeopleTypeThem) {
  for (const char* size : {"1536M", "1.5G", "1.5gb", " 1.5 GiB ", "1536Mi", "1572864k", "1610612736", "1610612736B"}) {
    EXPECT_EQ(parse_bytes(size), int64_t{1536} << 20) << size;
  }
  for (const char* size : {"", "G", "1,5G", "-1G", "6 gigs", "50%", "1 5G", "1.5.1G", "nan"}) {
    EXPECT_EQ(parse_bytes(size), std::nullopt) << size;
  }
  EXPECT_EQ(text(Bytes(1536 << 20), ", ", Bytes(12)), "1.5 GiB, 12 bytes");
}

bool is_refused(const char* name, const char* value) {
  setenv(name, value, 1);
  bool refused = false;
  try {
    read_settings();
  } catch (const Error& error) {
    refused = error.message().find(name) != std::string::npos;
  }
  unsetenv(name);
  return refused;
}

TEST(Settings, RefuseSlipsButNotOtherNames) {
  for (const char* name : {"SINTER_MEM", "SINTER_SPIL", "SINTER_CACHE_DIR", "SINTR_TARGET", "sinter_memory"}) {
    EXPECT_TRUE(is_refused(name, "1")) << name;
  }
  for (const char* name : {"SINTER_DATA", "LINTER_CACHE", "SINTER"}) EXPECT_FALSE(is_refused(name, "1")) << name;
  EXPECT_TRUE(is_refused("SINTER_MEMORY", "700"));
}

TEST(Settings, SpillTakesDirectoryOrOff) {
  const std::string original = read_settings().spill;
  for (const char* value : {"off", "0", "False", " no ", "none"}) {
    setenv("SINTER_SPILL", value, 1);
    EXPECT_TRUE(read_settings().spill.empty()) << value;
  }
  for (const char* value : {"on", "1", "TRUE"}) EXPECT_TRUE(is_refused("SINTER_SPILL", value)) << value;
  setenv("SINTER_SPILL", original.c_str(), 1);
}

TEST(Text, IgnoresGlobalLocale) {
  struct GermanNumbers : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const std::locale original = std::locale::global(std::locale(std::locale::classic(), new GermanNumbers));
  EXPECT_EQ(text(1024, ' ', 0.5), "1024 0.5");
  EXPECT_EQ(parse_bytes("1.5k"), 1536);
  std::locale::global(original);
}

class Container : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root_); }
  void write(const fs::path& file, const char* content) const {
    fs::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << content;
  }

  fs::path root_ = fs::path(testing::TempDir()) / text("sinter root ", getpid());
};

TEST_F(Container, HasTheLeastLimitAboveIt) {
  write("proc/self/cgroup", "0::/pods/one/job\n");
  EXPECT_EQ(container_memory(root_), INT64_MAX);
  write("sys/fs/cgroup/pods/one/job/memory.max", "max\n");
  write("sys/fs/cgroup/pods/one/memory.max", "3000\n");
  write("sys/fs/cgroup/pods/memory.max", "5000\n");
  write("sys/fs/cgroup/pods/two/memory.max", "10\n");
  EXPECT_EQ(container_memory(root_), 3000);
}

TEST_F(Container, MayBeOfVersion1AndSeeOnlyItsOwnGroup) {
  write("proc/self/cgroup", "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "2000\n");
  EXPECT_EQ(container_memory(root_), 2000);
}

}  // namespace
}  // namespace sinter::test
