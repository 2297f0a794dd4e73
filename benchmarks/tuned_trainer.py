"""The baselines from transformers: its Trainer and its pipeline, as a skilled user would set them up."""

import copy
import os
import tempfile

import numpy as np
import torch
import transformers
from torch import nn
from transformers import AutoModel, AutoTokenizer, DataCollatorWithPadding, Trainer, TrainingArguments
from transformers.modeling_outputs import SequenceClassifierOutput

from annoshot.lightning_modules.checkpoints import read_checkpoint, weights_under
from annoshot.lightning_modules.precision import MIXED_PRECISION
from annoshot.runs.panel import Panel
from machine import DEVICE, GPU, now


class MultiOutput(transformers.PreTrainedModel):
    """Mean pooling and one output an annotator. A label of -1 is one that they did not give."""

    _supports_sdpa = True

    def __init__(self, encoder, annotators):
        transformer = AutoModel.from_pretrained(encoder, add_pooling_layer=False, dtype=torch.float32)
        super().__init__(transformer.config)
        self.config.num_labels = annotators
        self.transformer, self.head = transformer, nn.Linear(transformer.config.hidden_size, annotators)

    def forward(self, input_ids, attention_mask, labels=None, token_type_ids=None):
        states = self.transformer(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask[:, :, None].to(states.dtype)
        logits = self.head((states * mask).sum(dim=1) / mask.sum(dim=1)).float()
        if labels is None:
            return SequenceClassifierOutput(logits=logits)
        losses = nn.functional.binary_cross_entropy_with_logits(
            logits, labels.clamp(min=0), labels >= 0, reduction="sum"
        )
        return SequenceClassifierOutput(loss=losses / (labels >= 0).sum(), logits=logits)


class TunedTrainer:
    """Tokenises once, pads each batch to its own longest text, and neither logs nor saves."""

    def __init__(self, data, precision, grouped, compiled=False):
        name, stage1 = data.settings.model.encoder, data.settings.stage1
        tokenizer, self.pretrained = AutoTokenizer.from_pretrained(name), MultiOutput(name, len(data.stage1)).to(DEVICE)
        self.collator = DataCollatorWithPadding(tokenizer, pad_to_multiple_of=8 if GPU else None)
        self.training, self.validation = (
            [
                {
                    "input_ids": tokenizer(data.annotations.items["text"][item], truncation=True)["input_ids"],
                    "labels": row.tolist(),
                }
                for item, row in labels.pivot(index="item", columns="annotator", values="label")
                .fillna(-1)
                .astype(float)
                .iterrows()
            ]
            for labels in (data.training_labels, data.validation_labels)
        )
        self.validation.sort(key=lambda row: len(row["input_ids"]))
        self.arguments = {
            "per_device_train_batch_size": stage1.batch_size // int(os.environ.get("WORLD_SIZE", 1)),
            "per_device_eval_batch_size": 64,
            "learning_rate": stage1.lr,
            "weight_decay": stage1.weight_decay,
            "max_grad_norm": 0,
            "optim": "adamw_torch_fused",
            "bf16": precision == "bf16-mixed",
            "use_cpu": not GPU,
            "train_sampling_strategy": "group_by_length" if grouped else "random",
            "ddp_find_unused_parameters": False,
            "torch_compile": compiled,
            **{"save_strategy": "no", "logging_strategy": "no", "logging_nan_inf_filter": False},
            **{"disable_tqdm": True, "report_to": "none"},
        }

    def fit(self, epochs, validate=True):
        with tempfile.TemporaryDirectory() as scratch:
            strategy = "epoch" if validate else "no"
            arguments = TrainingArguments(scratch, num_train_epochs=epochs, eval_strategy=strategy, **self.arguments)
            Trainer(copy.deepcopy(self.pretrained), arguments, self.collator, self.training, self.validation).train()


def pipeline_predictions(run, encoder, texts, precision):
    """Returns the seconds that a batched pipeline takes with a run's weights, and each stage-1 annotator's labels."""
    panel = Panel.load(run)
    model = MultiOutput(encoder, len(panel.annotators))
    model.transformer.load_state_dict(
        weights_under(read_checkpoint(run / panel.checkpoints[0]), "network.encoder.transformer.")
    )
    model.head.load_state_dict(
        {"weight": torch.tensor(panel.heads.weights[:, 0]), "bias": torch.tensor(panel.heads.bias[:, 0])}
    )
    model = model.to(MIXED_PRECISION.get(precision, torch.float32)).eval()
    classify = transformers.TextClassificationPipeline(
        model=model, tokenizer=AutoTokenizer.from_pretrained(encoder), device=DEVICE
    )
    options = {"top_k": None, "function_to_apply": "sigmoid", "truncation": True, "batch_size": 256 if GPU else 16}
    classify(texts[:8], **options)
    started = now()
    answers = classify(texts, **options)
    seconds = now() - started
    chances = np.array([[own["score"] for own in sorted(row, key=lambda own: own["label"])] for row in answers])
    return seconds, chances > [panel.task.thresholds(own)[1] for own in panel.reference_probabilities]
