"""The CPU's own inference, against the stock modules."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from annoshot.datamodules import simulate_demo
from annoshot.datamodules.tokens import TokenTable, load_tokenizer
from annoshot.lightning_modules.cpu_encoding import can_prepare
from annoshot.lightning_modules.encoder import TextEncoder
from annoshot.settings import ModelSettings
from support.encoders import save_tiny_encoder

pytestmark = pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs x86")

TEXTS = [*simulate_demo().items["text"][:200], "", "fix the logo " * 40]
ITEMS = np.random.default_rng(0).permutation(len(TEXTS))
WIDE = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "initializer_range": 0.06}


def load(folder, model_type="roberta", pooling="mean", **config):
    """Returns an encoder whose biases and norms are not the trivial ones that a new model has, and the tokens."""
    folder = str(save_tiny_encoder(folder, model_type, **WIDE | config))
    encoder = TextEncoder.from_pretrained(ModelSettings(folder, pooling))
    for parameter in encoder.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.2 * torch.randn_like(parameter)
    return encoder, TokenTable(load_tokenizer(folder, 64), TEXTS)


@torch.no_grad()
def stock(encoder, tokens):
    return encoder.eval()(tokens.pack(ITEMS))


@pytest.mark.parametrize("model_type", ["bert", "camembert", "electra", "roberta", "xlm-roberta"])
@pytest.mark.parametrize("pooling", ["mean", "first", "upper_layers"])
def test_features_are_those_of_the_stock_modules(tmp_path, model_type, pooling, monkeypatch):
    encoder, tokens = load(tmp_path, model_type, pooling)
    encoder.train_only_rows(tokens.vocabulary(ITEMS[:5]))
    expected = stock(encoder, tokens)
    monkeypatch.setattr(encoder, "forward", None)  # So `encode` cannot be using them.
    torch.testing.assert_close(encoder.train().encode(tokens, ITEMS), expected, atol=2e-5, rtol=0)
    assert encoder.training


def test_bfloat16_is_as_exact_as_the_stock_modules_in_it(tmp_path):
    encoder, tokens = load(tmp_path)
    expected = stock(encoder, tokens)
    with torch.autocast("cpu", torch.bfloat16):
        ours, theirs = encoder.encode(tokens, ITEMS), stock(encoder, tokens)
    assert 0 < (ours - expected).std() < 1.1 * (theirs - expected).std()


def test_ranks_and_threads_change_no_value(tmp_path):
    encoder, tokens = load(tmp_path)
    whole = encoder.encode(tokens, ITEMS)
    assert sum(encoder.encode(tokens, ITEMS, slice(rank, None, 2)) for rank in range(2)).equal(whole)
    torch.set_num_threads(2)
    try:
        assert encoder.encode(tokens, ITEMS).equal(whole)
        with ThreadPoolExecutor(1) as later:
            assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize("change", ["hook", "layer", "activation"])
def test_a_model_that_was_changed_is_left_to_its_own_modules(tmp_path, change):
    encoder, tokens = load(tmp_path, hidden_act="relu" if change == "activation" else "gelu")
    output = encoder.transformer.encoder.layer[0].output
    if change == "hook":
        output.dense.register_forward_hook(lambda module, inputs, outputs: 2 * outputs)
    if change == "layer":
        output.dense = torch.nn.Sequential(output.dense, torch.nn.Linear(256, 256))
    assert not can_prepare(encoder.transformer, torch.float32)
    torch.testing.assert_close(encoder.encode(tokens, ITEMS), stock(encoder, tokens), atol=2e-5, rtol=0)
