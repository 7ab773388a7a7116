// What the parts of samesum._native share.

#ifndef SAMESUM_CLIENT_PYTHON_BINDING_H_
#define SAMESUM_CLIENT_PYTHON_BINDING_H_

#include <nanobind/nanobind.h>

#include <cstdint>
#include <string>

#include "base/status.h"

namespace samesum {

namespace nb = nanobind;

using Address = uintptr_t;

template <typename T = void>
T* At(Address address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// A signal's exception, which has ended a wait, comes before the error that the wait then gave.
inline void Check(const absl::Status& status) {
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (status.ok()) return;
  const std::string message = MessageOf(status);
  const nb::object error =
      nb::module_::import_("samesum._errors")
          .attr("error_for")(status.raw_code(), nb::bytes(message.data(), message.size()));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

void BindOperators(nb::module_& module);

}  // namespace samesum

#endif  // SAMESUM_CLIENT_PYTHON_BINDING_H_
