// A Python object whose fields are read by name, so that their order means nothing.
#pragma once

#include <pybind11/stl.h>

#include <optional>
#include <unordered_map>

#include "python/tensor.h"

namespace poptimal {

using Maybe = std::optional<Tensor>;

// A tensor's memory stays valid after get() returns, because the record still holds the tensor.
class Record {
 public:
  Record() = default;
  explicit Record(pybind11::handle object) : object_(object) {}

  bool is_none() const { return object_.is_none(); }

  // `name` must be a literal.
  template <class T = Tensor>
  T get(const char* name) const {
    return pybind11::getattr(object_, interned(name)).cast<T>();
  }

 private:
  // Making a Python string for each field would cost more than reading it. The GIL guards this.
  static pybind11::handle interned(const char* name) {
    static std::unordered_map<const char*, PyObject*> strings;
    PyObject*& string = strings[name];
    if (!string && !(string = PyUnicode_InternFromString(name)))
      throw pybind11::error_already_set();
    return string;
  }

  pybind11::handle object_;
};

}  // namespace poptimal

template <>
struct pybind11::detail::type_caster<poptimal::Record> {
  PYBIND11_TYPE_CASTER(poptimal::Record, const_name("NamedTuple"));

  bool load(handle source, bool) {
    value = poptimal::Record(source);
    return true;
  }
};
