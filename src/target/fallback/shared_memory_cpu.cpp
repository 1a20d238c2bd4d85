#include "target/fallback/shared_memory_cpu.h"

namespace sinter::target::fallback {

Submission SharedMemoryCpu::map_to_host(Submission submission) {
  gpu_.wait();
  addresses_.resize(submission.buffers.size());
  for (size_t i = submission.launches.front().first_buffer; i < submission.launches.back().end_buffer(); ++i) {
    // A buffer's own address may lie outside its memory, as a padded tensor's does.
    const int64_t start = submission.reaches[i].start;
    addresses_[i] = reinterpret_cast<Address>(gpu_.on_host(submission.buffers[i] + start)) - start;
  }
  submission.buffers = addresses_;
  return submission;
}

}  // namespace sinter::target::fallback
