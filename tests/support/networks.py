"""A DINOv2 of a few thousand random weights, saved as Hugging Face saves the real one."""

import json

import numpy as np
from safetensors.numpy import save_file

WIDTH, PATCH, GRID, LAYERS = 12, 4, 5, 2
CONFIG = {
    "model_type": "dinov2",
    "hidden_size": WIDTH,
    "patch_size": PATCH,
    "image_size": PATCH * GRID,
    "num_attention_heads": 3,
    "num_hidden_layers": LAYERS,
}


def save_network(folder, seed=0):
    shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.mask_token": (1, WIDTH),
        "embeddings.position_embeddings": (1, 1 + GRID**2, WIDTH),
    }
    matrices = {"embeddings.patch_embeddings.projection": (WIDTH, 3, PATCH, PATCH)}
    matrices["layernorm"] = (WIDTH,)
    for layer in (f"encoder.layer.{number}" for number in range(LAYERS)):
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            matrices[f"{layer}.attention.{part}"] = (WIDTH, WIDTH)
        matrices |= {f"{layer}.mlp.fc1": (4 * WIDTH, WIDTH), f"{layer}.mlp.fc2": (WIDTH, 4 * WIDTH)}
        for number in (1, 2):
            matrices[f"{layer}.norm{number}"] = (WIDTH,)
            shapes[f"{layer}.layer_scale{number}.lambda1"] = (WIDTH,)
    for name, shape in matrices.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = np.random.RandomState(seed)  # Its stream never changes, and stored answers need that.
    weights = {name: random.normal(0, 0.6, shape).astype("f4") for name, shape in shapes.items()}
    folder.mkdir(parents=True)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return folder


def waves(height, width):
    """Return ``float32 (3, y, x)`` planes, the same on every machine."""
    y, x = np.indices((height, width))
    return (127 + 100 * np.sin(np.arange(1, 4)[:, None, None] * (y / 9 + x * x / 900))).astype("f4")
