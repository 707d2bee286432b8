"""A run's config as typed values, checked before any work starts."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from glassgrad import UserError

T = TypeVar("T")
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]


def checked(kind: type[T], values: Any, group: str = "") -> T:
    """Build the dataclass `kind` from the keys of `group`, or name the first key that is wrong."""
    # pydantic applies a config to a plain dataclass only when it is nested in another type.
    adapter = TypeAdapter(tuple[kind], config=ConfigDict(extra="forbid"))  # type: ignore[valid-type]
    try:
        return adapter.validate_python([values])[0]
    except ValidationError as errors:
        error = errors.errors()[0]
    key = ".".join(str(part) for part in (group, *error["loc"][1:]) if part != "")
    if error["type"] == "value_error":
        message = str(error["ctx"]["error"])
        raise UserError(message if key in message else f"{key}: {message}")
    if error["type"] == "unexpected_keyword_argument":
        raise UserError(f"there is no key {key!r} for this model")
    if error["type"] in ("list_type", "tuple_type"):
        raise UserError(f"{key} takes a list, as in {key}=[{error['input']}]")
    if error["type"] == "missing":
        raise UserError(f"{key} needs a value")
    raise UserError(f"{key}={error['input']!r} is not possible: {error['msg'].replace('Input', 'it', 1)}")


@dataclass(frozen=True, kw_only=True)
class BatchSettings:
    """The `train` keys that an evaluation needs too."""

    batch_size: PositiveInt | None = None
    batch_tokens: PositiveInt | None = None
    eval_batches: PositiveInt | None = None


@dataclass(frozen=True)
class TrainSettings(BatchSettings):
    """The `train` keys. conf/config.yaml says what each means."""

    steps: PositiveInt | None
    epochs: Positive | None
    minutes: Positive | None
    accumulate: PositiveInt
    clip: Positive | None
    eval_every: NonNegativeInt | None
    patience: PositiveInt | None
    average: PositiveInt
    log_every: PositiveInt
    save_minutes: Positive

    def __post_init__(self) -> None:
        if not (self.steps or self.epochs or self.minutes):
            raise UserError("give the run a length: train.steps, train.epochs or train.minutes")
        if (self.batch_size is None) == (self.batch_tokens is None):
            raise UserError("give one of train.batch_size and train.batch_tokens")


@dataclass(frozen=True)
class OptimSettings:
    """The `optim` keys. The schedule is in shares of the run, so it follows any length."""

    name: Literal["sgd", "adam", "adamw", "muon"]
    lr: NonNegative
    schedule: Literal["constant", "cosine"]
    warmup: Annotated[float, Field(ge=0, lt=1)]
    floor: Share
    weight_decay: NonNegative
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]] = (0.9, 0.999)
    eps: Positive = 1e-8
    momentum: Share = 0.0


@dataclass(frozen=True)
class SampleSettings:
    """The `sample` keys: what a run shows of its model."""

    prompt: str | None
    tokens: PositiveInt
    temperature: NonNegative
    sentences: list[str]


@dataclass(frozen=True)
class ScoreSettings:
    """The `score` keys: how translations are made and compared."""

    beam: PositiveInt = 1
    length_penalty: NonNegative = 1.0
    tokenize: Literal["13a", "none", "intl", "char", "zh"] = "13a"
    lowercase: bool = False


@dataclass(frozen=True)
class Settings:
    """All the keys. The model's class checks `model`, its task `data`, and the backend `backend`."""

    name: Annotated[str, Field(pattern=r"^[^/\\]+$")]
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    run_dir: Annotated[str, Field(min_length=1)] | None
    tracking: Literal["mlflow", "none"]
    train: TrainSettings
    optim: OptimSettings
    sample: SampleSettings
    score: ScoreSettings
    model: dict[str, Any]
    data: dict[str, Any]
    backend: dict[str, Any]
    watch: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for group, keys in {"model": self.model, "backend": self.backend}.items():
            if not isinstance(keys.get("name"), str):
                raise UserError(f"{group}.name must name a {group}; choose one with {group}=NAME")
