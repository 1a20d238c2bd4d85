// cuBLASLt's matrices are column-major, so it computes the transposed result from the operands in reverse order.
#include "target/cuda/blas.h"

#include <bit>

#include "base/library.h"

namespace sinter::target::cuda {
namespace {

constexpr size_t kWorkspaceBytes = size_t{32} << 20;
constexpr size_t kMostCalls = 4096;

// cublasLtMatmulHeuristicResult_t
struct Choice {
  uint64_t algorithm[8];
  size_t workspace;
  int state;
  float waves;
  int reserved[4];
};
enum : int { kFloat = 0, kHalf = 2, kBfloat16 = 14, kFloatSums = 68, kTf32Sums = 77 };
enum : int { kTransposeA = 3, kTransposeB = 4, kEpilogue = 7, kBiasPointer = 8, kAddBias = 4 };
enum : int { kBatchCount = 5, kBatchStride = 6 };
enum : int { kMostWorkspace = 1, kReductionSchemes = 3, kAlignmentOfA = 5, kAlignmentOfD = 8, kReduceInFloat = 2 };

#define SINTER_BLAS_FUNCTIONS(X)                                                                                   \
  X(cublasLtCreate, Handle*)                                                                                       \
  X(cublasLtDestroy, Handle)                                                                                       \
  X(cublasLtMatmulDescCreate, Handle*, int, int)                                                                   \
  X(cublasLtMatmulDescDestroy, Handle)                                                                             \
  X(cublasLtMatmulDescSetAttribute, Handle, int, const void*, size_t)                                              \
  X(cublasLtMatrixLayoutCreate, Handle*, int, uint64_t, uint64_t, int64_t)                                         \
  X(cublasLtMatrixLayoutDestroy, Handle)                                                                           \
  X(cublasLtMatrixLayoutSetAttribute, Handle, int, const void*, size_t)                                            \
  X(cublasLtMatmulPreferenceCreate, Handle*)                                                                       \
  X(cublasLtMatmulPreferenceDestroy, Handle)                                                                       \
  X(cublasLtMatmulPreferenceSetAttribute, Handle, int, const void*, size_t)                                        \
  X(cublasLtMatmulAlgoGetHeuristic, Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, Choice*, int*)    \
  X(cublasLtMatmul, Handle, Handle, const float*, Address, Handle, Address, Handle, const float*, Address, Handle, \
    Address, Handle, const void*, Address, size_t, Handle)

struct Api {
#define SINTER_DECLARE(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  SINTER_BLAS_FUNCTIONS(SINTER_DECLARE)
#undef SINTER_DECLARE
};

const Api& api() {
  static const Api loaded = [] {
    Api found;
#define SINTER_FIND(name, ...) find_function(found.name, #name);
    SINTER_BLAS_FUNCTIONS(SINTER_FIND)
#undef SINTER_FIND
    return found;
  }();
  return loaded;
}

void expect_success(int status) {
  if (status != 0) fail("cuBLASLt reports error ", status, '.');
}

using Owned = std::unique_ptr<void, int (*)(Handle)>;

template <class... Arguments>
Owned make(int (*create)(Handle*, Arguments...), int (*destroy)(Handle), std::type_identity_t<Arguments>... arguments) {
  Handle handle = nullptr;
  expect_success(create(&handle, arguments...));
  return {handle, destroy};
}

template <class T>
void set(int (*setter)(Handle, int, const void*, size_t), const Owned& object, int attribute, T value) {
  expect_success(setter(object.get(), attribute, &value, sizeof value));
}

Owned layout_of(const PlainProduct::Matrix& matrix, int64_t batch, int64_t rows, int64_t columns) {
  const int type = matrix.dtype == DType::F32 ? kFloat : matrix.dtype == DType::F16 ? kHalf : kBfloat16;
  if (matrix.column != 1) std::swap(rows, columns);
  Owned layout = make(api().cublasLtMatrixLayoutCreate, api().cublasLtMatrixLayoutDestroy, type, columns, rows,
                      matrix.column == 1 ? matrix.row : matrix.column);
  set(api().cublasLtMatrixLayoutSetAttribute, layout, kBatchCount, static_cast<int32_t>(batch));
  set(api().cublasLtMatrixLayoutSetAttribute, layout, kBatchStride, matrix.batch);
  return layout;
}

}  // namespace

struct Blas::Call {
  Owned operation, a, b, d;
  Choice choice{};
};

bool Blas::is_present() { return open_library({"libcublasLt.so.13", "libcublasLt.so.12"}) != nullptr; }

Blas::Blas(Handle stream) : stream_(stream) {
  if (api().cublasLtCreate(&handle_) != 0 || driver().cuMemAlloc_v2(&workspace_, kWorkspaceBytes) != 0) workspace_ = 0;
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has loaded both libraries
Blas::~Blas() {
  if (workspace_ != 0) driver().cuMemFree_v2(workspace_);
  if (handle_ != nullptr) api().cublasLtDestroy(handle_);
}

std::unique_ptr<Blas::Call> Blas::prepare(const PlainProduct& p, uint32_t alignment) const {
  const int sums = p.precision == kernel::Precision::Tf32 ? kTf32Sums : kFloatSums;
  auto call =
      std::make_unique<Call>(Call{make(api().cublasLtMatmulDescCreate, api().cublasLtMatmulDescDestroy, sums, kFloat),
                                  layout_of(p.right, p.batch, p.k, p.n), layout_of(p.left, p.batch, p.m, p.k),
                                  layout_of(p.result, p.batch, p.m, p.n)});
  set(api().cublasLtMatmulDescSetAttribute, call->operation, kTransposeA, int32_t{p.right.column != 1});
  set(api().cublasLtMatmulDescSetAttribute, call->operation, kTransposeB, int32_t{p.left.column != 1});
  if (p.bias.buffer >= 0) {
    set(api().cublasLtMatmulDescSetAttribute, call->operation, kEpilogue, int32_t{kAddBias});
    // Only its alignment counts until the call.
    set(api().cublasLtMatmulDescSetAttribute, call->operation, kBiasPointer, workspace_ + alignment);
  }
  const Owned preference = make(api().cublasLtMatmulPreferenceCreate, api().cublasLtMatmulPreferenceDestroy);
  set(api().cublasLtMatmulPreferenceSetAttribute, preference, kMostWorkspace, kWorkspaceBytes);
  set(api().cublasLtMatmulPreferenceSetAttribute, preference, kReductionSchemes, uint32_t{kReduceInFloat});
  for (int attribute = kAlignmentOfA; attribute <= kAlignmentOfD; ++attribute) {
    set(api().cublasLtMatmulPreferenceSetAttribute, preference, attribute, alignment);
  }
  int found = 0;
  const int status =
      api().cublasLtMatmulAlgoGetHeuristic(handle_, call->operation.get(), call->a.get(), call->b.get(), call->d.get(),
                                           call->d.get(), preference.get(), 1, &call->choice, &found);
  return status == 0 && found > 0 ? std::move(call) : nullptr;
}

bool Blas::multiply(const PlainProduct& p, const Address* buffers) {
  if (workspace_ == 0) return false;
  const Address left = buffers[p.left.buffer];
  const Address right = buffers[p.right.buffer];
  const Address result = buffers[p.result.buffer];
  const Address bias = p.bias.buffer < 0 ? 0 : buffers[p.bias.buffer];
  const auto alignment = uint32_t{1} << std::countr_zero(left | right | result | bias | 16);
  const auto number = [](auto x) { return static_cast<int64_t>(x); };
  const Key key{p.batch,
                p.m,
                p.n,
                p.k,
                p.left.batch,
                p.left.row,
                p.left.column,
                p.right.batch,
                p.right.row,
                p.right.column,
                p.result.batch,
                p.result.row,
                number(p.left.dtype) << 8 | number(p.result.dtype),
                number(p.precision),
                number(bias != 0),
                alignment};
  if (calls_.size() >= kMostCalls) calls_.clear();
  auto found = calls_.find(key);
  if (found == calls_.end()) found = calls_.emplace(key, prepare(p, alignment)).first;
  const Call* call = found->second.get();
  if (call == nullptr) return false;
  if (bias != 0) set(api().cublasLtMatmulDescSetAttribute, call->operation, kBiasPointer, bias);
  constexpr float kOne = 1;
  constexpr float kZero = 0;
  expect_success(api().cublasLtMatmul(handle_, call->operation.get(), &kOne, right, call->a.get(), left, call->b.get(),
                                      &kZero, result, call->d.get(), result, call->d.get(), call->choice.algorithm,
                                      workspace_, kWorkspaceBytes, stream_));
  return true;
}

}  // namespace sinter::target::cuda
