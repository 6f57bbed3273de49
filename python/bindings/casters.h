// What arguments may be in Python, and what results become.
#ifndef MUSTER_PYTHON_BINDINGS_CASTERS_H_
#define MUSTER_PYTHON_BINDINGS_CASTERS_H_

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "python/bindings/runtime.h"

namespace muster::python {

using nb::literals::operator""_a;

// A str as UTF-8, or the bytes of anything that has some. It is valid until the
// call returns, with or without the GIL.
struct Data : std::string_view {};

// A JSON-like value, in the encoding of _objects.py.
struct Json {
  std::string text;
};

inline nb::bytes ToBytes(const std::string& bytes) {
  return nb::bytes(bytes.data(), bytes.size());
}

// Bytes that are not UTF-8 survive a round trip, as in file names.
inline nb::str ToText(std::string_view bytes) {
  const auto size = static_cast<Py_ssize_t>(bytes.size());
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(std::data(bytes), size, "surrogateescape"));
}

inline Json ToJson(const std::string& text) { return {text}; }

// Returns a function that applies `convert` to each of a list.
template <typename Convert>
auto Each(Convert convert) {
  return [convert](const auto& items) {
    std::vector<decltype(convert(items.front()))> converted;
    converted.reserve(items.size());
    for (const auto& item : items) converted.push_back(convert(item));
    return converted;
  };
}

inline std::string ToString(const Data& data) { return std::string(data); }
inline std::string TextOf(const Json& value) { return value.text; }

inline auto TimeoutArg() { return "timeout"_a = nb::none(); }

}  // namespace muster::python

// NOLINTBEGIN(readability-identifier-naming): nanobind calls these.
namespace nanobind::detail {

template <>
struct type_caster<muster::python::Data> {
  NB_TYPE_CASTER(muster::python::Data,
                 const_name("str | bytes | bytearray | memoryview"))

  bool from_python(handle source, uint8_t, cleanup_list* cleanup) noexcept {
    PyObject* given = source.ptr();
    Py_ssize_t size = 0;
    const bool is_text = PyUnicode_Check(given);
    const char* data =
        is_text ? PyUnicode_AsUTF8AndSize(given, &size) : nullptr;
    if (data == nullptr && !PyBytes_Check(given)) {
      PyErr_Clear();
      if (cleanup == nullptr ||
          (!is_text && PyObject_CheckBuffer(given) == 0)) {
        return false;
      }
      given = is_text
                  ? PyUnicode_AsEncodedString(given, "utf-8", "surrogateescape")
                  : PyBytes_FromObject(given);
      PyErr_Clear();
      if (given == nullptr) return false;
      cleanup->append(given);
    } else if (cleanup != nullptr) {
      // Another thread could take it out of its list.
      cleanup->append(source.inc_ref().ptr());
    }
    if (data == nullptr) {
      data = PyBytes_AsString(given);
      size = PyBytes_Size(given);
    }
    value = {{data, static_cast<size_t>(size)}};
    return true;
  }
};

// Seconds, or a timedelta.
template <>
struct type_caster<absl::Duration> {
  NB_TYPE_CASTER(absl::Duration, const_name("float | datetime.timedelta"))

  bool from_python(handle source, uint8_t, cleanup_list*) noexcept {
    double seconds = PyFloat_AsDouble(source.ptr());
    if (PyErr_Occurred() != nullptr) {
      PyErr_Clear();
      const object total =
          steal(PyObject_CallMethod(source.ptr(), "total_seconds", nullptr));
      seconds = total.is_valid() ? PyFloat_AsDouble(total.ptr()) : NAN;
      if (PyErr_Occurred() != nullptr) seconds = NAN;
      PyErr_Clear();
    }
    value = absl::Seconds(seconds);
    return !std::isnan(seconds);
  }
};

template <>
struct type_caster<muster::python::Json> {
  NB_TYPE_CASTER(muster::python::Json, const_name("typing.Any"))

  bool from_python(handle source, uint8_t, cleanup_list*) noexcept {
    try {
      value.text = cast<std::string>(
          module_::import_("muster._objects").attr("encode")(source));
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  static handle from_cpp(const Value& json, rv_policy, cleanup_list*) noexcept {
    try {
      return module_::import_("muster._objects")
          .attr("decode")(muster::python::ToBytes(json.text))
          .release();
    } catch (python_error& error) {
      error.restore();
      return {};
    }
  }
};

}  // namespace nanobind::detail
// NOLINTEND(readability-identifier-naming)

#endif  // MUSTER_PYTHON_BINDINGS_CASTERS_H_
