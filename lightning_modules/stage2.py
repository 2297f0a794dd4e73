"""Stage 2 of a run: from the best checkpoints to the fitted model, the adaptations and the results."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import rich.progress
from lightning import Trainer

from annoshot.core.errors import AnnoshotError, InputError
from annoshot.lightning_modules.adapters.contract import load_adapter
from annoshot.lightning_modules.checkpoints import read_checkpoint, weights_digest, weights_under
from annoshot.lightning_modules.ensemble import ensemble
from annoshot.lightning_modules.evaluation import evaluate
from annoshot.lightning_modules.export import export_model, held_out_person
from annoshot.lightning_modules.fewshot import adapt_annotator, with_shots
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.inference import FrozenNetwork
from annoshot.lightning_modules.memory import release_freed_memory
from annoshot.lightning_modules.multitask import MultiTaskModule
from annoshot.lightning_modules.newcomers import Newcomers
from annoshot.lightning_modules.ranks import all_ranks_finish
from annoshot.lightning_modules.stage1 import encode_corpus, finish_stage1
from annoshot.runs.adaptations import Adaptation
from annoshot.runs.results import Results, scalars
from annoshot.samplers.registry import load_sampler
from annoshot.settings import Settings


@runtime_checkable
class ResultsLogger(Protocol):
    """A logger that takes more than scalars."""

    def log_results(self, results: Results, adaptations: dict[str, Adaptation]) -> None: ...


def check_stage2(settings: Settings, module: MultiTaskModule, members: int = 1) -> None:
    """Refuses a sampler or an adapter that cannot be loaded, or whose models would take too much disk."""
    load_sampler(settings.adapt.sampler)
    adapter, newcomers = load_adapter(settings.adapt.method), len(module.data.held_out) if settings.adapt.k else 0
    gigabytes = newcomers * members * adapter.state_bytes(module.network) / 1e9
    if gigabytes > settings.checkpoint.max_adapted_gb:
        raise InputError(
            f"adapt.method={settings.adapt.method} would store {gigabytes:,.3g} GB of weights for {newcomers:,} "
            f"newcomers. Allow it with checkpoint.max_adapted_gb={math.ceil(gigabytes)}, or use adapt.method=bayes. "
            "`annoshot study` scores it without storing any."
        )


class Stage2:
    """Shares the held-out annotators among a Trainer's ranks. Each is saved when done, so none is ever repeated.

    Args:
        settings: Those of the run.
        module: Gives the data and the network's make, and is left as it is.
        trainer: Gives the ranks, the device, the precision and the loggers.
    """

    def __init__(self, settings: Settings, module: MultiTaskModule, trainer: Trainer) -> None:
        self._settings, self._module, self._data, self._trainer = settings, module, module.data, trainer
        self._folder = Path(settings.out)

    def run(self, checkpoints: Sequence[Path], steps: int, finished: bool) -> Results:
        """Returns the results on every rank. All of them must call it.

        Args:
            checkpoints: Each member's best.
            steps: How many stage 1 took.
            finished: False if a limit ended it.
        """
        data, trainer, steps_per_epoch = self._data, self._trainer, self._data.plan.steps_per_epoch
        release_freed_memory()
        with all_ranks_finish(trainer):
            best = [read_checkpoint(path) for path in checkpoints]
            model = self._fitted_model(best, checkpoints, tuned=steps > 0)
            digest = model.panel.digest(data.annotations.fingerprint)
            self._adapt_own_share(model, digest)
        facts = {
            "epochs": trainer.max_epochs if finished else math.ceil(steps / steps_per_epoch),
            "finished": finished,
            "best_epoch": math.ceil(best[0]["global_step"] / steps_per_epoch),
            "k": self._settings.adapt.k,
        }
        with all_ranks_finish(trainer):
            if trainer.is_global_zero:
                adaptations = {annotator: self._saved(annotator, digest) for annotator in data.held_out}
                model = with_shots(model, data, adaptations)
                export_model(self._folder, model, data.annotations, adaptations)
                evaluate(self._folder, model, data, adaptations, facts)
        results = Results.load(self._folder)
        if trainer.is_global_zero:
            self._log(results, adaptations, steps)
        return results

    def _fitted_model(self, best: list[dict[str, Any]], paths: Sequence[Path], tuned: bool) -> FittedModel:
        data, trainer = self._data, self._trainer
        members = [copy.deepcopy(self._module.network) for _ in best]
        for member, checkpoint in zip(members, best, strict=True):
            member.load_state_dict(weights_under(checkpoint, "network."))
        network = ensemble(members).to(trainer.strategy.root_device)
        frozen = FrozenNetwork(network, data.tokens.tokenizer, trainer.precision)
        model = finish_stage1(frozen, data, self._settings, encode_corpus(frozen, data, trainer), tuned)
        stored = tuple(map(self._stored_path, paths))
        return replace(model, panel=replace(model.panel, checkpoints=stored, weights_digest=weights_digest(*best)))

    def _stored_path(self, path: Path) -> str:
        path, folder = path.absolute(), self._folder.absolute()
        return str(path.relative_to(folder) if path.is_relative_to(folder) else path)

    def _adapt_own_share(self, model: FittedModel, digest: str) -> None:
        data, trainer, newcomers = self._data, self._trainer, Newcomers(self._folder, model)
        share = data.held_out[trainer.global_rank :: trainer.world_size]
        waiting = [annotator for annotator in share if Adaptation.load(self._folder, annotator, digest) is None]
        hidden = not waiting or not trainer.is_global_zero or trainer.progress_bar_callback is None
        for annotator in rich.progress.track(waiting, "Adapting", disable=hidden):
            adaptation, adapted = adapt_annotator(model, data, annotator, digest)
            # A model of simulated errors is scored, but never served as that person.
            if adapted and newcomers.stores_models and adaptation.shots["label"] == adaptation.shots["true_label"]:
                adapted.save(newcomers.model_path(held_out_person(model, data.annotations, annotator, adaptation)))
            adaptation.save(self._folder, annotator)

    def _saved(self, annotator: int, digest: str) -> Adaptation:
        if (adaptation := Adaptation.load(self._folder, annotator, digest)) is None:
            raise AnnoshotError(f"An adaptation is missing from {self._folder}. All nodes must share that folder.")
        return adaptation

    def _log(self, results: Results, adaptations: dict[int, Adaptation], step: int) -> None:
        by_name = {self._data.annotations.annotators[annotator]: run for annotator, run in adaptations.items()}
        for logger in self._trainer.loggers:
            logger.log_metrics(scalars(results.metrics, self._data.tracked_names), step)
            if isinstance(logger, ResultsLogger):
                logger.log_results(results, by_name)
