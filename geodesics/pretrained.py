"""The layers of GPT-2 and DINOv2 models, loaded through transformers, and local GELU ablation.

This needs the `transformers` extra. Nothing else in the library imports PyTorch.
"""

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Float

from geodesics._base.extras import required
from geodesics._base.progress import tracked
from geodesics._reading.arrays import as_layer
from geodesics._reading.cells import abstraction, cross_context_accuracy

__all__ = ["Recording", "ablate_gelu", "record"]

Read = Literal["last", "class", "mean"]

_IMAGENET = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], "float32")  # mean, deviation


class _Layout(NamedTuple):
    """Where a family keeps its blocks, and a block the parts of its MLP."""

    blocks: str
    norm: str  # whose input is the residual h
    first: str  # whose output is the preactivation u
    rest: tuple[str, ...]  # from the GELU's output to what is added to h
    reads: tuple[Read, ...]  # the first is the default


_LAYOUTS = {
    "gpt2": _Layout("h", "ln_2", "mlp.c_fc", ("mlp.c_proj",), ("last", "mean")),
    "dinov2": _Layout(
        "encoder.layer", "norm2", "mlp.fc1", ("mlp.fc2", "layer_scale2"), ("class", "mean")
    ),
}


class Recording(NamedTuple):
    """One vector for each block and sample, before the model's final norm.

    Attributes:
        embedding: what enters the first block.
        preactivation, activation: u and GELU(u), in each block's MLP.
        output: h + out(GELU(u)), which the block passes on.
        ablated: h + out(u), which it would pass on without its GELU. No other block is altered.
    """

    embedding: Float[np.ndarray, "n d"]
    preactivation: Float[np.ndarray, "blocks n hidden"]
    activation: Float[np.ndarray, "blocks n hidden"]
    output: Float[np.ndarray, "blocks n d"]
    ablated: Float[np.ndarray, "blocks n d"]

    @property
    def layers(self) -> list[Float[np.ndarray, "n d"]]:
        """For `analyze_layers`, with the embedding as layer 0."""
        return [self.embedding, *self.output]


def record(
    model: Any,
    inputs: Any,
    *,
    tokenizer: Any = None,
    read: Read | None = None,
    batch_size: int = 16,
    progress: bool | None = None,
) -> Recording:
    """Run a model once, and keep what its blocks compute.

    Args:
        model: a name such as "openai-community/gpt2" or "facebook/dinov2-small", a folder, or a
            model of one of those families that is already loaded.
        inputs: texts; or RGB images (N, height, width, 3) from 0 to 1 or as bytes. Images get
            ImageNet's normalisation, and are neither resized nor cropped, so the model's patches
            must divide their height and width.
        tokenizer: by default the one that has the model's name.
        read: a text's "last" token, an image's "class" token, or the "mean" of tokens or patches.
    """
    torch, transformers = (required(name, "transformers") for name in ("torch", "transformers"))
    if not hasattr(model, "config"):
        model = transformers.AutoModel.from_pretrained(model)
    family, model = model.config.model_type, model.base_model
    if family not in _LAYOUTS or getattr(model.config, "use_swiglu_ffn", False):
        raise ValueError(
            f"Only GPT-2 and DINOv2 models with a GELU can be recorded, not this {family}. Pass "
            "its hidden states to analyze_layers yourself."
        )
    layout = _LAYOUTS[family]
    if (read := read or layout.reads[0]) not in layout.reads:
        raise ValueError(f"read must be {' or '.join(map(repr, layout.reads))} here, not {read!r}.")
    if family == "gpt2":
        tokenizer = tokenizer or transformers.AutoTokenizer.from_pretrained(model.name_or_path)
        samples, prepared = _tokens(tokenizer, inputs, model.config.n_positions), _text_batch
    else:
        samples, prepared = _images(inputs, model.config.patch_size), _image_batch

    parts = []
    for first in tracked(range(0, len(samples), operator.index(batch_size)), "recording", progress):
        arguments, weights = prepared(samples[first : first + batch_size], read)
        arguments = {name: torch.as_tensor(x, device=model.device) for name, x in arguments.items()}
        with torch.no_grad():
            parts.append(_recorded(model, layout, arguments, weights))
    return Recording(*(np.concatenate(arrays, axis=-2) for arrays in zip(*parts, strict=True)))


def _tokens(tokenizer: Any, texts: Any, most: int) -> list[list[int]]:
    if isinstance(texts, str) or not len(texts) or not all(isinstance(t, str) for t in texts):
        raise ValueError("This model takes a list of texts.")
    tokens = tokenizer(list(texts))["input_ids"]
    for row, ids in enumerate(tokens):
        if not 0 < len(ids) <= most:
            raise ValueError(f"Text {row} has {len(ids)} tokens. This model takes 1 to {most}.")
    return tokens


def _images(images: Any, patch: Any) -> Float[np.ndarray, "n height width 3"]:
    array = as_layer(images, "The array of images") / (
        255 if np.asarray(images[0]).dtype == np.uint8 else 1
    )
    if array.ndim != 4 or array.shape[3] != 3 or not 0 <= array.min() <= array.max() <= 1:
        raise ValueError(
            f"Images must have shape (N, height, width, 3), with bytes or values from 0 to 1. "
            f"These have shape {array.shape}, and values from {array.min():g} to {array.max():g}."
        )
    if np.any(np.mod(array.shape[1:3], patch)):
        (height, width), sides = array.shape[1:3], np.broadcast_to(patch, 2)
        fitting = np.ceil(array.shape[1:3] / sides).astype(int) * sides
        raise ValueError(
            f"This model's patches of {sides[0]} × {sides[1]} pixels do not divide images of "
            f"{height} × {width}, so it would not see their edges. Resize or pad them, for example "
            f"to {fitting[0]} × {fitting[1]}."
        )
    return array


Weights = Callable[[int], Float[np.ndarray, "#n tokens"]]  # of each token, given how many there are


def _text_batch(tokens: Any, read: Read) -> tuple[dict[str, np.ndarray], Weights]:
    lengths = np.array([[len(ids)] for ids in tokens])
    present, position = np.arange(lengths.max()) < lengths, np.arange(lengths.max())
    ids = np.zeros(present.shape, np.int64)
    ids[present] = np.concatenate(tokens)
    weights = position == lengths - 1 if read == "last" else present / lengths
    return {"input_ids": ids, "attention_mask": present.astype(np.int64)}, lambda _: weights


def _image_batch(images: Any, read: Read) -> tuple[dict[str, np.ndarray], Weights]:
    def weights(count: int) -> np.ndarray:
        is_class = np.arange(count)[None] == 0
        return is_class if read == "class" else ~is_class / (count - 1)

    pixels = (images.astype(np.float32) - _IMAGENET[0]) / _IMAGENET[1]
    return {"pixel_values": np.moveaxis(pixels, 3, 1)}, weights


@contextlib.contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    """Without dropout. The caller's model is left as it was."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


def _recorded(model: Any, layout: _Layout, arguments: dict, weights: Weights) -> Recording:
    blocks, seen = model.get_submodule(layout.blocks), {}

    def keep(key: tuple, side: int) -> Callable:
        def hook(_: Any, given: tuple, result: Any) -> None:
            tokens = (given, result)[side]
            tokens = tokens[0] if isinstance(tokens, tuple) else tokens
            seen[key] = (tokens.new_tensor(weights(tokens.shape[1]))[..., None] * tokens).sum(1)

        return hook

    with contextlib.ExitStack() as stack, _evaluating(model):
        places = {"entering": ("", 0), "h": (layout.norm, 0), "u": (layout.first, 1)}
        places |= {"gelu": (layout.rest[0], 0), "output": ("", 1)}
        for number, block in enumerate(blocks):
            for name, (part, side) in places.items():
                module = block.get_submodule(part)
                stack.enter_context(module.register_forward_hook(keep((name, number), side)))
        model(**arguments)

    def stacked(tensors: Any) -> np.ndarray:
        return np.stack([as_layer(tensor, "A layer of the model") for tensor in tensors])

    def ablated(number: int) -> Any:
        """What follows the GELU is affine, so it can act on the token that was read."""
        values = seen["u", number]
        for part in layout.rest:
            values = blocks[number].get_submodule(part)(values)
        return seen["h", number] + values

    numbers = range(len(blocks))
    u, gelu, output = (stacked(seen[name, k] for k in numbers) for name in ("u", "gelu", "output"))
    return Recording(
        stacked([seen["entering", 0]])[0], u, gelu, output, stacked(map(ablated, numbers))
    )


def ablate_gelu(
    recording: Recording, concept: Any, context: Any, *, groups: Any = None
) -> xr.Dataset:
    """The abstraction score and the accuracy across contexts, with and without each block's GELU.

    The dimension `features` has the four arrays of the `Recording`. `groups` is as in
    `analyze_layers`.
    """
    names, blocks = list(Recording._fields[1:]), np.arange(1, len(recording.output) + 1)
    measures = {"abstraction": abstraction, "cross_context_accuracy": cross_context_accuracy}

    def table(measure: Callable) -> tuple:
        values = [
            [measure(x, concept, context, groups=groups) for x in arrays]
            for arrays in recording[1:]
        ]
        return ("features", "block"), np.array(values)

    variables = {name: table(measure) for name, measure in measures.items()}
    return xr.Dataset(variables, {"features": names, "block": blocks})
