// cuBLASLt's stand-in: column-major products by three loops.
#include <bit>
#include <cstring>
#include <map>

#include "stream.h"

namespace harness {
namespace {

enum : int { kFloat = 0, kHalf = 2, kBfloat16 = 14 };
enum : int { kTransposeA = 3, kTransposeB = 4, kEpilogue = 7, kBiasPointer = 8, kBatchCount = 5, kBatchStride = 6 };

// An operation, a layout or a preference.
struct Object {
  int type = kFloat;
  uint64_t rows = 0, columns = 0, leading = 0;
  std::map<int, uint64_t> attributes;

  uint64_t operator[](int attribute) const { return attributes.contains(attribute) ? attributes.at(attribute) : 0; }
  size_t bytes() const { return type == kFloat ? 4 : 2; }
  char* at(char* start, uint64_t batch, uint64_t row, uint64_t column) const {
    return start + (batch * (*this)[kBatchStride] + column * leading + row) * bytes();
  }
};

float load(const char* place, int type) {
  if (type == kFloat) return *reinterpret_cast<const float*>(place);
  if (type == kHalf) return static_cast<float>(*reinterpret_cast<const _Float16*>(place));
  return std::bit_cast<float>(uint32_t{*reinterpret_cast<const uint16_t*>(place)} << 16);
}

void store(char* place, int type, float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  if (type == kFloat) *reinterpret_cast<float*>(place) = x;
  if (type == kHalf) *reinterpret_cast<_Float16*>(place) = static_cast<_Float16>(x);
  if (type == kBfloat16) *reinterpret_cast<uint16_t*>(place) = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

int set(Object* object, int attribute, const void* value, size_t bytes) {
  std::memcpy(&(object->attributes[attribute] = 0), value, bytes);
  return 0;
}

}  // namespace

HARNESS_API cublasLtCreate(Object** handle) { return *handle = new Object, 0; }
HARNESS_API cublasLtMatmulDescCreate(Object** operation, int /*sums*/, int /*factors*/) {
  return cublasLtCreate(operation);
}
HARNESS_API cublasLtMatmulPreferenceCreate(Object** preference) { return cublasLtCreate(preference); }
HARNESS_API cublasLtMatrixLayoutCreate(Object** layout, int type, uint64_t rows, uint64_t columns, uint64_t leading) {
  require(leading >= rows, "a matrix's columns must not overlap");
  *layout = new Object{type, rows, columns, leading};
  return 0;
}

#define HARNESS_OBJECT(kind)                                                                                 \
  HARNESS_API cublasLt##kind##Destroy(const Object* object) { return delete object, 0; }                     \
  HARNESS_API cublasLt##kind##SetAttribute(Object* object, int attribute, const void* value, size_t bytes) { \
    return set(object, attribute, value, bytes);                                                             \
  }
HARNESS_OBJECT(MatmulDesc)
HARNESS_OBJECT(MatrixLayout)
HARNESS_OBJECT(MatmulPreference)
HARNESS_API cublasLtDestroy(const Object* handle) { return delete handle, 0; }

// As in the real library, some products have no kernel: here those with one column.
HARNESS_API cublasLtMatmulAlgoGetHeuristic(Object* /*handle*/, Object* /*operation*/, Object* a, Object* b,
                                           Object* /*c*/, Object* d, Object* /*preference*/, int /*wanted*/,
                                           void* /*choices*/, int* found) {
  require(a->type == b->type, "the operands have one type");
  *found = d->columns > 1 ? 1 : 0;
  return 0;
}

HARNESS_API cublasLtMatmul(Object* /*handle*/, const Object* operation, const float* alpha, char* a, const Object* of_a,
                           char* b, const Object* of_b, const float* beta, char* /*c*/, const Object* /*of_c*/, char* d,
                           const Object* of_d, const void* /*algorithm*/, uint64_t workspace, size_t workspace_bytes,
                           void* /*stream*/) {
  require_device_memory(workspace, workspace_bytes);
  const bool flips_a = (*operation)[kTransposeA] != 0;
  const bool flips_b = (*operation)[kTransposeB] != 0;
  const uint64_t depth = flips_a ? of_a->rows : of_a->columns;
  require(*alpha == 1 && *beta == 0 && depth == (flips_b ? of_b->columns : of_b->rows) &&
              of_d->rows == (flips_a ? of_a->columns : of_a->rows) &&
              of_d->columns == (flips_b ? of_b->rows : of_b->columns),
          "a product's sizes must agree");
  if (option("compile_only")) return 0;
  auto* bias = (*operation)[kEpilogue] == 0 ? nullptr : std::bit_cast<char*>((*operation)[kBiasPointer]);
  enqueue([=, left = *of_a, right = *of_b, result = *of_d] {
    for (uint64_t element = 0; element < result[kBatchCount] * result.rows * result.columns; ++element) {
      const uint64_t i = element % result.rows;
      const uint64_t j = element / result.rows % result.columns;
      const uint64_t batch = element / result.rows / result.columns;
      float total = bias == nullptr ? 0 : load(bias + i * result.bytes(), result.type);
      for (uint64_t k = 0; k < depth; ++k) {
        total += load(flips_a ? left.at(a, batch, k, i) : left.at(a, batch, i, k), left.type) *
                 load(flips_b ? right.at(b, batch, j, k) : right.at(b, batch, k, j), right.type);
      }
      store(result.at(d, batch, i, j), result.type, total);
    }
  });
  return 0;
}

}  // namespace harness
