"""One study, from top to bottom."""

import os
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pandas as pd
import torch

from annoshot.core.console import say
from annoshot.core.errors import AnnoshotError, listing
from annoshot.core.files import write_text
from annoshot.corpus.annotations import Annotations
from annoshot.corpus.corpora import read_corpus
from annoshot.corpus.subsets import check_splits
from annoshot.datamodules.tokens import load_tokenizer
from annoshot.lightning_modules.encoder import TextEncoder
from annoshot.lightning_modules.heads import load_heads
from annoshot.lightning_modules.trainer import build_trainer, check_trainer_settings, quiet_lightning
from annoshot.runs.folder import stored_record
from annoshot.runs.layout import FITS, WEIGHTS
from annoshot.runs.upgrades import with_heads_as_begun, with_stored_splits
from annoshot.settings import StudySettings
from annoshot.studies.engines import Engine, LocalEngine, SlurmEngine, worker_devices
from annoshot.studies.estimate import Estimate, duration, estimate
from annoshot.studies.grid import encoder_adapters, expand, oracle_samplers
from annoshot.studies.jobs import Job, runnable
from annoshot.studies.progress import failures, list_cells
from annoshot.studies.report.sections import study_report
from annoshot.studies.results import StudyResults
from annoshot.studies.store import Store, StudyFolder
from annoshot.studies.summary import log_summary, show_summary
from annoshot.tracking.privacy import shareable_config
from annoshot.tracking.relay import Relay
from annoshot.training.display import show_data

# The pretrained weights, a copy in training with its gradients and moments, and the best so far
_COPIES_OF_THE_WEIGHTS = 8
_BYTES_FOR_LIBRARIES = 10**9


class Study:
    """Makes every check, and writes nothing until it is run."""

    def __init__(self, settings: StudySettings, annotations: Annotations | pd.DataFrame | None) -> None:
        check_trainer_settings(settings.trainer)
        load_heads(settings.model.heads)
        self._declared = {"oracle_samplers": oracle_samplers(settings), "encoder_adapters": encoder_adapters(settings)}
        record = stored_record(Path(settings.out))
        self._settings = settings = with_heads_as_begun(settings, record, {})
        self._annotations = corpus = with_stored_splits(
            read_corpus(settings.data, annotations), record.get("data_fingerprint")
        )
        check_splits(self._annotations)
        self._branches, self._store = expand(settings, self._annotations), Store(Path(settings.out))
        self._folder = StudyFolder(settings, corpus.fingerprint, corpus.traits.digest(corpus.annotators))
        load_tokenizer(settings.model.encoder, settings.model.max_tokens)
        weights = sum(part.nbytes for part in TextEncoder.from_pretrained(settings.model).parameters())
        self._engine: Engine
        if settings.study.engine == "slurm":
            self._engine, self._workers, self._hardware = SlurmEngine(settings), settings.study.workers or 1, "SLURM"
        else:
            gpus = _gpus(settings)
            devices = worker_devices(
                settings, gpus, _COPIES_OF_THE_WEIGHTS * settings.stage1.members * weights + _BYTES_FOR_LIBRARIES
            )
            self._engine, self._workers = LocalEngine(settings, devices), len(devices)
            where = f"{len(set(devices))} × {torch.cuda.get_device_name()}" if gpus else "the CPU"
            self._hardware = f"{len(devices)} worker{'s' if len(devices) > 1 else ''} on {where}"

    def estimate(self) -> Estimate:
        self._show_plan()
        estimated = estimate(self._settings, self._annotations, self._store, self._branches, self._workers)
        estimated.show()
        return estimated

    def run(self) -> StudyResults:
        settings, store, folder = self._settings, self._store, self._folder
        config = shareable_config(settings)
        with (
            folder.claim(**self._declared),
            Relay(store.root, settings.tracking, folder.tracking_id, "study", config, say) as relay,
        ):
            store.save_plan(self._annotations, self._branches)
            for failure in failures(store):
                (store.root / failure).unlink()
            self._show_plan()
            with closing(self._engine):
                self._run_jobs(relay)
            if not settings.study.keep_weights:
                for leftover in store.root.glob(f"{FITS}/*/*/*/*{WEIGHTS}*"):  # From a worker that was killed
                    leftover.unlink()
            results = StudyResults.load(store.root)
            show_summary(results)
            log_summary(relay, results)
            say(f"Report    {study_report(results)}")
            if results.failures:
                file, cause = next(iter(results.failures.items()))
                raise AnnoshotError(
                    f"Cells failed: {len(results.failures):,}. The others are saved, and the same command tries "
                    f"these again. The first, in {store.root / file}: {cause}"
                )
        return results

    def _run_jobs(self, relay: Relay) -> None:
        store, started, busy, ended = self._store, time.perf_counter(), 0.0, 0
        total = len(list_cells(store, self._branches).query("state != 'done'").groupby(["branch", "seed"]))
        while jobs := runnable(store, self._branches):
            self._folder.note(hardware=self._hardware)
            for job, outcome in self._engine.run(jobs):
                if isinstance(outcome, str):
                    for step in job.steps(store)[:1]:  # Steps run in order, so this is the one that was cut off.
                        write_text(store.failure(*step), f"{outcome}\n")
                else:
                    busy += outcome
                ended += 1
                self._show_job(job, f"{ended}/{max(total, ended)}", time.perf_counter() - started)
                relay.log({"jobs_done": ended})
        if ended and isinstance(self._engine, LocalEngine):
            seconds = time.perf_counter() - started
            share = busy / seconds / self._workers
            say(f"Took      {duration(seconds)}, with {share:.0%} of the workers' time in fits and adaptations")

    def _show_plan(self) -> None:
        cells = list_cells(self._store, self._branches)
        subsets = Counter(branch.model.size for branch in self._branches if branch.model.kind == "two_stage")
        show_data(self._annotations, simulated=self._settings.data.corpus == "demo")
        say(f"Model     {self._settings.model.encoder}, with {self._hardware}")
        say(f"Stage 1   {listing(f'{count} subsets of {size}' for size, count in subsets.items())}")
        say(f"Cells     {len(cells):,}, of which {(cells['state'] == 'done').sum():,} are done")

    def _show_job(self, job: Job, place: str, seconds: float) -> None:
        model = job.branch.model
        whose = listing((self._annotations.annotators[annotator] for annotator in model.annotators), most=5)
        failed = ": failed" if any(self._store.job_folder(model, job.seed).glob("*/*.error")) else ""
        say(f"{place:<9} {duration(seconds):>7}  {model.kind} ({whose or model.size}), seed {job.seed}{failed}")


@quiet_lightning()
def _gpus(settings: StudySettings) -> list[str]:
    """Returns the GPUs that `trainer.devices` names, or all, as `CUDA_VISIBLE_DEVICES` would."""
    chosen = settings.trainer | {"num_nodes": 1, "strategy": "auto"}
    if build_trainer(chosen | {"devices": 1}, 0, alone=True, logger=False).strategy.root_device.type != "cuda":
        return []
    numbers = build_trainer(chosen | {"devices": chosen.get("devices") or -1}, 0, alone=True, logger=False).device_ids
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [visible.split(",")[number] if visible else str(number) for number in numbers]
