"""Properties that hold for every architecture."""

import copy

import pytest
import torch
import torch.nn.functional as F
from drawing import BUILT_IN, architectures, noise, shaken
from hypothesis import given
from hypothesis import strategies as st

from branchsweep import InputError, build_encoder, check_block, cost, load_architecture
from search_space.modules.measure import count_activations, count_flops
from search_space.modules.primitives import Dropout, MaskedBatchNorm
from search_space.modules.wiring import Parallel
from search_space.specs.stems import STEMS

PARALLEL = ["parallel_concat", "parallel_weighted", "parallel_fixed"]


@pytest.mark.slow
@given(architectures(), st.integers(20, 90))
def test_formulas_equal_the_built_module_and_torchs_counter(spec, steps):
    encoder, signal = build_encoder(spec).eval(), noise(spec, 1, steps)
    lengths, said = torch.tensor([signal.shape[1]]), cost(spec, steps / 100)
    assert said.parameters == sum(weight.numel() for weight in encoder.parameters())
    assert said.flops == count_flops(encoder, signal, lengths)
    assert said.frames == encoder(signal, lengths)[1].item()


@pytest.mark.slow
@given(architectures())
def test_a_clip_gives_the_same_output_alone_and_beside_a_longer_one(spec):
    encoder, signal = shaken(spec).eval(), noise(spec, 2, 70)
    short = signal.shape[1] * 37 // 70
    signal[1, short:] = float("nan")
    together, lengths = encoder(signal, torch.tensor([signal.shape[1], short]))
    alone, length = encoder(signal[1:, :short], torch.tensor([short]))
    assert lengths[1] == length == alone.shape[1]
    torch.testing.assert_close(together[1:, :length], alone, atol=1e-4, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("block", BUILT_IN)
def test_built_in_blocks_keep_the_contract_for_users_blocks(block):
    assert check_block(block) == dict.fromkeys(["lengths", "padding", "training", "cost"])


@pytest.mark.parametrize("kind", STEMS)
def test_more_padding_changes_no_training_statistics(kind):
    spec = load_architecture({"width": 16, "stem": {"kind": kind}, "layers": ["conformer"]})
    signal = noise(spec, 2, 90)
    lengths = torch.tensor([60, 35]) * (signal.shape[1] // 90)
    tight, loose = shaken(spec).train(), shaken(spec).train()
    expected, _ = tight(signal[:, : lengths[0]], lengths)
    padded, _ = loose(signal, lengths)
    torch.testing.assert_close(padded[:, : expected.shape[1]], expected, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(loose.state_dict(), tight.state_dict())


def test_masked_batch_norm_is_torchs_on_the_real_frames():
    from branchsweep import Context

    frames, ours, torchs = torch.randn(2, 9, 4), MaskedBatchNorm(4), torch.nn.BatchNorm1d(4)
    context = Context.of(frames, torch.tensor([9, 3]))
    torch.testing.assert_close(ours(frames, context)[context.valid], torchs(frames[context.valid]))
    torch.testing.assert_close(ours.running_var, torchs.running_var)


def test_lengths_in_a_batch_follow_the_unpadded_stem():
    encoder = build_encoder({"width": 8, "stem": {"kind": "conv2d"}, "layers": ["cgmlp"]})
    _, lengths = encoder(torch.randn(4, 100, 80), torch.tensor([24, 40, 60, 100]))
    assert lengths.tolist() == [5, 9, 14, 24]


@pytest.mark.parametrize("block", BUILT_IN)
def test_a_clip_shorter_than_the_stem_has_no_frames(block):
    encoder = build_encoder({"width": 8, "stem": {"kind": "conv2d"}, "layers": [block]}).eval()
    frames, lengths = encoder(torch.randn(1, 5, 80), torch.tensor([5]))
    assert lengths.tolist() == [0]
    assert frames.isfinite().all()


@pytest.mark.parametrize("seconds", [0.05, 0, -1, float("nan"), float("inf")])
def test_cost_refuses_an_impossible_length(seconds):
    with pytest.raises(InputError, match="seconds"):
        cost({"width": 8, "stem": {"kind": "conv2d"}, "layers": ["cgmlp"]}, seconds)


def test_cost_counts_the_silence_that_whisper_pads_with():
    assert cost("whisper_tiny", 10).flops == cost("whisper_tiny", 30).flops


def test_fused_attention_and_lstms_are_counted():
    query = torch.randn(1, 12, 64, 64)
    assert count_flops(F.scaled_dot_product_attention, query, query, query) == 12_582_912
    assert count_flops(torch.nn.LSTM(8, 16), torch.randn(10, 1, 8)) == 2 * 10 * 4 * 16 * (8 + 16)


@pytest.mark.slow
@pytest.mark.parametrize("kind", STEMS)
@pytest.mark.parametrize("block", BUILT_IN)
def test_activation_memory_is_within_a_third_of_what_autograd_keeps(kind, block):
    stem = {"kind": kind, "channels": None if kind == "linear" else 16}
    spec = load_architecture({"width": 64, "stem": stem, "layers": [block] * 2})
    signal = noise(spec, 1, 400)
    kept = count_activations(build_encoder(spec), signal, torch.tensor([signal.shape[1]]))
    assert cost(spec, 4).activation_bytes == pytest.approx(4 * kept, rel=1 / 3)


@pytest.mark.slow
@pytest.mark.parametrize("block", PARALLEL)
def test_branch_dropout_skips_attention_and_matches_the_pruned_model(block):
    spec = load_architecture({"width": 8, "layers": [{"block": block, "branch_dropout": 0.7}]})
    encoder, inputs = shaken(spec).train(), (torch.randn(1, 40, 80), torch.tensor([40]))
    pruned = copy.deepcopy(encoder).eval()
    pruned.remove_attention([True])
    calls = []
    (parallel,) = [module for module in encoder.modules() if isinstance(module, Parallel)]
    parallel.attention.register_forward_hook(lambda *_: calls.append(1))
    for _ in range(100):
        before, output = len(calls), encoder(*inputs)[0]
        assert torch.allclose(output, pruned(*inputs)[0], atol=1e-5) == (len(calls) == before)
    assert 15 < len(calls) < 45
    assert not [name for name in pruned.state_dict() if "attention" in name]


def test_dropping_attention_from_the_concat_merge_feeds_it_zeros():
    spec = {"width": 8, "layers": [{"block": "parallel_concat", "branch_dropout": 0.5}]}
    encoder, inputs = shaken(spec).eval(), (torch.randn(1, 40, 80), torch.tensor([40]))
    pruned = copy.deepcopy(encoder)
    pruned.remove_attention([True])
    expected = pruned(*inputs)
    encoder.blocks[0].mix.branch.attention.register_forward_hook(lambda _, __, out: out * 0)
    torch.testing.assert_close(encoder(*inputs), expected)


def test_cgmlp_only_spares_layers_that_never_trained_without_attention():
    layers = [{"block": "parallel_weighted", "branch_dropout": rate} for rate in (0, 0.3)]
    counted = cost({"width": 8, "layers": layers, "mode": "cgmlp_only"})
    assert [layer.quadratic_flops > 0 for layer in counted.layers] == [True, False]


def test_stochastic_depth_skips_layers_and_rescales_the_rest():
    layer = {"block": "cgmlp", "stochastic_depth": 0.75}
    encoder, inputs = (
        shaken({"width": 8, "layers": [layer]}),
        (torch.randn(1, 9, 80), torch.tensor([9])),
    )
    seen, mix = [], encoder.blocks[0].mix
    mix.register_forward_hook(lambda _, given, out: seen.append(out - given[0]))
    encoder.eval()(*inputs)
    for _ in range(100):
        encoder.train()(*inputs)
    assert 12 < len(seen) < 40
    torch.testing.assert_close(seen[-1], 4 * seen[0], atol=1e-4, rtol=1e-4)


def test_dropout_drops_at_its_rate_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.3)(torch.ones(333, 301))
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)
