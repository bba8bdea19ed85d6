"""A CUDA device without a GPU: tensors that have devices, dtypes and strides, but no values.

Code takes its CUDA paths, under CUDA's autocast rules. Host tensors stay real. What would fail on a
GPU, or make the host wait for one, raises here, and each call that would launch a kernel is listed.
"""

from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from trainers.models.heads import ctc_loss, transducer

aten = torch.ops.aten
CUDA = torch.device("cuda", 0)
_NO_KERNEL = ("empty", "new_empty", "_unsafe_view", "device", "sym_", "is_", "lift_fresh")
_READS = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "is_nonzero")


class HostRead(AssertionError):
    """The host would wait for the GPU."""


class _Device(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.fake, self.calls = FakeTensorMode(allow_non_fake_inputs=True), Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
        target = kwargs.get("device")
        if not any(isinstance(one, FakeTensor) for one in tensors) and (
            target is None or target.type != "cuda"
        ):
            return operator(*args, **kwargs)
        name = operator.overloadpacket.__name__
        if name in _READS or (target and target.type == "cpu"):
            raise HostRead(name)
        if name.startswith("index") and isinstance(args[1], list):
            indices = [index for index in args[1] if index is not None]
            if any(index.dtype == torch.bool or not index.is_cuda for index in indices):
                raise HostRead(f"{name}, by a mask or by host indices")
        if name.startswith(("_foreach", "_fused")):
            _check_fast_path(name, args)
        if name == "_to_copy" and not args[0].is_cuda:
            self.calls["upload" if kwargs.get("non_blocking") else "blocking_upload"] += 1
            with self.fake:
                dtype = kwargs.get("dtype", args[0].dtype)
                return torch.empty(args[0].shape, dtype=dtype, device=CUDA)
        with self.fake:
            result = operator(*args, **kwargs)
        if not operator.is_view and not name.startswith(_NO_KERNEL):
            self.calls[name] += 1
        return result


def _check_fast_path(name, args):
    """Unless its lists agree in layout, a `_foreach_` call launches a kernel for each tensor."""
    lists = [one for one in args if isinstance(one, list) and one and torch.is_tensor(one[0])]
    lists = lists[:4] if name.startswith("_fused") else lists  # Its counts of steps come last.
    for tensors in zip(*lists, strict=True):
        layouts = {
            tuple((size, step) for size, step in zip(t.shape, t.stride(), strict=True) if size > 1)
            for t in tensors
        }
        dense = all(map(torch._prims_common.is_non_overlapping_and_dense_or_false, tensors))
        assert dense and len(layouts) == 1, f"{name} leaves its fast path: {layouts}"
    assert all(len({one.dtype for one in tensors}) == 1 for tensors in lists), name


def _attention(query, key, value, attn_mask=None, *, is_causal=False, scale=None):
    """Always the memory-efficient kernel, with the demands that it makes."""
    assert not torch.backends.cuda.cudnn_sdp_enabled(), "cuDNN would plan anew for each shape"
    if torch.is_autocast_enabled("cuda"):
        query, key, value = (one.bfloat16() for one in (query, key, value))
        attn_mask = None if attn_mask is None else attn_mask.bfloat16()
    alignment = 16 // query.element_size()
    assert query.shape[-1] % alignment == 0, f"heads of {query.shape[-1]} cannot be fused"
    assert all(one.stride(-1) == 1 and one.dtype == query.dtype for one in (query, key, value))
    if attn_mask is not None:
        assert attn_mask.stride(-1) == 1 and attn_mask.shape[-1] == key.shape[-2], "mask's stride"
        assert attn_mask.dtype == query.dtype
        attn_mask = attn_mask.expand(*query.shape[:-1], -1)
    return aten._scaled_dot_product_efficient_attention(
        query, key, value, attn_mask, True, is_causal=is_causal, scale=scale
    )[0]


def _ctc_kernels(log_probs, table):
    assert log_probs.dtype == torch.float32 and table.is_cuda and table.dtype == torch.int32
    return log_probs


def _ctc_loss(log_probs, targets, lengths, counts, blank, reduction):
    assert log_probs.dtype == torch.float32 and targets.is_cuda
    assert not (lengths.is_cuda or counts.is_cuda)  # torch would read them back.
    return log_probs.sum()


def _rnnt_loss(logits, targets, lengths, counts, blank, reduction):
    assert logits.dtype == torch.float32 and logits.is_contiguous() and logits.numel() < 2**31
    assert all(one.is_cuda and one.dtype == torch.int32 for one in (targets, lengths, counts))
    return logits.sum()


def _backward(loss):
    """Walk the graph by hand, since autograd's engine asks the driver for its streams."""
    waiting, stack = Counter(), [loss.grad_fn]
    while stack:
        for node, _ in stack.pop().next_functions:
            waiting[node] += 1
            stack += [node] if node and waiting[node] == 1 else []
    arrived = defaultdict(dict, {loss.grad_fn: {0: torch.ones_like(loss)}})
    ready = [loss.grad_fn]
    with torch.no_grad():
        while ready:
            node = ready.pop()
            for (parent, place), gradient in _run(node, arrived.pop(node, {})):
                if gradient is not None:
                    gradient = _conform(gradient, parent._input_metadata[place])
                    before = arrived[parent].get(place)
                    arrived[parent][place] = gradient if before is None else before + gradient
                waiting[parent] -= 1
                ready += [] if waiting[parent] else [parent]


def _run(node, gradients):
    if hasattr(node, "variable"):
        _accumulate(node.variable, gradients.get(0))
        return []
    inputs = [gradients.get(place) for place in range(len(node._input_metadata))]
    outputs = [None] * len(node.next_functions)
    if gradients and isinstance(node, torch.autograd.function.BackwardCFunction):
        found = node.apply(*inputs)
        found = found if isinstance(found, tuple) else (found,)
        wanted = iter(
            one for one, needed in zip(found, node.needs_input_grad, strict=False) if needed
        )
        outputs = [next(wanted) if parent else None for parent, _ in node.next_functions]
    elif gradients:
        outputs = node(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    return [pair for pair in zip(node.next_functions, outputs, strict=True) if pair[0][0]]


def _conform(gradient, wanted):
    return gradient.sum_to_size(wanted.shape).to(wanted.dtype)


def _accumulate(weight, gradient):
    if gradient is None:
        return
    if weight.grad is not None:
        weight.grad += gradient
    else:  # Like the engine, it takes the tensor itself unless that has another layout.
        weight.grad = gradient.contiguous()


@contextmanager
def fake_cuda():
    """Yield the kernel calls so far, by operator."""
    device = _Device()
    stand_ins = [
        (torch.cuda, "_lazy_init", lambda: None),
        (torch.cuda, "is_available", lambda: True),
        (torch.cuda, "is_bf16_supported", lambda including_emulation=True: True),
        (torch.cuda, "is_current_stream_capturing", lambda: False),
        (torch.cuda, "current_device", lambda: 0),
        (torch.Tensor, "pin_memory", lambda tensor: tensor),
        (torch.Tensor, "backward", _backward),
        (F, "scaled_dot_product_attention", _attention),
        (ctc_loss, "_kernels", lambda device: _ctc_kernels),
        (F, "ctc_loss", _ctc_loss),
        (transducer, "rnnt_loss", _rnnt_loss),
    ]
    with device.fake:  # On entry, it gives CUDA a device guard that needs no driver.
        pass
    with ExitStack() as stack:
        for owner, name, stand_in in stand_ins:
            stack.enter_context(mock.patch.object(owner, name, stand_in))
        stack.enter_context(mock.patch("torch._subclasses.fake_tensor.init_gpu_context"))
        stack.enter_context(device)
        yield device.calls
