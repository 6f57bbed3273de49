#include "python/bindings/arrays.h"

#include <nanobind/ndarray.h>

#include <bit>

#include "wire/error.h"

namespace muster::python {
namespace {

using Array = nb::ndarray<nb::ro>;

std::optional<DataType> TypeOf(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  const int width = std::countr_zero(type.bits / 8U);
  if (type.lanes != 1 || width > 3) return std::nullopt;
  switch (static_cast<Code>(type.code)) {
    case Code::Int:
      return static_cast<DataType>(2 * width);
    case Code::UInt:
      return static_cast<DataType>(2 * width + 1);
    case Code::Bfloat:
      return DataType::kBFloat16;
    case Code::Float:
      return width == 1   ? DataType::kFloat16
             : width == 2 ? DataType::kFloat32
                          : DataType::kFloat64;
    default:
      return std::nullopt;
  }
}

bool IsContiguous(const Array& array) {
  int64_t expected = 1;
  for (size_t axis = array.ndim(); axis-- > 0;) {
    if (array.shape(axis) > 1 && array.stride(axis) != expected) {
      return array.size() == 0;
    }
    expected *= static_cast<int64_t>(array.shape(axis));
  }
  return true;
}

int DeviceOf(const Array& array) {
  const int kind = array.device_type();
  if (kind == nb::device::cpu::value || kind == nb::device::cuda_host::value) {
    return kHost;
  }
  if (kind != nb::device::cuda::value &&
      kind != nb::device::cuda_managed::value) {
    Unwrap(wire::Invalid(
        "the array is neither in host memory nor on a CUDA device"));
  }
  return array.device_id();
}

}  // namespace

Buffer Arrays::Take(nb::handle array) {
  if (array.is_none()) return {};
  Array view;
  nb::ndarray<> writable;
  if (nb::try_cast(array, writable, /*convert=*/false)) {
    view = Array(writable);
  } else if (!nb::try_cast(array, view, /*convert=*/false)) {
    Unwrap(
        wire::Invalid("expected an array or a tensor of numbers in this "
                      "machine's byte order, not this ",
                      nb::inst_name(array).c_str()));
  }
  if (!IsContiguous(view)) {
    Unwrap(
        wire::Invalid("the array is not contiguous; make it so with "
                      ".contiguous() or numpy.ascontiguousarray"));
  }
  Shape shape(view.shape_ptr(), view.shape_ptr() + view.ndim());
  const std::optional<DataType> type = TypeOf(view.dtype());
  if (!type && numbers_) {
    Unwrap(
        wire::Invalid("this array cannot be reduced; its type must be an "
                      "integer, or float16, bfloat16, float32 or float64"));
  }
  // Booleans, complex numbers and the like move as bytes.
  if (!type && view.itemsize() != 1) {
    shape.push_back(static_cast<int64_t>(view.itemsize()));
  }
  const int device = DeviceOf(view);
  if (device != kHost) {
    on_gpu_ = array;
    device_ = device;
  }
  const Buffer buffer(const_cast<void*>(view.data()),
                      type.value_or(DataType::kUint8), shape, device);
  return (writable.is_valid() ? buffer : buffer.ReadOnly())
      .OwnedBy(Hold(std::move(view)));
}

std::vector<Buffer> Arrays::TakeAll(
    const std::optional<std::vector<nb::handle>>& arrays) {
  if (!arrays) return {};
  return Each([this](nb::handle array) { return Take(array); })(*arrays);
}

Stream Arrays::stream(std::optional<uintptr_t> stated) const {
  if (!stated && device_ != kHost) {
    stated = nb::cast<uintptr_t>(nb::module_::import_("muster._streams")
                                     .attr("current")(on_gpu_, device_));
  }
  return std::bit_cast<Stream>(stated.value_or(0));
}

}  // namespace muster::python
