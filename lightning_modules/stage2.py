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
from annoshot.lightning_modules.ensemble import ensembles
from annoshot.lightning_modules.evaluation import evaluate
from annoshot.lightning_modules.export import export_model, held_out_person
from annoshot.lightning_modules.fewshot import adapt_annotator, with_shots
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.inference import FrozenNetwork
from annoshot.lightning_modules.memory import release_freed_memory
from annoshot.lightning_modules.multitask import MultiTaskModule
from annoshot.lightning_modules.ranks import all_ranks_finish
from annoshot.lightning_modules.run_models import RunModels
from annoshot.lightning_modules.stage1 import encode_corpus, finish_stage1
from annoshot.runs.adaptations import Adaptation
from annoshot.runs.questions import folders_for
from annoshot.runs.results import Results, scalars
from annoshot.samplers.registry import load_sampler
from annoshot.settings import Settings


@runtime_checkable
class ResultsLogger(Protocol):
    """A logger that takes more than scalars."""

    def log_results(self, results: Results, adaptations: Sequence[dict[str, Adaptation]]) -> None: ...


def check_stage2(settings: Settings, module: MultiTaskModule, members: int = 1) -> None:
    """Refuses a sampler or an adapter that cannot be loaded, or whose models would take too much disk."""
    load_sampler(settings.adapt.sampler)
    adapter, newcomers = load_adapter(settings.adapt.method), len(module.data.held_out) if settings.adapt.k else 0
    gigabytes = newcomers * members * len(module.data.tasks) * adapter.state_bytes(module.network) / 1e9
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
        self._question_folders = folders_for(self._folder, len(module.data.tasks))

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
            models = self._fitted_models(best, checkpoints, tuned=steps > 0)
            digests = [model.panel.digest(data.annotations.fingerprint) for model in models]
            self._adapt_own_share(models, digests)
        facts = {
            "epochs": trainer.max_epochs if finished else math.ceil(steps / steps_per_epoch),
            "finished": finished,
            "best_epoch": math.ceil(best[0]["global_step"] / steps_per_epoch),
            "k": self._settings.adapt.k,
        }
        with all_ranks_finish(trainer):
            if trainer.is_global_zero:
                adaptations = list(map(self._saved, self._question_folders, digests))
                models = with_shots(models, data, adaptations)
                export_model(self._folder, models, data.annotations, adaptations)
                evaluate(self._folder, models, data, adaptations, facts)
        results = Results.load(self._folder)
        if trainer.is_global_zero:
            self._log(results, adaptations, steps)
        return results

    def _fitted_models(self, best: list[dict[str, Any]], paths: Sequence[Path], tuned: bool) -> list[FittedModel]:
        data, trainer = self._data, self._trainer
        members = [copy.deepcopy(self._module.network) for _ in best]
        for member, checkpoint in zip(members, best, strict=True):
            member.load_state_dict(weights_under(checkpoint, "network."))
        device = trainer.strategy.root_device
        frozen = [FrozenNetwork(own.to(device), data.tokens.tokenizer, trainer.precision) for own in ensembles(members)]
        models = finish_stage1(frozen, data, self._settings, encode_corpus(frozen[0], data, trainer), tuned)
        stored, digest = tuple(map(self._stored_path, paths)), weights_digest(*best)
        return [replace(own, panel=replace(own.panel, checkpoints=stored, weights_digest=digest)) for own in models]

    def _stored_path(self, path: Path) -> str:
        path, folder = path.absolute(), self._folder.absolute()
        return str(path.relative_to(folder) if path.is_relative_to(folder) else path)

    def _adapt_own_share(self, models: list[FittedModel], digests: list[str]) -> None:
        data, trainer, questions = self._data, self._trainer, RunModels(self._folder, models).questions
        share = data.held_out[trainer.global_rank :: trainer.world_size]
        records = list(zip(self._question_folders, digests, strict=True))
        waiting = [
            one for one in share if any(Adaptation.load(folder, one, digest) is None for folder, digest in records)
        ]
        hidden = not waiting or not trainer.is_global_zero or trainer.progress_bar_callback is None
        for annotator in rich.progress.track(waiting, "Adapting", disable=hidden):
            learnt = adapt_annotator(models, data, annotator, digests)
            for question, folder, (adaptation, adapted) in zip(questions, self._question_folders, learnt, strict=True):
                # A model of simulated errors is scored, but never served as that person.
                if adapted and question.stores_models and adaptation.shots["label"] == adaptation.shots["true_label"]:
                    person = held_out_person(question.fitted, data.annotations, annotator, adaptation)
                    adapted.save(question.model_path(person))
                adaptation.save(folder, annotator)

    def _saved(self, folder: Path, digest: str) -> dict[int, Adaptation]:
        saved = {one: own for one in self._data.held_out if (own := Adaptation.load(folder, one, digest)) is not None}
        if len(saved) < len(self._data.held_out):
            raise AnnoshotError(f"An adaptation is missing from {self._folder}. All nodes must share that folder.")
        return saved

    def _log(self, results: Results, adaptations: list[dict[int, Adaptation]], step: int) -> None:
        data = self._data
        by_name = [
            {data.annotations.annotators[annotator]: run for annotator, run in own.items()} for own in adaptations
        ]
        for logger in self._trainer.loggers:
            logger.log_metrics(scalars(results.metrics, data.tracked_names, data.tracked_questions), step)
            if isinstance(logger, ResultsLogger):
                logger.log_results(results, by_name)
