"""`midge tune`: ASHA over the hand thesis's 13 hyperparameters and the learning rate."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import lightning
import optuna
import yaml
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.exceptions import StorageInternalError
from optuna.trial import TrialState
from sqlalchemy import URL
from sqlalchemy.exc import SQLAlchemyError

from midge.core.errors import MidgeError
from midge.core.files import write_file
from midge.core.locks import create_partial_directory, remove_stale_partials
from midge.nets.catalogue import ARCHITECTURES
from midge.training.curves import read_fitness_history
from midge.training.fit import fit_task
from midge.training.run import create_task
from midge.training.settings import Settings

RECIPE_FILE, STUDY_FILE = "best.yaml", "study.db"
SEARCH_FACTOR = 3.0
"""_SCALED_SETTINGS are searched within this factor. The thesis's wider search did worse."""
_SCALED_SETTINGS = ("learning_rate", "weight_decay", "warmup_epochs", "box", "cls", "dfl")
_RANGES = {
    "warmup_momentum": (0.5, 0.95),
    "translate": (0, 0.4),
    "scale": (0, 0.7),
    "shear": (0, 5),
    "perspective": (0, 0.0005),
    "fliplr": (0, 0.6),
    "mosaic": (0, 1),
    "mixup": (0, 0.3),
}
_LOCAL_SETTINGS = ("data", "crops", "palm_crops", "start_from", "backbone", "teacher", "devices")
"""Settings that may differ between the machines of one study."""
CONFIRMATION_SEED_COUNT = 3
"""The best trial is the luckiest of many, so it must win again on each of this many new seeds."""
_FINISHED_STATES = (TrialState.COMPLETE, TrialState.PRUNED)


@dataclass(frozen=True)
class TuningResult:
    """The summary of a study. The field names are the keys of `midge tune --json`."""

    trials: int
    pruned: int
    fitness: float
    starting_fitness: float | None
    """The fitness with the initial settings."""
    recipe: str
    is_tuned: bool
    """Whether the recipe has the best trial's settings. Otherwise it has the initial ones."""
    gains: list[float]
    """The best trial's fitness minus that of the initial settings, on each new seed tried."""


def tune(
    settings: Settings,
    folder: Path,
    trials: int,
    storage: str | None = None,
    log_message: Callable[[str], None] = lambda line: None,
) -> TuningResult:
    """Search around `settings` until the study has `trials` finished trials, from any worker.

    The best settings are written to the directory `folder` if they also win on new seeds, and
    otherwise `settings` are. `storage` is a database URL; if it is None, the study is a file in
    `folder`. `log_message` receives a progress line before each run.
    """
    if not ARCHITECTURES[settings.architecture].is_detector:
        raise MidgeError(f"tune applies only to a detector, not to {settings.architecture}")
    if not storage and (folder / RECIPE_FILE).exists() and not (folder / STUDY_FILE).exists():
        raise MidgeError(f"{folder / RECIPE_FILE} is not from this study: choose another --out")
    remove_stale_partials(folder)
    create_task(settings)  # Validate the data before a study is created.
    try:
        return _run_trials(
            _open_study(settings, folder, storage), settings, folder, trials, log_message
        )
    except (SQLAlchemyError, StorageInternalError, ImportError) as error:
        cause = error.__cause__ or error
        raise MidgeError(f"the study's storage failed: {getattr(cause, 'orig', cause)}") from None


def _run_trials(
    study: optuna.Study,
    settings: Settings,
    folder: Path,
    trial_count: int,
    log_message: Callable[[str], None],
) -> TuningResult:
    space = _create_search_space(settings)
    initial = {name: getattr(settings, name) for name in space}
    # Enqueue the initial settings again if a killed worker left their trial unfinished.
    if not any(trial.params == initial for trial in study.get_trials(states=_FINISHED_STATES)):
        study.enqueue_trial(initial)
    while len(finished := study.get_trials(states=_FINISHED_STATES)) < trial_count:
        best_summary = (
            f"; the best fitness is {max(map(_get_fitness, finished)):.3f}" if finished else ""
        )
        log_message(f"{len(finished)} of {trial_count} trials are done{best_summary}")
        trial = study.ask(space)
        with create_partial_directory(folder) as trial_directory:
            pruning = _PruningCallback(trial)
            fit_task(create_task(replace(settings, **trial.params)), trial_directory, [pruning])
        if pruning.pruned:
            study.tell(trial, state=TrialState.PRUNED)
        else:
            study.tell(trial, pruning.best_fitness)
    best = max(finished, key=_get_fitness)
    tuned, gains = replace(settings, **best.params), []
    if tuned != settings:
        gains = _measure_gains(study, best.number, tuned, settings, folder, log_message)
    is_tuned = min(gains, default=0) > 0
    recipe = yaml.safe_dump(
        _get_portable_settings(tuned if is_tuned else settings), sort_keys=False
    )
    write_file(folder / RECIPE_FILE, recipe)
    return TuningResult(
        len(finished),
        sum(trial.state == TrialState.PRUNED for trial in finished),
        _get_fitness(best),
        next((_get_fitness(trial) for trial in finished if trial.params == initial), None),
        str(folder / RECIPE_FILE),
        is_tuned,
        gains,
    )


def _measure_gains(
    study: optuna.Study,
    trial_number: int,
    tuned: Settings,
    initial: Settings,
    directory: Path,
    log_message: Callable[[str], None],
) -> list[float]:
    """Return the fitness of `tuned` minus that of `initial` on new seeds, up to the first loss.

    Each fitness is stored in `study`, so that a repeated command trains nothing again.
    """

    def measure_fitness(settings: Settings, name: str, seed: int) -> float:
        key = f"the fitness of {name} with seed {seed}"
        if key not in study.user_attrs:
            log_message(f"measuring {key}")
            with create_partial_directory(directory) as run_directory:
                fit_task(create_task(replace(settings, seed=seed)), run_directory)
                study.set_user_attr(key, read_fitness_history(run_directory)[-1])
        return study.user_attrs[key]

    gains: list[float] = []
    for seed in range(initial.seed + 1, initial.seed + 1 + CONFIRMATION_SEED_COUNT):
        baseline = measure_fitness(initial, "the initial settings", seed)
        gains.append(measure_fitness(tuned, f"trial {trial_number}", seed) - baseline)
        if gains[-1] <= 0:
            break
    return gains


def _open_study(settings: Settings, folder: Path, storage: str | None) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    folder.mkdir(parents=True, exist_ok=True)
    default_storage = URL.create("sqlite", database=str(folder / STUDY_FILE)).render_as_string()
    study = optuna.create_study(
        storage=storage or default_storage,
        study_name=folder.resolve().name,
        direction="maximize",
        sampler=optuna.samplers.TPESampler(constant_liar=True),
        pruner=optuna.pruners.SuccessiveHalvingPruner(max(settings.epochs // 9, 1), 3),
        load_if_exists=True,
    )
    portable_settings = _get_portable_settings(settings)
    for name, value in study.user_attrs.get("settings", {}).items():
        if portable_settings[name] != value:
            raise MidgeError(
                f"the study has {name} {value}, not {portable_settings[name]}: use another --out"
            )
    study.set_user_attr("settings", portable_settings)
    return study


def _create_search_space(settings: Settings) -> dict[str, BaseDistribution]:
    space: dict[str, BaseDistribution] = {}
    for name in _SCALED_SETTINGS:
        initial = getattr(settings, name)
        space[name] = FloatDistribution(
            initial / SEARCH_FACTOR, initial * SEARCH_FACTOR, log=initial > 0
        )
    for name, bounds in _RANGES.items():
        values = (*bounds, getattr(settings, name))
        space[name] = FloatDistribution(min(values), max(values))
    return space


def _get_portable_settings(settings: Settings) -> dict[str, Any]:
    excluded = (*_LOCAL_SETTINGS, "pictures", "crop_size", "shrink", "augment", "guidance")
    values = asdict(settings) | {"classes": list(settings.classes)}  # As JSON and YAML store it.
    return {name: value for name, value in values.items() if name not in excluded}


def _get_fitness(trial: optuna.trial.FrozenTrial) -> float:
    return max(trial.intermediate_values.values())


class _PruningCallback(lightning.Callback):
    """A callback that reports each epoch's best fitness to `trial`, and stops if it is pruned."""

    def __init__(self, trial: optuna.Trial) -> None:
        self._trial, self.best_fitness, self.pruned = trial, 0.0, False

    def on_train_epoch_end(self, trainer: lightning.Trainer, _: lightning.LightningModule) -> None:
        self.best_fitness = max(self.best_fitness, float(trainer.callback_metrics["fitness"]))
        self._trial.report(self.best_fitness, trainer.current_epoch + 1)
        is_last = trainer.current_epoch + 1 == trainer.max_epochs
        trainer.should_stop = self.pruned = not is_last and self._trial.should_prune()
