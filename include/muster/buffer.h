#ifndef MUSTER_BUFFER_H_
#define MUSTER_BUFFER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <ranges>
#include <string_view>
#include <type_traits>
#include <utility>

#include "absl/container/inlined_vector.h"

namespace muster {

enum class DataType : uint8_t {
  kInt8,
  kUint8,
  kInt16,
  kUint16,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};

// Sums and products of integers wrap. Their average is rounded towards zero; it
// is exact on a CPU, but NCCL divides a sum that may have wrapped.
enum class ReduceOp : uint8_t { kSum, kProduct, kMin, kMax, kAverage };

constexpr size_t SizeOf(DataType type) {
  constexpr size_t kSizes[] = {1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8};
  return kSizes[static_cast<int>(type)];
}

// "float32", "sum".
std::string_view NameOf(DataType type);
std::string_view NameOf(ReduceOp op);

template <typename T>
concept Element = std::is_arithmetic_v<T> && sizeof(T) <= sizeof(int64_t) &&
                  !std::is_same_v<std::remove_cv_t<T>, bool>;

template <Element T>
constexpr DataType DataTypeOf() {
  if (std::is_floating_point_v<T>) {
    return sizeof(T) == sizeof(float) ? DataType::kFloat32 : DataType::kFloat64;
  }
  const int width = sizeof(T) == 1 ? 0 : sizeof(T) == 2 ? 1 : sizeof(T) / 4 + 1;
  return static_cast<DataType>(2 * width + (std::is_unsigned_v<T> ? 1 : 0));
}

// {} is a scalar, which is not the same as {1}.
using Shape = absl::InlinedVector<int64_t, 4>;

// The device of memory that is not on a GPU.
inline constexpr int kHost = -1;

// A view of contiguous elements. It owns them only if it has an owner.
class Buffer {
 public:
  // No elements, for an argument that this rank does not use.
  Buffer() : shape_(1) {}

  Buffer(void* data, DataType type, const Shape& shape, int device = kHost)
      : data_(data),
        shape_(shape.begin(), shape.end()),
        device_(device),
        type_(type) {}

  // Memory that is const can only be an input.
  template <Element T>
  Buffer(T* data, const Shape& shape, int device = kHost)
      : Buffer(const_cast<std::remove_const_t<T>*>(data), DataTypeOf<T>(),
               shape, device) {
    writable_ = !std::is_const_v<T>;
  }

  // A vector, an array or a span in host memory, with one dimension.
  template <std::ranges::contiguous_range Range>
    requires std::ranges::borrowed_range<Range> &&
             Element<std::ranges::range_value_t<Range>>
  Buffer(Range&& range)  // NOLINT(google-explicit-constructor)
      : Buffer(std::ranges::data(range), {std::ranges::ssize(range)}) {}

  // The same view, which keeps `owner` alive while a call uses it.
  Buffer OwnedBy(std::shared_ptr<const void> owner) const {
    Buffer owned = *this;
    owned.owner_ = std::move(owner);
    return owned;
  }

  // The same view, which can only be an input.
  Buffer ReadOnly() const {
    Buffer input = *this;
    input.writable_ = false;
    return input;
  }

  // `count` elements from `first` on, with one dimension. They must exist.
  Buffer Slice(int64_t first, int64_t count) const {
    Buffer part = *this;
    part.data_ = static_cast<char*>(data_) + first * SizeOf(type_);
    part.shape_ = {count};
    return part;
  }

  void* data() const { return data_; }
  DataType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  int device() const { return device_; }
  bool writable() const { return writable_; }
  bool owned() const { return owner_ != nullptr; }
  size_t count() const {
    size_t count = 1;
    for (const int64_t extent : shape_) count *= extent;
    return count;
  }
  size_t bytes() const { return count() * SizeOf(type_); }

 private:
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
  Shape shape_;
  int device_ = kHost;
  DataType type_ = DataType::kUint8;
  bool writable_ = true;
};

}  // namespace muster

#endif  // MUSTER_BUFFER_H_
