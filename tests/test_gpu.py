"""Inference and training on a GPU, against the CPU."""

import numpy as np
import pytest
import torch

from fsei_core import FseiError, load_model

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch detects no GPU")
RECIPES = [("fusion", {}), ("icvmd-sat", {}), ("hda-dml", {"preset": "paper", "steps": 30, "validate": False})]


def compute_embeddings(model, batch):
    return model.start_encoding(batch)()[0].features.embeddings


@requires_gpu
@pytest.mark.parametrize(("method", "options"), RECIPES)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.02), ("auto", 0.15)])
def test_gpu_embeddings_match_cpu(get_model_path, query_examples, method, options, precision, tolerance):
    path = get_model_path(method, **options)
    gpu_model = load_model(path, precision=precision)
    cpu_model = load_model(path, "cpu", precision="float32")
    assert gpu_model.device == "cuda"
    for batch_size in (1, 24, 7, 24):
        batch = [cpu_model.prepare_burst(example.burst) for example in query_examples[-batch_size:]]
        actual = compute_embeddings(gpu_model, batch)
        expected = compute_embeddings(cpu_model, batch)
        assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


@requires_gpu
def test_pipelined_batches_return_their_own_results(get_model_path, query_examples):
    indices = np.random.default_rng(0).integers(len(query_examples), size=300)
    bursts = [query_examples[index].burst for index in indices]

    def compute_confidences(device):
        model = load_model(get_model_path("icvmd-sat"), device, precision="float32")
        return [result.confidence for result in model.identify(bursts)]

    assert compute_confidences("cuda") == pytest.approx(compute_confidences("cpu"), abs=0.03)


@requires_gpu
@pytest.mark.parametrize("method", ["hda-dml", "icvmd-sat"])
def test_model_trained_on_gpu_runs_on_cpu(get_model_path, query_examples, method):
    model = load_model(get_model_path(method, device="cuda", steps=400), "cpu")
    is_correct = [model.identify([example.burst])[0].best_match == example.label for example in query_examples]
    assert np.mean(is_correct) > 0.75


@pytest.mark.parametrize("method", ["physical", "fusion"])
def test_nonexistent_gpu_raises(get_model_path, method):
    with pytest.raises(FseiError, match="sees no such GPU"):
        load_model(get_model_path(method), f"cuda:{torch.cuda.device_count()}")
