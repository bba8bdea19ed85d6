"""The commands and probes that need no Ray, as a user meets them on the device."""

import json
import subprocess
import sys

import pytest
import torch
from step_cases import speech

from trainers.machine.gpus import probe_gpus
from trainers.machine.smi import query_driver


def branchsweep(*arguments):
    command = [sys.executable, "-m", "branchsweep", *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_probes_agree_with_torch_and_the_driver(cuda):
    gpus, driver = probe_gpus(), query_driver()
    assert [gpu.problem for gpu in gpus] == [None] * torch.cuda.device_count()
    assert gpus[0].name == torch.cuda.get_device_name(0)
    assert 0 < gpus[0].free_bytes < gpus[0].total_bytes == torch.cuda.mem_get_info(0)[1]
    assert driver.version and not driver.problem
    assert gpus[0].uuid in [listed.uuid for listed in driver.gpus]


def test_a_model_trained_on_the_device_scores_the_same_on_a_cpu(device, tmp_path):
    corpora = {split: str(speech() / f"{split}.jsonl") for split in ("train", "dev")}
    sweep = {"data": corpora | {"max_hours": 0.05, "max_dev_hours": 0.01}, "train": {"epochs": 3}}
    (config := tmp_path / "sweep.yaml").write_text(json.dumps(sweep))
    (design := tmp_path / "design.yaml").write_text("{width: 64, layers: [conformer]}")
    model = tmp_path / "model"
    trained = branchsweep("train", design, "--config", config, "--out", model, "--device", device)
    on_device, on_cpu = (
        branchsweep("evaluate", model, corpora["dev"], "--max-hours", 0.02, "--device", place)
        for place in (device, "cpu")
    )
    used = [torch.device(report["device"]).type for report in (trained, on_device, on_cpu)]
    assert used == [device.type, device.type, "cpu"]
    assert on_device["cer"] == pytest.approx(on_cpu["cer"], abs=0.002)
