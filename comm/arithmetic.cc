#include "comm/arithmetic.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

namespace muster {

std::string_view NameOf(DataType type) {
  constexpr std::string_view kNames[] = {
      "int8",  "uint8",  "int16",   "uint16",   "int32",   "uint32",
      "int64", "uint64", "float16", "bfloat16", "float32", "float64"};
  return kNames[static_cast<int>(type)];
}

std::string_view NameOf(ReduceOp op) {
  constexpr std::string_view kNames[] = {"sum", "product", "min", "max",
                                         "average"};
  return kNames[static_cast<int>(op)];
}

namespace internal {
namespace {

// The upper half of a float.
class BFloat16 {
 public:
  explicit BFloat16(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    // To nearest, and ties to even.
    bits_ =
        std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  explicit operator float() const {
    return std::bit_cast<float>(uint32_t{bits_} << 16);
  }

 private:
  uint16_t bits_;
};

// The type in which values of T are compared and divided.
template <typename T>
using Value =
    std::conditional_t<sizeof(T) == 2 && !std::is_integral_v<T>, float, T>;

template <typename T, ReduceOp kOp>
T Apply(T left, T right) {
  const auto a = static_cast<Value<T>>(left);
  const auto b = static_cast<Value<T>>(right);
  if constexpr (kOp == ReduceOp::kMin || kOp == ReduceOp::kMax) {
    // A NaN on either side wins, so the order of ranks does not matter.
    const bool take_a = kOp == ReduceOp::kMin ? a < b : a > b;
    return take_a || std::isnan(a) ? left : right;
  } else if constexpr (std::is_integral_v<T>) {
    using Wrapping = std::make_unsigned_t<decltype(a + b)>;
    return static_cast<T>(kOp == ReduceOp::kSum ? Wrapping(a) + Wrapping(b)
                                                : Wrapping(a) * Wrapping(b));
  } else {
    return static_cast<T>(kOp == ReduceOp::kSum ? a + b : a * b);
  }
}

template <typename T, ReduceOp kOp>
void CombineAll(void* out, const void* a, const void* b, size_t count) {
  auto* to = static_cast<T*>(out);
  const auto* left = static_cast<const T*>(a);
  const auto* right = static_cast<const T*>(b);
  // Buffers are equal or apart, so no iteration depends on another.
#pragma omp simd
  for (size_t i = 0; i < count; ++i) to[i] = Apply<T, kOp>(left[i], right[i]);
}

// Returns visit(std::type_identity<T>) for the T that `type` stands for.
auto WithType(DataType type, const auto& visit) {
  switch (type) {
    case DataType::kInt8:
      return visit(std::type_identity<int8_t>());
    case DataType::kUint8:
      return visit(std::type_identity<uint8_t>());
    case DataType::kInt16:
      return visit(std::type_identity<int16_t>());
    case DataType::kUint16:
      return visit(std::type_identity<uint16_t>());
    case DataType::kInt32:
      return visit(std::type_identity<int32_t>());
    case DataType::kUint32:
      return visit(std::type_identity<uint32_t>());
    case DataType::kInt64:
      return visit(std::type_identity<int64_t>());
    case DataType::kUint64:
      return visit(std::type_identity<uint64_t>());
    case DataType::kFloat16:
      return visit(std::type_identity<_Float16>());
    case DataType::kBFloat16:
      return visit(std::type_identity<BFloat16>());
    case DataType::kFloat32:
      return visit(std::type_identity<float>());
    default:
      return visit(std::type_identity<double>());
  }
}

}  // namespace

Combine CombineFor(DataType type, ReduceOp op) {
  return WithType(type, [op]<typename T>(std::type_identity<T>) -> Combine {
    switch (op) {
      case ReduceOp::kProduct:
        return CombineAll<T, ReduceOp::kProduct>;
      case ReduceOp::kMin:
        return CombineAll<T, ReduceOp::kMin>;
      case ReduceOp::kMax:
        return CombineAll<T, ReduceOp::kMax>;
      default:
        return CombineAll<T, ReduceOp::kSum>;
    }
  });
}

void AverageIntegers(void* out, const void* parts, size_t count, DataType type,
                     int ranks) {
  WithType(type, [=]<typename T>(std::type_identity<T>) {
    if constexpr (std::is_integral_v<T>) {
      using Wide =
          std::conditional_t<sizeof(T) == sizeof(int64_t), __int128, int64_t>;
      for (size_t i = 0; i < count; ++i) {
        Wide sum = 0;
        for (int rank = 0; rank < ranks; ++rank) {
          sum += static_cast<const T*>(parts)[rank * count + i];
        }
        static_cast<T*>(out)[i] = static_cast<T>(sum / ranks);
      }
    }
  });
}

void Divide(void* data, size_t count, DataType type, int divisor) {
  WithType(type, [=]<typename T>(std::type_identity<T>) {
    auto* values = static_cast<T*>(data);
    const auto by = static_cast<std::common_type_t<Value<T>, int>>(divisor);
    for (size_t i = 0; i < count; ++i) {
      values[i] = static_cast<T>(static_cast<Value<T>>(values[i]) / by);
    }
  });
}

}  // namespace internal
}  // namespace muster
