"""Compares ways of encoding on a CPU: their speed, and how often they give the labels of float32.

pip install onnx onnxruntime openvino
OMP_NUM_THREADS=1 python benchmarks/encoding.py RUN TEXTS
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

# Both runtimes report their use unless this is settled before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # OpenVINO then uses a stub that sends nothing.
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import numpy as np  # noqa: E402
import torch  # noqa: E402

from annoshot.corpus.texts import read_texts  # noqa: E402
from annoshot.datamodules.tokens import TokenTable  # noqa: E402
from annoshot.lightning_modules.encoder import EVERY_BATCH  # noqa: E402
from annoshot.lightning_modules.fitted import Texts  # noqa: E402
from annoshot.onboarding.trained_run import TrainedRun  # noqa: E402
from annoshot.runs.people import load_people  # noqa: E402
from int8 import int8_encode  # noqa: E402

REFERENCE, BASELINE = "annoshot float32", "stock bfloat16"
TEXTS_IN_A_TURN = 500
TOKENS_IN_A_BATCH = 1024


class Padded(torch.nn.Module):
    """The encoder as the runtimes take it: a text a row, with a mask."""

    def __init__(self, encoder):
        super().__init__()
        self.transformer, self.pooling = encoder.transformer, encoder.pooling

    def forward(self, ids, mask):
        additive = (1 - mask[:, None, None, :]) * -1e4
        states = self.transformer(input_ids=ids, attention_mask=additive).last_hidden_state
        return states[:, 0] if self.pooling == "first" else (states * mask[..., None]).sum(1) / mask.sum(1)[:, None]


class Contenders:
    """Builds functions from tokens and items to features. `sample` holds token ids on which to calibrate."""

    def __init__(self, encoder, sample, folder):
        self.encoder, self.sample, self.folder = encoder.eval(), sample, folder
        self.threads = torch.get_num_threads()

    def by_name(self):
        encoder = self.encoder
        return {
            REFERENCE: lambda: self.in_torch(encoder.encode, bfloat16=False),
            "stock float32": lambda: self.in_torch(self.stock, bfloat16=False),
            BASELINE: lambda: self.in_torch(self.stock, bfloat16=True),
            "annoshot bfloat16": lambda: self.in_torch(encoder.encode, bfloat16=True),
            "smoothed int8": lambda: self.in_torch(int8_encode(encoder, self.sample), bfloat16=True),
            "ONNX Runtime float32": lambda: self.onnx_runtime(self.fused_file()),
            "ONNX Runtime int8": lambda: self.onnx_runtime(self.quantised_file()),
            "OpenVINO bfloat16": lambda: self.openvino(self.exported_file()),
        }

    def stock(self, tokens, items):
        return self.encoder._encode_packed(tokens, items, EVERY_BATCH)

    def in_torch(self, encode, bfloat16):
        def features(tokens, items):
            with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
                return encode(tokens, items).numpy()

        return features

    def onnx_runtime(self, file):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        return self.in_padded_batches(lambda inputs: session.run(None, inputs)[0])

    def openvino(self, file):
        import openvino

        choices = {"INFERENCE_NUM_THREADS": self.threads, "INFERENCE_PRECISION_HINT": "bf16"}
        model = openvino.Core().compile_model(file, "CPU", choices | {"ENABLE_CPU_PINNING": False})
        return self.in_padded_batches(lambda inputs: model(inputs)[0])

    def in_padded_batches(self, run):
        """Texts are sorted by length, so there is next to no padding."""

        def features(tokens, items):
            encoded = np.empty((len(items), self.encoder.width), dtype=np.float32)
            for rows in tokens.groups_of(items, TOKENS_IN_A_BATCH):
                lengths = tokens.lengths[items[rows]]
                mask = np.arange(lengths.max()) < lengths[:, None]
                ids = np.full(mask.shape, self.encoder.transformer.config.pad_token_id, dtype=np.int64)
                ids[mask] = np.concatenate([tokens.ids[item] for item in items[rows]])
                encoded[rows] = run({"ids": ids, "mask": mask.astype(np.float32)})
            return encoded

        return features

    def exported_file(self):
        file = self.folder / "exported.onnx"
        if not file.exists():
            axes = {name: {0: "texts", 1: "tokens"} for name in ("ids", "mask")}
            example = torch.full((2, 8), 5), torch.ones(2, 8)
            model = Padded(self.encoder).eval()
            torch.onnx.export(model, example, file, input_names=list(axes), dynamic_axes=axes, dynamo=False)
        return file

    def fused_file(self):
        from onnxruntime.transformers.optimizer import optimize_model

        file, config = self.folder / "fused.onnx", self.encoder.transformer.config
        if not file.exists():
            fused = optimize_model(str(self.exported_file()), "bert", config.num_attention_heads, config.hidden_size)
            fused.save_model_to_file(str(file))
        return file

    def quantised_file(self):
        import onnx
        from onnxruntime.quantization import quantize_dynamic

        file, options = self.folder / "int8.onnx", {"DefaultTensorType": onnx.TensorProto.FLOAT}
        products = ["MatMul", "Attention"]
        quantize_dynamic(self.fused_file(), file, products, per_channel=True, extra_options=options)
        return file


def labels(run, texts, features):
    """Returns shape (texts, annotators), with the stage-1 annotators first."""
    (question,) = run.questions
    models = [question.fitted.person(name) for name in run.panel.annotators]
    models += [question.model(person) for person in load_people(run.folder).values() if person.answered]
    seen = Texts(question.fitted, texts, features=features.astype(np.float64))
    probabilities = np.stack([model.probabilities(seen) for model in models], axis=1)
    return run.panel.task.decide(probabilities, np.array([model.thresholds for model in models]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", help="a finished run with adapt.method=bayes")
    parser.add_argument("texts", type=Path, help="a file that `annoshot predict` takes")
    parser.add_argument("--only", action="append", default=[], help="a word of the contenders' names; may be repeated")
    arguments = parser.parse_args()
    run = TrainedRun(arguments.run)
    texts = [text for _, text in read_texts(arguments.texts, run.panel.layout)]
    network = run.questions[0].fitted.network
    tokens = TokenTable(network.tokenizer, texts)
    turns = np.array_split(np.arange(len(texts)), max(1, len(texts) // TEXTS_IN_A_TURN))
    with tempfile.TemporaryDirectory() as folder:
        makers = Contenders(network.network.encoder, tokens.ids[:64:2], Path(folder)).by_name()
        wanted = [name for name in makers if not arguments.only or any(word in name for word in arguments.only)]
        contenders = {name: makers[name]() for name in makers if name in (REFERENCE, BASELINE, *wanted)}
    for encode in contenders.values():
        encode(tokens, turns[0][:64])  # Warms it up.
    seconds, features = dict.fromkeys(contenders, 0.0), {name: [] for name in contenders}
    for items in turns:  # Taking turns spreads any other load on the machine over all of them.
        for name, encode in contenders.items():
            started = time.process_time()
            features[name].append(encode(tokens, items))
            seconds[name] += time.process_time() - started
    expected, stage1 = labels(run, texts, np.vstack(features[REFERENCE])), len(run.panel.annotators)
    print(f"{len(texts):,} texts, {tokens.lengths.sum():,} tokens, {torch.get_num_threads()} threads")
    print(f"{'':22}{'Tokens a CPU second':>20}{'Speed':>7}{'Same labels':>13}", end="")
    print(f"{f'Texts, all {stage1} of stage 1':>26}{f'All {expected.shape[1]}':>9}")
    for name in contenders:
        same = labels(run, texts, np.vstack(features[name])) == expected
        print(f"{name:22}{tokens.lengths.sum() / seconds[name]:20,.0f}{seconds[BASELINE] / seconds[name]:7.2f}", end="")
        print(f"{same.mean():13.2%}{same[:, :stage1].all(axis=1).mean():26.2%}{same.all(axis=1).mean():9.2%}")


if __name__ == "__main__":
    main()
