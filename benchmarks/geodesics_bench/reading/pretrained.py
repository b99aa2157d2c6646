"""Local GELU ablation and the layer analysis on GPT-2 and DINOv2."""

import itertools
import re
from pydoc_data.topics import topics

import numpy as np
from sklearn.linear_model import LogisticRegression

import geodesics as geo
from geodesics import pretrained
from geodesics._reading.probes import PENALTY
from geodesics_bench.harness import Findings, Row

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


def _residual_stream(texts: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """GPT-2's layers at every token of some of Python's documentation, and the tokens' ids."""
    import torch  # pyright: ignore[reportMissingImports]
    import transformers  # pyright: ignore[reportMissingImports]

    words = re.findall(r"[A-Za-z,.]+", " ".join(topics.values()))[: texts * length]
    ids = transformers.AutoTokenizer.from_pretrained(TEXT)(" ".join(words), verbose=False)
    ids = torch.tensor(ids["input_ids"][: texts * length]).reshape(texts, length)
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(TEXT)(ids, output_hidden_states=True)
    return np.stack(states.hidden_states).reshape(-1, texts * length, 768), ids.ravel().numpy()


def _one_scale_error(layer: np.ndarray, labels: np.ndarray, test: np.ndarray) -> float:
    """Of the same probe if nothing is clipped or shrunk, by scikit-learn."""
    scaled = layer.astype(float) - layer[~test].mean(axis=0)
    scaled /= np.sqrt(np.mean(scaled[~test] ** 2))
    model = LogisticRegression(alpha=PENALTY * np.sum(~test), solver="newton-cg", tol=1e-5)
    return float(1 - model.fit(scaled[~test], labels[~test]).score(scaled[test], labels[test]))


def first_tokens(texts: int = 64, length: int = 32) -> Findings:
    """Which of the 49 commonest tokens is this, if any? A fifth of the texts is held out."""
    stream, ids = _residual_stream(texts, length)
    labels = np.where(np.isin(ids, np.argsort(np.bincount(ids), stable=True)[-49:]), ids, -1)
    text, position = np.divmod(np.arange(len(ids)), length)
    layers, test, later = {k: stream[k] for k in (1, 3, 7, 11)}, text % 5 == 4, position > 0
    found = geo.analyze_layers(layers, labels, held_out=test)
    without = geo.analyze_layers(
        {k: layer[later] for k, layer in layers.items()}, labels[later], held_out=test[later]
    )

    def row(k: int) -> Row:
        spectrum = np.linalg.svd(layers[k], compute_uv=False)
        return {
            "layer": k,
            "largest value": float(np.abs(layers[k]).max()),
            "error, one scale": _one_scale_error(layers[k], labels, test),
            "error": float(found.probe_error.sel(layer=k)),
            "error, without them": float(without.probe_error.sel(layer=k)),
            "stable rank, unclipped": float(spectrum.sum() ** 2 / np.sum(spectrum**2)),
            "stable rank": float(found.stable_rank.sel(layer=k)),
            "stable rank, without them": float(without.stable_rank.sel(layer=k)),
        }

    return Findings(list(map(row, layers)))
