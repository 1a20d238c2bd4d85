// The element types that kernels compute with.
#pragma once

#include <array>
#include <cstdint>

namespace sinter {

// Index is the type of coordinates and offsets inside a kernel, as wide as the kernel needs. It is never stored.
enum class DType : uint8_t { Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64, Index };

struct DTypeInfo {
  const char* name;
  int bytes;
  DType computed_in;  // what a register holds
};

inline constexpr std::array<DTypeInfo, 11> kDTypes{{
    {"b8", 1, DType::Bool},
    {"u8", 1, DType::I32},
    {"i8", 1, DType::I32},
    {"i16", 2, DType::I32},
    {"i32", 4, DType::I32},
    {"i64", 8, DType::I64},
    {"f16", 2, DType::F32},
    {"bf16", 2, DType::F32},
    {"f32", 4, DType::F32},
    {"f64", 8, DType::F64},
    {"index", 8, DType::Index},
}};

constexpr const char* name_of(DType type) { return kDTypes[static_cast<int>(type)].name; }
constexpr int bytes_of(DType type) { return kDTypes[static_cast<int>(type)].bytes; }
constexpr DType computed_in(DType type) { return kDTypes[static_cast<int>(type)].computed_in; }
constexpr bool is_float(DType type) { return type >= DType::F16 && type <= DType::F64; }
// The type in which an op does its arithmetic: float32 for the 16-bit floats, otherwise the type itself.
constexpr DType widened(DType type) { return is_float(type) ? computed_in(type) : type; }

}  // namespace sinter
