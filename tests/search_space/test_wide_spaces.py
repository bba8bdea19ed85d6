"""Spaces whose layers have too many options to build."""

import random
from itertools import islice
from operator import attrgetter
from unittest import mock

import pytest
from helpers import simulate, survey_of

from branchsweep import InputError, InputWarning, cost
from search_space.spaces import layer_options
from sweeps.config.sweep import load_sweep

WIDE = {"width": {"min": 64, "max": 512}, "depth": {"min": 2, "max": 12}}
WIDE |= {"kernel": {"min": 3, "max": 63}, "units": {"min": 128, "max": 2048}}
SMALL = {"width": [8, 12], "kernel": [5, 3], "heads": [2, 3, 4], "expansion": [2, 4]}


def config_of(**sections):
    return load_sweep({"data": {"train": "unused"}} | sections)


def test_a_wide_space_is_counted_by_arithmetic_and_searched_within_a_tight_limit(tmp_path):
    with mock.patch.object(layer_options, "layer_cost", wraps=layer_options.layer_cost) as counted:
        survey = survey_of(config_of(space=WIDE))
        assert survey.size() == 113 * sum((1 + 4 * 31 * 961) ** depth for depth in range(2, 13))
        limit = 1.3 * survey.min_cost(attrgetter("flops"))
        found = list(islice(survey.walk(lambda total: total.flops <= limit, random.Random(0)), 5))
    assert len(found) == 5 and counted.call_count < 20_000
    limits = {"max_gflops": 1.5 * limit / 1e9}
    jobs = simulate(tmp_path, space=WIDE, limits=limits, search={"trials": 7})
    assert max(cost(job.architecture).total_flops for job in jobs) <= 1.5 * limit and len(jobs) == 7


@pytest.mark.parametrize(
    "space",
    [
        {"depth": 1, "block": ["attention", "cgmlp", "e_branchformer"], "units": [None, 16, 20]},
        {
            "depth": 1,
            "block": ["conformer"],
            "feed_forward": [True, False],
            "convolution": [True, False],
        },
        {
            "block": "cgmlp",
            "heads": 4,
            "stages": [{"depth": [0, 1], "kernel": [3, 7]}, {"depth": [1, 2]}],
        },
    ],
)
@pytest.mark.filterwarnings("ignore::branchsweep_base.errors.InputWarning")
def test_counting_bounding_and_walking_agree_with_building_every_option(space):
    config, flops = config_of(space=SMALL | space), attrgetter("flops")
    listed = survey_of(config)
    costs = {spec.id: cost(listed.with_head(spec)).total.flops for spec in listed.walk(bool)}
    limit = sorted(costs.values())[len(costs) // 3]
    with mock.patch.object(layer_options, "_MOST_LISTED", 0):
        survey = survey_of(config)
        assert survey.size() == len(costs)
        assert (survey.min_cost(flops), survey.max_cost(flops)) == (
            min(costs.values()),
            max(costs.values()),
        )
        walked = [spec.id for spec in survey.walk(lambda one: one.flops <= limit, random.Random(0))]
    assert sorted(walked) == sorted(key for key, value in costs.items() if value <= limit)


def test_a_log_range_spreads_its_values_and_is_suggested():
    with pytest.warns(InputWarning, match="no value between 1e-05 and 0.001.*log: true"):
        config_of(train={"lr": {"min": 1e-5, "max": 1e-2}})
    rates = config_of(train={"lr": {"min": 1e-5, "max": 1e-2, "log": True}}).train.options["lr"]
    assert rates == pytest.approx([10 ** (-5 + 0.3 * step) for step in range(11)], rel=0.005)
    log = {"log": True}
    space = config_of(
        space={
            "width": {"min": 64, "max": 512, "step": 2} | log,
            "kernel": {"min": 3, "max": 63} | log,
        }
    ).space
    assert space.widths == (64, 128, 256, 512)
    kernels = space.layer["kernel"]
    assert (kernels[0], kernels[-1]) == (3, 63) and len(kernels) >= 10
    with pytest.raises(InputError, match="above 0"):
        config_of(train={"dropout": {"min": 0, "max": 0.5} | log})
