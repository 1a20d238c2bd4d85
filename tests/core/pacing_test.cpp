// How a GPU's work is cut into short batches.
#include "target/gpu/pacing.h"

#include <gtest/gtest.h>

namespace sinter::test {
namespace {

// For each batch, the range of instances of each of its dispatches.
std::string paced(std::initializer_list<std::pair<uint32_t, int64_t>> instances_and_efforts) {
  target::gpu::Pacer pacer(100, 2);
  for (const auto& [instances, effort] : instances_and_efforts) pacer.add({.arguments = {.end = instances}}, effort);
  std::string ranges;
  for (const auto& batch : std::move(pacer).batches()) {
    for (const auto& dispatch : batch) ranges += text(dispatch.arguments.first, '-', dispatch.arguments.end, ' ');
    ranges += "| ";
  }
  return ranges;
}

TEST(Pacer, GathersShortDispatches) { EXPECT_EQ(paced({{1, 40}, {2, 60}, {3, 1}, {4, 0}}), "0-1 0-2 | 0-3 0-4 | "); }

TEST(Pacer, CutsALongDispatch) { EXPECT_EQ(paced({{100, 250}, {5, 10}}), "0-33 | 33-66 | 66-100 0-5 | "); }

TEST(Pacer, LeavesEachPieceEnoughInstancesToFillTheGpu) {
  EXPECT_EQ(paced({{9, 1000}, {3, 1000}}), "0-4 | 4-9 | 0-3 | ");
}

}  // namespace
}  // namespace sinter::test
