"""Recording transformers: small random ones against a real ablation, and the published ones."""

import subprocess
import sys

import numpy as np
import pytest

from geodesics import pretrained
from geodesics_bench.reading import pretrained as experiment

torch, transformers = map(pytest.importorskip, ("torch", "transformers"))

TEXTS = ["abc", "b", "cabba"]
IMAGES = np.random.default_rng(0).random((3, 8, 8, 3), np.float32)


def letters(texts):
    return {"input_ids": [[ord(letter) - 97 for letter in text] for text in texts]}


def with_random_parameters(model):
    torch.manual_seed(0)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return model


def output_of(block, run, *, without=None):
    """A block's output in a whole forward pass, with its module `without` bypassed."""
    seen = []
    hooks = [block.register_forward_hook(lambda _, __, result: seen.append(result))]
    if without:
        hooks.append(without.register_forward_hook(lambda _, given, __: given[0]))
    with torch.no_grad():
        run()
    for hook in hooks:
        hook.remove()
    return seen[0].numpy()


def test_ablating_a_text_model_matches_removing_its_gelu():
    config = transformers.GPT2Config(vocab_size=3, n_positions=5, n_embd=8, n_layer=2, n_head=2)
    model = with_random_parameters(transformers.GPT2LMHeadModel(config))
    recording = pretrained.record(model, TEXTS, tokenizer=letters, batch_size=2)
    assert model.training and len(recording.layers) == 3
    model.eval()
    for (number, block), (row, text) in zip(
        enumerate(model.transformer.h), [(0, TEXTS[0]), (1, TEXTS[1])], strict=True
    ):

        def run(text=text):
            return model(torch.tensor(letters([text])["input_ids"]))

        for found, without in ((recording.output, None), (recording.ablated, block.mlp.act)):
            np.testing.assert_allclose(
                found[number, row], output_of(block, run, without=without)[0, -1], atol=1e-4
            )
    with pytest.raises(ValueError, match="Text 1 has 6 tokens"):
        pretrained.record(model, ["a", "a" * 6], tokenizer=letters)


@pytest.mark.parametrize("read", ["class", "mean"])
def test_ablating_an_image_model_matches_removing_its_gelu(read):
    config = transformers.Dinov2Config(
        hidden_size=8, num_hidden_layers=2, num_attention_heads=2, image_size=8, patch_size=4
    )
    model = with_random_parameters(transformers.Dinov2Model(config)).eval()
    pixels = (
        torch.tensor((IMAGES - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
        .float()
        .permute(0, 3, 1, 2)
    )
    block = model.encoder.layer[1]
    (gelu,) = (part for part in block.mlp.children() if not list(part.parameters()))
    tokens = output_of(block, lambda: model(pixels), without=gelu)
    expected = tokens[:, 0] if read == "class" else tokens[:, 1:].mean(axis=1)
    np.testing.assert_allclose(
        pretrained.record(model, IMAGES, read=read).ablated[1], expected, atol=1e-4
    )
    with pytest.raises(ValueError, match="from 0 to 1"):
        pretrained.record(model, 255 * IMAGES)
    for cut in (IMAGES[:, :7], IMAGES[:, :, :5]):
        with pytest.raises(ValueError, match=r"patches of 4 × 4 .* to 8 × 8"):
            pretrained.record(model, cut)
    with pytest.raises(ValueError, match="masked"):
        pretrained.record(model, np.ma.masked_less(IMAGES, 0.1))


@pytest.mark.slow
def test_gpt2s_first_tokens_do_not_hide_what_its_layers_hold():
    rows = experiment.first_tokens().rows
    assert max(row["error, one scale"] - row["error, without them"] for row in rows) > 0.05
    for row in rows:
        assert row["error"] == pytest.approx(row["error, without them"], abs=0.025)


def test_the_library_imports_no_torch():
    program = "import geodesics as g, sys; [getattr(g, n) for n in dir(g)]"
    program += "; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "means", "counts", "tol"),
    [
        (
            experiment.TEXT,
            [0.835, 0.730, 0.861, 0.861, 0.979, 0.953],
            {"GELU": 0, "ablation": 6},
            0.005,
        ),
        (experiment.VISION, [0.787, 0.804, 0.783, 0.846, 0.867, 0.883], {"ablation": 8}, 0.01),
    ],
)
def test_the_published_models(name, means, counts, tol):
    (row,) = experiment.run(name).rows
    np.testing.assert_allclose([v for v in row.values() if isinstance(v, float)], means, atol=tol)
    assert {what: row[f"{what} raises α in"] for what in counts} == counts
