"""What makes a step quick on a GPU, as far as a CPU can show it. `scripts/gpu-checks` runs all."""

import warnings

import pytest
import torch
from helpers import ARCH, job_and_data, sweep_for
from torch.utils._python_dispatch import TorchDispatchMode

from branchsweep import build_encoder, load_model
from search_space.modules.wide_conv import WideConv2d
from search_space.specs.layers import BLOCKS
from sweeps.config.sweep import Resources
from sweeps.placement import place, trials_per_gpu
from trainers.data.transfer import Feeder
from trainers.training.run import run_job
from trainers.training.trainer import Trainer

CPU = torch.device("cpu")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = [CPU, pytest.param(torch.device("cuda"), marks=needs_cuda)]
PLAIN = {"width": 16, "layers": ["cgmlp", "parallel_weighted"]}
BATCH = list(range(7))


def test_the_wide_convolution_has_torchs_gradients():
    torch.manual_seed(0)
    for kernel, stride in (3, 1), (3, 2), (5, 3):
        ours, theirs = (
            kind(66, 66, kernel, stride).double() for kind in (WideConv2d, torch.nn.Conv2d)
        )
        theirs.load_state_dict(ours.state_dict())
        image = torch.randn(2, 90, 8, 66).double().permute(0, 3, 1, 2).requires_grad_()
        assert ours(image).grad_fn.name() != theirs(image).grad_fn.name()
        gradients = [
            torch.autograd.grad(conv(image).sin().sum(), [image, *conv.parameters()])
            for conv in (ours, theirs)
        ]
        torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("device", DEVICES)
def test_fused_attention_gives_what_training_on_a_cpu_does(device):
    torch.manual_seed(0)
    encoder = build_encoder({"width": 32, "layers": list(BLOCKS)}).eval()
    features, lengths = torch.randn(3, 90, 80), torch.tensor([90, 41, 0])
    expected = encoder(features, lengths)[0]
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        fused = encoder.to(device)(features.to(device), lengths)[0]
    torch.testing.assert_close(fused.cpu(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_resident_features_give_the_same_batches(tmp_path, device):
    job, data = job_and_data(sweep_for(tmp_path))
    feeds = [Feeder(data.train, job.architecture.frontend, device, resident=r) for r in (0, 1)]
    torch.testing.assert_close(*(feed([9, 0, 4]) for feed in feeds), atol=0, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("stem", ["conv1d", "conv2d", "separable", "wav2vec2"])
def test_every_block_learns_in_bfloat16_with_ctc_in_float32(tmp_path, device, stem):
    spec = {"width": 16, "layers": list(BLOCKS), "stem": {"kind": stem}}
    trainer = Trainer(*job_and_data(sweep_for(tmp_path, precision="bfloat16"), spec), device)
    types = []
    trainer.model.head.output.register_forward_hook(lambda *call: types.append(call[2].dtype))
    trainer.model.head.register_forward_hook(lambda *call: types.append(call[2][0].dtype))
    losses = [trainer.step([0, 1], lr=3e-3)[0].item() for _ in range(5)]
    assert types[:2] == [torch.bfloat16, torch.float32]
    assert losses[-1] < losses[0]


def test_a_step_reads_no_value_that_depends_on_the_model(tmp_path):
    """Each such read would make the host wait for a GPU."""
    trainer = Trainer(*job_and_data(sweep_for(tmp_path)), CPU)
    weights = list(trainer.model.parameters())
    derived, reads = {id(weight): weight for weight in weights}, []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **kwargs or {})
            if any(id(one) in derived for one in torch.utils._pytree.tree_leaves(args)):
                derived.update(
                    {
                        id(one): one
                        for one in torch.utils._pytree.tree_leaves(result)
                        if isinstance(one, torch.Tensor)
                    }
                )
                if operator.__name__.startswith(("_local_scalar", "nonzero", "masked_select")):
                    reads.append(operator)
            return result

    with Watch():
        loss = trainer.step(BATCH, lr=1e-3)[0]
        assert reads == []
        loss.item()
    assert len(reads) == 1


def gradients_within(limit, job, data):
    """Memory runs out, late in the forward pass, on more than `limit` utterances."""

    def allocate(module, inputs, output):
        if len(output) > limit:
            raise torch.OutOfMemoryError("injected")

    trainer = Trainer(job, data, CPU)
    trainer.model.head.output.register_forward_hook(allocate)
    totals = trainer.step(BATCH, lr=0.0)
    return trainer.descent.micro_batches, [
        totals,
        *(weight.grad for weight in trainer.model.parameters()),
    ]


def test_out_of_memory_splits_the_batch_and_keeps_its_gradient(tmp_path):
    job, data = job_and_data(sweep_for(tmp_path, dropout=0), PLAIN)
    (one, whole), (four, split) = (gradients_within(limit, job, data) for limit in (7, 2))
    assert (one, four) == (1, 4)
    torch.testing.assert_close(split, whole, atol=1e-5, rtol=1e-4)
    with pytest.raises(torch.OutOfMemoryError):
        gradients_within(0, job, data)


def test_out_of_memory_in_scoring_splits_the_batch(tmp_path, monkeypatch):
    job, data = job_and_data(sweep_for(tmp_path), PLAIN)
    trainer = Trainer(job, data, CPU)

    def decode(features, lengths, beam):
        if len(lengths) > 1:
            raise torch.OutOfMemoryError
        return [str(int(lengths))]

    monkeypatch.setattr(trainer.model, "decode", decode)
    assert trainer.decode(data.train, "full") == list(map(str, trainer.feed.lengths.tolist()))


def test_trials_share_a_gpu_as_far_as_memory_and_cores_allow():
    assert [trials_per_gpu(16e9, size) for size in (1e9, 5e9, 30e9)] == [4, 2, 1]
    for cores, expected in (16, (8, 2, 0.25)), (4, (4, 1, 0.5)), (1, (1, 1, 1)):
        assert tuple(vars(place(Resources(), 24, cores, gpus=2, per_gpu=4)).values()) == expected


@needs_cuda
def test_a_job_trains_on_cuda_and_its_model_loads_on_a_cpu(tmp_path):
    job, data = job_and_data(sweep_for(tmp_path, epochs=4))
    curve = run_job(job, data, tmp_path / "job", torch.device("cuda"), lambda curve: None).curve
    assert curve[-1].loss < curve[0].loss
    assert load_model(tmp_path / "job").device == CPU


@needs_cuda
def test_only_torchs_own_ctc_waits_for_the_gpu(tmp_path):
    trainer = Trainer(*job_and_data(sweep_for(tmp_path), ARCH), torch.device("cuda"))
    trainer.step(BATCH, lr=1e-3)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            trainer.step(BATCH, lr=1e-3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    places = [one.filename for one in caught if "called a synchronizing" in str(one.message)]
    assert [place for place in places if not place.endswith(("functional.py", "graph.py"))] == []
