"""What each branch of a block costs on `frames` frames, including the norm that comes with it."""

from search_space.specs.chunks import Views
from search_space.specs.tally import Tally, depthwise, kept, linear, norm, weights


def attention(
    frames: int,
    width: int,
    heads: int,
    inner: int,
    *,
    offsets: int | None,
    key_bias: bool,
    bias: bool = True,
) -> Tally:
    """Count attention whose heads have `inner` channels together, and score so many offsets."""
    biases = ((2 + key_bias) * inner + width) * bias
    projections = weights(4 * width * inner, uses=frames, biases=biases) + Tally(
        operators=3, calls=3
    )
    # Queries against keys, then weights against values.
    products = 2 * 2 * frames * frames * inner
    # The input, queries, keys, values and the joined heads.
    total = norm(frames, width) + projections + kept(frames * (width + 4 * inner))
    if offsets is not None:
        products += 2 * frames * offsets * inner
        total += linear(offsets, width, inner, bias=False) + Tally(parameters=2 * inner)
        # A second set of queries, and the weights, which only a fused kernel avoids keeping.
        total += kept(frames * inner + heads * frames * frames)
    return total + Tally(flops=products, quadratic_flops=products)


def fastformer(frames: int, width: int, heads: int, *, key_bias: bool, bias: bool = True) -> Tally:
    query_and_key = weights(2 * width * width, uses=frames, biases=(1 + key_bias) * width * bias)
    pooling = linear(frames, width, heads, bias=bias) + Tally(flops=2 * frames * width)
    output = linear(frames, width, width, bias=bias)
    return norm(frames, width) + query_and_key + pooling * 2 + output + kept(2 * frames * width)


def summary_mixing(frames: int, width: int, heads: int, *, bias: bool = True) -> Tally:
    """Count summary mixing. The summary's half of the combiner is applied once, to the mean."""
    grouped = weights(width * width // heads, uses=frames, biases=width * bias)
    grouped += Tally(float_parameters=width * width // heads)
    summary = Tally(flops=2 * frames * width) + linear(1, width, width, bias=False)
    combiner = linear(frames, width, width, bias=bias)
    return norm(frames, width) + grouped * 2 + summary + combiner + kept(5 * frames * width)


def attention_mixing(views: Views, width: int, inner: int, *, relative: bool) -> int:
    """Count the FLOPs of `attention` that depend on how many frames each frame sees."""
    flops = sum(2 * 2 * size * seen * inner for size, seen in views)
    if relative:
        flops += sum(2 * size * (size + seen - 1) * inner for size, seen in views)
        offsets = views[0][0] + max(seen for _, seen in views) - 1
        flops += linear(offsets, width, inner).flops
    return flops


def pooling(views: Views, width: int) -> int:
    """Count the FLOPs of a weighted mean over the frames that each chunk sees."""
    return sum(2 * seen * width for _, seen in views)


def cgmlp(frames: int, width: int, units: int, kernel: int) -> Tally:
    half = units // 2
    expand = linear(frames, width, units) + kept(frames * units)
    gate = norm(frames, half) + depthwise(frames, half, kernel) + kept(2 * frames * half)
    return norm(frames, width) + expand + gate + linear(frames, half, width)


def feed_forward(frames: int, width: int, units: int, *, bias: bool = True) -> Tally:
    expand = linear(frames, width, units, bias=bias) + kept(frames * units)
    return norm(frames, width) + expand + linear(frames, units, width, bias=bias)


def convolution(frames: int, width: int, kernel: int, *, bias: bool = True) -> Tally:
    """Count the Conformer's convolution module, which costs the same with either kind of norm."""
    gated = linear(frames, width, 2 * width, bias=bias) + kept(2 * frames * width)
    mixed = depthwise(frames, width, kernel, bias=bias) + norm(frames, width) + kept(frames * width)
    return norm(frames, width) + gated + mixed + linear(frames, width, width, bias=bias)


def branch_score(frames: int, width: int) -> Tally:
    """Count the weighted merge's pooling of one branch over time, and its scoring of the result."""
    return linear(frames, width, 1) + Tally(flops=2 * frames * width) + linear(1, width, 1)
