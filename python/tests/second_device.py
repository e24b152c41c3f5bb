"""A simulated GPU, "sim:0". Its tensors compute on the CPU, but keep CUDA's rules: an operation refuses tensors of
two devices, and NumPy cannot read them."""

import functools

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from sparsewire.spark.cluster import resources

NAME = "sim"
aten = torch.ops.aten
#: CUDA lets these mix devices.
MIXING = {
    aten.copy_.default,
    aten.index.Tensor,
    aten.index_put_.default,
    aten._has_compatible_shallow_copy_type.default,
}


class Simulated(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        form = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = cls._make_wrapper_subclass(cls, values.shape, device=f"{NAME}:0", **form)
        tensor.on_host = values
        return tensor

    def numpy(self, force=False):
        if not force:
            raise TypeError(f"can't convert {NAME}:0 device type tensor to numpy")
        return self.on_host.numpy(force=True)

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, tensor):
        torch.Tensor.data.__set__(self, tensor)
        self.on_host = tensor.on_host

    def untyped_storage(self):
        return self.on_host.untyped_storage()

    def data_ptr(self):
        return self.on_host.data_ptr()

    def tolist(self):
        return self.on_host.tolist()

    def __repr__(self):
        return f"Simulated({self.on_host})"

    @classmethod
    def __torch_dispatch__(cls, operation, _, arguments=(), options=None):
        return compute(operation, arguments, options or {})


def compute(operation, arguments, options):
    tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
    simulated = [isinstance(tensor, Simulated) for tensor in tensors if tensor.ndim or isinstance(tensor, Simulated)]
    if any(simulated) and not all(simulated) and operation not in MIXING:
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {NAME}:0 and cpu in {operation}")
    target = options.get("device")
    stays = any(simulated) if target is None else target.type == NAME
    if not (stays or any(simulated)):
        return operation(*arguments, **options)
    arguments, options = tree_map_only(Simulated, lambda tensor: tensor.on_host, (arguments, options))
    result = operation(*arguments, **options | ({"device": torch.device("cpu")} if target else {}))
    given = {
        id(getattr(tensor, "on_host", tensor)): tensor for tensor in tensors
    }  # which an operation in place returns
    place = Simulated if stays else lambda tensor: tensor
    return tree_map_only(
        torch.Tensor, lambda tensor: given[id(tensor)] if id(tensor) in given else place(tensor), result
    )


class Creation(TorchDispatchMode):
    """Sees the operations that have no simulated tensor among their arguments."""

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        return compute(operation, arguments, options or {})


def on_host(function, *arguments):
    (device,) = {leaf.device for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)}
    result = function(*tree_map_only(torch.Tensor, torch.Tensor.cpu, arguments))
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), result)


def install():
    """Gives every task of this process, and of its forks, the device, as Spark would a GPU."""
    _setup_privateuseone_for_python_backend(NAME)
    torch.autograd.set_multithreading_enabled(False)
    Creation().__enter__()
    # PyTorch would look for the device's own fused cells.
    for name in "gru", "lstm":
        setattr(torch._VF, name, functools.partial(on_host, getattr(torch._VF, name)))
    resources.choose_device = lambda setting, assigned, visible: setting or f"{NAME}:0"
