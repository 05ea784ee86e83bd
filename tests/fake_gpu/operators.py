"""What each ATen operator does on CUDA: where its result is, when it refuses, when it waits."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .placement import Place, place_of, storage_of, tensors_in

HOST, GPU, ANY = Place

# The host needs a value from the GPU: the result, its length, or a solver's status.
_READ_BACK = {
    *("_local_scalar_dense", "is_nonzero", "equal", "allclose"),
    *("nonzero", "masked_select", "bincount", "_unique2", "unique_dim", "unique_consecutive"),
    *("_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "linalg_eig"),
}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_METADATA = {"set_", "is_same_size", "_has_compatible_shallow_copy_type", "lift_fresh"}
# Elementwise operators take a CPU tensor with no axes as a number. These do not.
_STRICT = {"cat", "stack", "dot", "gather", "index_select", "searchsorted", "scatter", "scatter_"}
_FLOATS_ONLY = {"mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot"}
# From the documentation of torch.use_deterministic_algorithms.
_RACY = {
    *("median.dim", "nanmedian.dim", "kthvalue.default", "histc.default", "put_.default"),
    *("grid_sampler_2d_backward.default", "grid_sampler_3d_backward.default"),
    *("_adaptive_avg_pool2d_backward.default", "upsample_bicubic2d_backward.default"),
}
# cuSOLVER's batched eigensolver refuses more matrices, and torch up to 2.11 loops over larger ones.
EIGH_BATCH, EIGH_SIDE = 31_000, 32


def mixed_devices(name):
    return RuntimeError(
        "Expected all tensors to be on the same device, but found at least two devices, "
        f"cuda:0 and cpu! (in {name})"
    )


class Operators(TorchDispatchMode):
    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        gpu, options, name = self.gpu, options or {}, operator.overloadpacket.__name__
        if name in _METADATA:
            return operator(*arguments, **options)
        inputs = tensors_in(arguments, options)
        places = set(map(place_of, inputs))
        if gpu.destination is not None:
            place = gpu.destination
        elif GPU in places:
            place = GPU
            self._judge(operator, name, arguments, options, inputs)
        else:
            place = gpu.surroundings if not inputs else ANY if ANY in places else HOST
        if place is GPU and options.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")

        result = operator(*arguments, **options)
        if place is not HOST:  # under inference_mode, some operators that count as views copy
            given = [storage_of(tensor) for tensor in inputs]
            for tensor in tensors_in(result):
                if not any(storage_of(tensor) is storage for storage in given):
                    gpu.claim(tensor, place)
            is_kernel = "empty" not in name and name not in ("_local_scalar_dense", "_unsafe_view")
            if place is GPU and is_kernel and not operator.is_view:
                gpu.note("launches", name)
        return result

    def _judge(self, operator, name, arguments, options, inputs):
        """Of an operator that has a tensor on the GPU."""
        on_host = [tensor for tensor in inputs if place_of(tensor) is HOST]
        if name == "copy_":
            if on_host and not (arguments[2:] and arguments[2]):
                self.gpu.note("waits", "copy_")
            return
        if name in _INDEXING:
            on_host = self._judge_indexing(name, *arguments[:3])
        elif name == "index_fill_" and on_host:  # torch 2.16's `x[rows] = 1` moves the rows first
            on_host = self._judge_indexing(name, arguments[0], arguments[2:3])
        elif name == "fill_" and place_of(arguments[0]) is HOST:
            self.gpu.note("waits", name)
            return
        written = tensors_in(arguments[:1] if name.endswith("_") else (), options.get("out"))
        if any(t.ndim or name in _STRICT for t in on_host) or HOST in map(place_of, written):
            raise mixed_devices(name)
        if name in _FLOATS_ONLY and not inputs[-1].is_floating_point():
            raise RuntimeError(f"\"{name}_cuda\" not implemented for '{inputs[-1].dtype}'")
        if operator.__name__ in _RACY and torch.get_deterministic_debug_mode() == 2:
            raise RuntimeError(f"{name} on CUDA does not have a deterministic implementation")
        if name == "_linalg_eigh":
            count = inputs[0].shape[:-2].numel()
            if count > EIGH_BATCH:
                raise RuntimeError("cusolver error: CUSOLVER_STATUS_INVALID_VALUE")
            for _ in range(count - 1 if inputs[0].shape[-1] > EIGH_SIDE else 0):
                self.gpu.note("launches", name)
        if name in _READ_BACK or operator.__name__ == "repeat_interleave.Tensor":
            self.gpu.note("waits", name)

    def _judge_indexing(self, name, indexed, indices, values=None):
        """Indices may be on the CPU. Gives the other tensors that are."""
        indices = tensors_in(indices)
        is_scalar = values is not None and values.numel() == 1
        if place_of(indexed) is HOST and GPU in map(place_of, indices):
            raise RuntimeError(
                "indices should be either on cpu or on the same device as the indexed tensor (cpu)"
            )
        if HOST in map(place_of, indices):
            self.gpu.note("waits", "indices from the host")
        elif any(index.dtype is torch.bool for index in indices) and not is_scalar:
            self.gpu.note("waits", "a mask as an index")
        return [t for t in tensors_in(indexed, values) if place_of(t) is HOST]
