// Plain products through cuBLASLt.
#pragma once

#include <array>
#include <map>
#include <memory>

#include "target/cuda/driver.h"
#include "target/target.h"

namespace sinter::target::cuda {

class Blas {
 public:
  static bool is_present();

  // The context must be current.
  explicit Blas(Handle stream);
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  // Returns false, having done nothing, if the library has no kernel for the product.
  bool multiply(const PlainProduct& product, const Address* buffers);

 private:
  struct Call;
  using Key = std::array<int64_t, 16>;
  std::unique_ptr<Call> prepare(const PlainProduct& product, uint32_t alignment) const;

  Handle stream_;
  Handle handle_ = nullptr;
  Address workspace_ = 0;
  std::map<Key, std::unique_ptr<Call>> calls_;
};

}  // namespace sinter::target::cuda
