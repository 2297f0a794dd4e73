import json

import numpy as np
import pytest
import sentencepiece
import torch

from annoshot import InputError, train
from annoshot.datamodules import simulate_demo
from annoshot.datamodules.tokens import TokenTable, load_tokenizer
from annoshot.lightning_modules import dropout
from annoshot.lightning_modules.dropout import quick_dropout
from annoshot.lightning_modules.encoder import COUNTS_FROM_PADDING_ID, TextEncoder
from annoshot.lightning_modules.heads import AnnotatorHeads
from annoshot.lightning_modules.trained_heads import frozen, mean_head
from annoshot.settings import ModelSettings
from support.corpora import label_rows
from support.encoders import save_tiny_encoder
from support.processes import ANNOSHOT, run

TEXTS = [*label_rows(12, 1)["text"], "", "fix the logo " * 40]


@pytest.mark.parametrize(
    ("model_type", "backend"),
    [(name, backend) for name in COUNTS_FROM_PADDING_ID for backend in ("sdpa", "eager")] + [("mpnet", "eager")],
)
@pytest.mark.parametrize("pooling", ["mean", "first"])
def test_packed_texts_give_the_outputs_and_gradients_of_separate_ones(tmp_path, model_type, backend, pooling):
    folder = str(save_tiny_encoder(tmp_path, model_type, initializer_range=0.3))
    encoder = TextEncoder.from_pretrained(ModelSettings(folder, pooling, dropout=0))
    encoder.transformer.set_attn_implementation(backend)
    tokenizer = load_tokenizer(folder, 512)
    packed = encoder(TokenTable(tokenizer, TEXTS).pack(np.arange(len(TEXTS))))
    states = [encoder.transformer(torch.tensor([tokenizer.encode(text).ids]))[0][0] for text in TEXTS]
    separate = torch.stack([state.mean(dim=0) if pooling == "mean" else state[0] for state in states])
    torch.testing.assert_close(packed, separate, atol=1e-5, rtol=1e-5)
    direction = torch.randn(packed.shape)
    # This also fails if any parameter, such as a pooler's, gets no gradient.
    gradients = [torch.autograd.grad(output, list(encoder.parameters()), direction) for output in (packed, separate)]
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("model_type", ["bert", "mpnet"])
def test_upper_layers_are_averaged(tmp_path, model_type):
    folder = str(save_tiny_encoder(tmp_path, model_type, initializer_range=0.3, num_hidden_layers=4))
    encoder, tokenizer = (
        TextEncoder.from_pretrained(ModelSettings(folder, "upper_layers")).eval(),
        load_tokenizer(folder, 512),
    )
    layers = encoder.transformer(
        torch.tensor([tokenizer.encode(TEXTS[0]).ids]), output_hidden_states=True
    ).hidden_states
    found = encoder(TokenTable(tokenizer, TEXTS).pack(np.arange(len(TEXTS))))[0]
    torch.testing.assert_close(found, (layers[2] + layers[3] + layers[4])[0].mean(dim=0) / 3, atol=1e-5, rtol=1e-5)


def test_a_bfloat16_checkpoint_is_loaded_in_full_precision_with_dropout_on(tmp_path):
    encoder = TextEncoder.from_pretrained(ModelSettings(str(save_tiny_encoder(tmp_path, dtype=torch.bfloat16))))
    assert {parameter.dtype for parameter in encoder.parameters()} == {torch.float32}
    assert all(module.training for module in encoder.modules())


@pytest.mark.parametrize("lost", ["config.json", "model.safetensors", "tokenizer*"])
def test_an_incomplete_encoder_folder_is_one_clear_error(tmp_path, lost):
    for file in save_tiny_encoder(tmp_path).glob(lost):
        file.unlink()
    with pytest.raises(InputError, match="Cannot load model.encoder"):
        load_tokenizer(str(tmp_path), 64)
        TextEncoder.from_pretrained(ModelSettings(str(tmp_path)))


def replace_tokenizer(folder, **config):
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def test_deberta_v3_loads_from_its_sentencepiece_model(tmp_path):
    replace_tokenizer(save_tiny_encoder(tmp_path, "deberta-v2"), do_lower_case=False, vocab_type="spm")
    special = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3}
    special |= {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    texts = iter(simulate_demo().items["text"])
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=texts, model_prefix=tmp_path / "spm", vocab_size=100, minloglevel=2, **special
    )
    pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "spm.model")).encode(TEXTS[0])
    assert load_tokenizer(str(tmp_path), 64).encode(TEXTS[0]).ids == [1, *pieces, 2]


def test_bertweets_python_tokenizer_is_one_clear_error(tmp_path):
    replace_tokenizer(save_tiny_encoder(tmp_path), tokenizer_class="BertweetTokenizer")
    (tmp_path / "vocab.txt").write_text("fix 2\nlo@@ 1\ngo 1\n")
    (tmp_path / "bpe.codes").write_text("f i 2\nfi x</w> 2\nl o 1\ng o</w> 1\n")
    with pytest.raises(InputError, match=r"runs only in Python \(BertweetTokenizer\).*model.encoder="):
        load_tokenizer(str(tmp_path), 64)


@pytest.mark.parametrize("model_type", ["vit", "xmod"])
def test_a_model_that_needs_other_inputs_is_one_clear_error(tmp_path, model_type):
    with pytest.raises(InputError, match=f"{model_type} cannot encode a text"):
        TextEncoder.from_pretrained(ModelSettings(str(save_tiny_encoder(tmp_path, model_type))))


@pytest.mark.parametrize("model_type", ["deberta", "deberta-v2", "longformer", "xlnet"])
def test_other_architectures_train_in_mixed_precision(settings, tmp_path, model_type):
    folder = save_tiny_encoder(tmp_path / "encoder", model_type)
    results = train(settings(f"model.encoder={folder}", "trainer.precision=bf16-mixed"))
    assert np.isfinite(results.metrics["log_loss"])


@pytest.mark.slow
def test_an_architecture_with_unused_parameters_trains_on_two_ranks(tiny, tmp_path):
    folder = save_tiny_encoder(tmp_path / "encoder", "longformer")  # No text asks for its global attention.
    run([ANNOSHOT, "train", "brexit", *tiny, f"model.encoder={folder}", "trainer.devices=2", f"out={tmp_path}/run"])


def test_heads_start_at_their_base_rates_and_a_newcomer_at_their_mean():
    heads = AnnotatorHeads(2, 3, 4)
    heads.initialise(np.array([[89, 9, 0], [0, 0, 2]]), texts=98, seed=0)
    frequent, rare = (frozen(heads, 2).probabilities(np.zeros((1, 4)), head)[0] for head in (0, 1))
    assert frequent == pytest.approx(np.array([90, 10, 1]) / 101)
    assert rare == pytest.approx((28 * np.array([0.89, 0.09, 0.02]) + [1, 1, 3]) / 33)  # Mostly everyone's rate
    torch.nn.init.normal_(heads.offset)
    features = torch.randn(1, 4)
    mean = heads(features.repeat(2, 1), torch.tensor([0, 1])).mean(dim=0, keepdim=True)
    torch.testing.assert_close(mean_head(heads, 2)(features, torch.tensor([0])), mean)


def test_training_only_the_used_rows_equals_training_them_all(encoder):
    tokens = TokenTable(load_tokenizer(str(encoder), 64), ["Fix the logo today.", "Lovely work.", "An unseen budget."])
    plain, trimmed = (TextEncoder.from_pretrained(ModelSettings(str(encoder), dropout=0)) for _ in range(2))
    trimmed.train_only_rows(tokens.vocabulary(trained := np.arange(2)))
    assert sum(map(torch.numel, trimmed.trainable())) < sum(map(torch.numel, plain.trainable()))
    for model in (plain, trimmed):
        optimizer = torch.optim.AdamW(model.trainable(), lr=0.01, weight_decay=0)
        for _ in range(3):
            optimizer.zero_grad()
            model(tokens.pack(trained))[:, :5].square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(trimmed.state_dict(), plain.state_dict())
    torch.testing.assert_close(*(model.encode(tokens, np.arange(3)) for model in (trimmed, plain)))
    trimmed.load_state_dict(start := TextEncoder.from_pretrained(ModelSettings(str(encoder))).state_dict())
    torch.testing.assert_close(trimmed.state_dict(), start)


def test_a_gpus_layout_has_few_shapes_and_the_same_features(encoder):
    tokens = TokenTable(load_tokenizer(str(encoder), 64), simulate_demo().items["text"].tolist())
    model, batches = TextEncoder.from_pretrained(ModelSettings(str(encoder))).eval(), np.arange(900).reshape(-1, 60)
    assert len({tokens.pack(items, gpu=True).ids.shape for items in batches}) <= 2
    torch.testing.assert_close(model(tokens.pack(batches[0], gpu=True)), model(tokens.pack(batches[0])))


def test_quick_dropout_drops_the_right_share_and_follows_torchs_seed():
    draws = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        draws.append(quick_dropout(torch.ones(999, 1001), 0.1))
    assert draws[0].unique().tolist() == pytest.approx([0, 1 / 0.9]) and draws[0].mean() == pytest.approx(1, abs=0.002)
    assert draws[0].equal(draws[1]) and (draws[0] != draws[2]).float().mean() == pytest.approx(0.18, abs=0.002)


def test_quick_dropouts_attention_has_the_stock_outputs_and_gradients(encoder, monkeypatch):
    tokens = TokenTable(load_tokenizer(str(encoder), 64), ["Fix the logo today.", "Lovely work.", "Redo it."])
    model, shapes, results = TextEncoder.from_pretrained(ModelSettings(str(encoder))), [], []
    monkeypatch.setattr(dropout, "quick_dropout", lambda units, *_, **__: shapes.append(units.ndim) or units)
    for training in (True, False):
        features = model.train(training)(tokens.pack(np.arange(3)))
        results.append([features, *torch.autograd.grad(features[:, :5].square().sum(), model.trainable())])
    assert sorted(shapes) == [3, 3, 3, 4]  # After the embeddings, attention and feed-forward, and inside attention
    torch.testing.assert_close(*results)
