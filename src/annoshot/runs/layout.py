"""The name and the format version of everything that is stored. `upgrades` reads the older versions."""

CONFIG = "config.yaml"
LOCK = ".lock"
ALIASES = "aliases.csv"
REPORT = "report"  # It checks its own files, as `annoshot report` writes it again.
SWEEP_TRIAL = "wandb/trial.json"

# A run
METRICS = "metrics.json"
PREDICTIONS = "predictions.csv"
UNADAPTED = "predictions_unadapted.csv"
SHOTS = "shots.csv"
PANEL = "panel.npz"
POOL = "pool.json"
CHECKPOINTS = "checkpoints"
BEST_CHECKPOINT = "best.ckpt"
LAST_CHECKPOINT = "last.ckpt"
ADAPTATIONS = "adaptations"
ANNOTATORS = "annotators"
TEAM = "team.npz"  # In `ANNOTATORS`, as are the next two
ADDED_TEXTS = "texts.npz"
JOURNAL = ".journal"
QUESTION_LIST = "questions.json"
QUESTIONS = "questions"  # With several, a numbered folder for each, with its `PANEL`, `ADAPTATIONS` and `ANNOTATORS`
RETRAINED = "retrained"  # A numbered folder for each attempt, which holds a run and these two
ATTEMPT = "attempt.json"
ATTEMPT_CORPUS = "corpus.parquet"
RUN_ENTRIES = (
    CONFIG,
    ALIASES,
    METRICS,
    PREDICTIONS,
    UNADAPTED,
    SHOTS,
    PANEL,
    POOL,
    CHECKPOINTS,
    ADAPTATIONS,
    ANNOTATORS,
    RETRAINED,
    QUESTION_LIST,
    QUESTIONS,
)

# A study. Each fit's folder also has a `PANEL`.
GRID = "grid.json"
CORPUS = "corpus"
FITS = "fits"
WEIGHTS = "weights.pt"
BY_HEADS = "by-heads.npy"

# A replay
FEATURES = "features.npz"
REPLAYS = "replays"
CURVES = "curves.csv"  # In `REPORT`

# A stream. Each table is a CSV file. A saved strategy's format is in `stream_sim.strategy`, a layer below.
SEEDS = "seeds"
STREAM_TABLES = ("summary", "curves", "class_errors")

RUN_FORMAT = 5
CAMPAIGN_FORMAT = 1
CHECKPOINT_FORMAT = 4
PANEL_FORMAT = 5
PERSON_FORMAT = 5
TEAM_FORMAT = 2
ADDED_TEXTS_FORMAT = 1
ATTEMPT_FORMAT = 2
POOL_FORMAT = 2
ADAPTATION_FORMAT = 2
ANNOTATOR_MODEL_FORMAT = 1
METRICS_FORMAT = 1
QUESTIONS_FORMAT = 1
STUDY_FORMAT = 4
STREAM_FORMAT = 1
REPLAY_FORMAT = 1


def member_folder(member: int) -> str:
    """Returns where a member's checkpoints lie within `CHECKPOINTS`. The first has that folder itself."""
    return f"member-{member + 1}" if member else ""
