"""Local GELU ablation and the layer analysis on GPT-2 and DINOv2."""

import itertools

import numpy as np

import geodesics as geo
from geodesics import pretrained
from geodesics_bench.harness import Findings

TEXT, VISION = "openai-community/gpt2", "facebook/dinov2-small"
_WORDS = (
    "man woman men women, king queen kings queens, boy girl boys girls, "
    "father mother fathers mothers, son daughter sons daughters, brother sister brothers sisters, "
    "husband wife husbands wives, gentleman lady gentlemen ladies"
)


def sentences() -> tuple[list[str], list[str], list[str]]:
    """Texts, with their gender and number."""
    texts = [f"I saw the {word}" for word in _WORDS.replace(",", "").split()]
    return texts, ["male", "female"] * 16, ["one", "one", "many", "many"] * 8


def shapes() -> tuple[np.ndarray, list[str], list[str]]:
    """Images, with their shape and colour."""
    rows, columns = np.mgrid[:224, :224]
    cases = list(
        itertools.product(("square", "disc"), ("red", "blue"), (90, 134), (90, 134), (35, 55))
    )
    images = np.full((len(cases), 224, 224, 3), 0.5, np.float32)
    for image, (shape, colour, row, column, size) in zip(images, cases, strict=True):
        distance = np.linalg.norm(
            [rows - row, columns - column], np.inf if shape == "square" else 2, axis=0
        )
        image[distance <= size] = (1, 0, 0) if colour == "red" else (0, 0, 1)
    return images, [case[0] for case in cases], [case[1] for case in cases]


def run(name: str) -> Findings:
    inputs, concept, context = sentences() if name == TEXT else shapes()
    recording, short = pretrained.record(name, inputs), name.split("/")[1]
    ablation = pretrained.ablate_gelu(recording, concept, context)
    layers = geo.analyze_layers(recording.layers, concept, context, held_out=0.25)
    score, accuracy = ablation.abstraction, ablation.cross_context_accuracy

    def rises(after: str, before: str) -> int:
        return int((score.sel(features=after) > score.sel(features=before)).sum())

    row = {"model": short} | {f"α, {k}": v for k, v in score.mean("block").to_series().items()}
    row |= {"GELU raises α in": rises("activation", "preactivation")}
    row |= {"ablation raises α in": rises("ablated", "output")}
    row |= {f"accuracy, {k}": float(accuracy.sel(features=k).mean()) for k in ("output", "ablated")}
    datasets = {f"{short}-ablation": ablation, f"{short}-layers": layers}
    return Findings([row], figures={short: geo.plot_layers(layers)}, datasets=datasets)
