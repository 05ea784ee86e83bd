// A torch tensor as a checked pointer. It crosses over by DLPack, so nothing links libtorch.
#pragma once

#include <dlpack.h>
#include <pybind11/pybind11.h>

#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace poptimal {

// Where a back end's memory is.
struct Place {
  bool gpu;
  int device;
};

class Tensor {
 public:
  static constexpr int64_t kAny = -1;

  Tensor() = default;
  explicit Tensor(pybind11::handle tensor) {
    PYBIND11_CONSTINIT static pybind11::gil_safe_call_once_and_store<pybind11::object> storage;
    const auto& to_dlpack =
        storage
            .call_once_and_store_result(
                [] { return pybind11::module_::import("torch.utils.dlpack").attr("to_dlpack"); })
            .get_stored();
    capsule_ = to_dlpack(tensor);
    auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule_.ptr(), "dltensor"));
    if (!managed) throw pybind11::error_already_set();
    view_ = &managed->dl_tensor;
  }

  int64_t size(int axis) const { return axis < view_->ndim ? view_->shape[axis] : 0; }

  int64_t stride(int axis) const {
    if (axis >= view_->ndim) return 0;
    return view_->strides           ? view_->strides[axis]
           : axis + 1 < view_->ndim ? stride(axis + 1) * size(axis + 1)
                                    : 1;
  }

  // Python checks what users pass. These checks keep a mistake in Python from becoming a crash.
  template <class T>
  T* strided(const char* name, Place place, int dimensions) const {
    const int code = std::is_floating_point_v<T> ? kDLFloat
                     : std::is_signed_v<T>       ? kDLInt
                                                 : kDLUInt;
    require(view_->dtype.code == code && view_->dtype.bits == 8 * sizeof(T), name, "dtype");
    require(place.gpu
                ? view_->device.device_type == kDLCUDA && view_->device.device_id == place.device
                : view_->device.device_type == kDLCPU || view_->device.device_type == kDLCUDAHost,
            name, "device");
    require(view_->ndim == dimensions, name, "number of dimensions");
    return reinterpret_cast<T*>(static_cast<char*>(view_->data) + view_->byte_offset);
  }

  template <class T>
  T* data(const char* name, Place place, std::initializer_list<int64_t> shape) const {
    T* start = strided<T>(name, place, shape.size());
    int64_t count = 1;
    bool contiguous = true;
    for (int axis = view_->ndim - 1; axis >= 0; --axis) {
      const int64_t wanted = shape.begin()[axis];
      require(wanted == kAny || wanted == size(axis), name, "shape");
      contiguous &= size(axis) == 1 || stride(axis) == count;
      count *= size(axis);
    }
    require(contiguous || count == 0, name, "strides");
    return start;
  }

  static void require(bool holds, const char* name, const char* what) {
    if (!holds) throw std::invalid_argument(std::string(name) + " has the wrong " + what);
  }

 private:
  pybind11::object capsule_;
  const DLTensor* view_ = nullptr;
};

}  // namespace poptimal

template <>
struct pybind11::detail::type_caster<poptimal::Tensor> {
  PYBIND11_TYPE_CASTER(poptimal::Tensor, const_name("torch.Tensor"));

  bool load(handle source, bool) {
    value = poptimal::Tensor(source);
    return true;
  }
};
