"""The pretrained network. Expected tokens are from transformers 5.27 on PyTorch 2.13."""

import json

import numpy as np
import pytest
from huggingface_hub import try_to_load_from_cache

import gpuskin
from gpuskin.errors import InputError
from gpuskin.io.pretrained import DEFAULT, WEIGHTS, Source, read_network
from gpuskin.lesion import embedding_features
from gpuskin.lesion.embedding.transformer import forward
from gpuskin.simulate.lesion import simulate_lesion
from tests.support.networks import CONFIG, save_network, waves

LESION = simulate_lesion((120, 160), centre=(0.45, 0.4))


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return gpuskin.load_network(save_network(tmp_path_factory.mktemp("network") / "small"))


def test_tokens_are_the_reference_implementations(network):
    expected = [
        [-0.4238, -0.1407, -2.2429, 0.208],
        [-0.4426, 0.083, -1.1063, 0.4661],
        [-0.5859, 1.2174, 0.8477, 0.2783],
    ]
    np.testing.assert_allclose(forward(network, waves(12, 28))[[0, 9, -1], :4], expected, atol=2e-3)


def test_so_are_those_of_dinov2_small():
    if not try_to_load_from_cache(DEFAULT.name, WEIGHTS, revision=DEFAULT.revision):
        pytest.skip(f"{DEFAULT.name} is not in Hugging Face's cache")
    expected = [[1.27, 1.0575, 0.8579, 2.5043], [0.9394, 2.826, 1.7559, -0.5895]]
    found = forward(gpuskin.load_network(), waves(56, 84))
    np.testing.assert_allclose(found[[0, -1], :4], expected, atol=0.02)


def test_neither_a_cached_network_nor_a_mistyped_folder_calls_the_hub(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *given, **_: calls.append(given))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--lab--dino"
    (repository / "snapshots").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    save_network(repository / "snapshots" / ("a" * 40))
    assert read_network(Source("lab/dino"))[2].revision == "a" * 40
    for mistyped in ("smith-study/dino", "dinov2", "./lab/dino", tmp_path / "gone"):
        with pytest.raises(InputError, match="is no folder"):
            gpuskin.load_network(mistyped)
    assert not calls


def test_pose_and_exposure_change_nothing_but_another_lesion_does(network):
    upright = embedding_features(LESION.image, LESION.mask, network).values
    turned = embedding_features(np.rot90(LESION.image), np.rot90(LESION.mask), network).values
    np.testing.assert_array_equal(turned, upright)
    dim = np.uint8(LESION.image * (0.6, 0.47, 0.37) + 0.5)
    blue = simulate_lesion((120, 160), centre=(0.45, 0.4), colour=(90, 80, 110)).image
    near, far = (
        np.abs(embedding_features(image, LESION.mask, network).values - upright).mean()
        for image in (dim, blue)
    )
    assert near < far / 5


def test_the_gpu_agrees(cupy, network):
    expected = embedding_features(LESION.image, LESION.mask, network, "cpu").values
    for put in (np.asarray, cupy.asarray):
        found = embedding_features(put(LESION.image), put(LESION.mask), network, "gpu")
        np.testing.assert_allclose(found.values, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("config.json", json.dumps(CONFIG | {"model_type": "vit"}), "give DINOv2"),
        ("config.json", json.dumps(CONFIG | {"num_hidden_layers": 3}), "do not fit"),
        ("config.json", "{", "config.json: cannot be read"),
        ("model.safetensors", "version https://git-lfs", "model.safetensors: cannot be read"),
        ("model.safetensors", None, "lacks model.safetensors"),
    ],
)
def test_a_folder_that_holds_no_such_network_is_refused(tmp_path, file, content, cause):
    (path := save_network(tmp_path / "network") / file).unlink()
    if content:
        path.write_text(content)
    with pytest.raises(InputError, match=cause):
        gpuskin.load_network(path.parent)
