"""The keys of a training config, and plain messages for those that are wrong."""

# pydantic evaluates these annotations, so they are spelt as Python 3.8 can.
import dataclasses
from typing import Any, Dict, List, Literal, Mapping, Optional, Type, Union, get_args

from qlib_rl_compat.engine.simulation.costs import Costs
from qlib_rl_compat.engine.simulation.fills import check_lot_size
from qlib_rl_compat.execution.market.errors import InputError, did_you_mean
from qlib_rl_compat.extras import import_extra

import_extra("pydantic", "Reading a config", "pydantic>=2")

import pydantic  # noqa: E402
from pydantic import Field, NonNegativeFloat, PositiveFloat, StrictBool, StrictFloat, StrictInt, StrictStr  # noqa: E402

LARGEST_SEED = 2**32 - 1
LEAST_VOLUME_LIMIT = 0.0001
LARGEST_SIZE = 100_000
WIDEST_LAYER = 4096


def _count(default: object = ..., also: str = "", most: int = 10**9) -> Any:
    """A field for a whole number above 0. `also` ends its description."""
    return Field(default, gt=0, le=most, description=f"a whole number above 0 and at most {most:,}{also}")


def _index(default: object = ..., most: int = LARGEST_SEED) -> Any:
    """A field for a whole number from 0."""
    return Field(default, ge=0, le=most, description=f"a whole number from 0 to {most:,}")


def _argument(description: str, **limits: Any) -> Any:
    """A field of `LibraryArguments`, all of which are optional."""
    return Field(None, description=description, **limits)


class Section(pydantic.BaseModel):
    """A mapping in the YAML. A field's description completes the sentence "it must be ..."."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Component(Section):
    """An object that Qlib builds from its class and arguments."""

    name: StrictStr = Field(alias="class", description="text")
    module_path: StrictStr = Field("", description="text")
    kwargs: Dict[str, Any] = Field({}, description="a mapping")


class TrainerSection(Section):
    """The keys under ``trainer``."""

    max_epoch: StrictInt = _count()
    episode_per_collect: StrictInt = _count()
    repeat_per_collect: StrictInt = _count()
    batch_size: StrictInt = _count()
    val_every_n_epoch: Optional[StrictInt] = _count(None, " or null")
    earlystop_patience: Optional[StrictInt] = _index(None)
    checkpoint_every_n_iters: StrictInt = _count(1)
    checkpoint_path: StrictStr = Field("", description="text")
    buffer_size: StrictInt = _count(20_000, most=10**8)
    epsilon: Optional[StrictFloat] = Field(None, ge=0, le=1, description="a number from 0 to 1")
    minibatches: Literal["steps", "episodes"] = Field("steps", description="steps or episodes")
    monitor: Optional[Literal["val/pa", "val/net_pa", "val/reward", "val/score"]] = Field(
        None, description="val/pa, val/net_pa, val/reward or val/score"
    )
    floor: StrictBool = Field(False, description="true or false")
    vessel: Optional[Component] = None
    loggers: List[Component] = Field([], description="a list")
    callbacks: List[Component] = Field([], description="a list")


class SimulatorSection(Section):
    """The keys under ``simulator``."""

    data_granularity: StrictInt = _count(1)
    time_per_step: StrictInt = _count()
    vol_limit: Optional[StrictFloat] = Field(
        ge=LEAST_VOLUME_LIMIT, le=1, description=f"a number from {LEAST_VOLUME_LIMIT} to 1, or null for no limit"
    )
    costs: Any = None
    """A `Costs`, which checks its own values, or None."""
    objective: Literal["cost", "tracking", "shortfall"] = Field("cost", description="cost, tracking or shortfall")
    risk_aversion: StrictFloat = Field(1.0, ge=0, description="a number from 0")
    lot_size: Any = None

    @pydantic.field_validator("costs", mode="before")
    @classmethod
    def _build_costs(cls, given: Any) -> Optional[Costs]:
        return None if given is None else Costs.of(given)

    @pydantic.field_validator("lot_size")
    @classmethod
    def _check_lot_size(cls, given: object) -> object:
        if given is not None:
            check_lot_size(given)
        return given


class SourceSection(Section):
    """The keys under ``data.source``."""

    order_dir: StrictStr = Field(description="text")
    feature_root_dir: StrictStr = Field(description="text")
    feature_columns_today: List[StrictStr] = Field(description="a list of text")
    feature_columns_yesterday: List[StrictStr] = Field(description="a list of text")
    default_start_time_index: StrictInt = _index()
    default_end_time_index: StrictInt = _count()
    # Qlib's example sets these two, and nothing reads them.
    total_time: StrictInt = _count(1)
    proc_data_dim: StrictInt = _count(1)


class DataSection(Section):
    """The keys under ``data``."""

    source: SourceSection
    num_workers: StrictInt = _index(0)
    queue_size: StrictInt = _index(0)


class EnvSection(Section):
    """The keys under ``env``."""

    concurrency: StrictInt = _count(most=100_000)
    parallel_mode: Literal["batched", "dummy", "subproc", "shmem", "ray"] = Field(
        description="batched, dummy, subproc, shmem or ray"
    )
    extra_module_paths: List[StrictStr] = Field([], description="a list of text")


class RuntimeSection(Section):
    """The keys under ``runtime``."""

    seed: StrictInt = _index(1)
    use_cuda: StrictBool = Field(False, description="true or false")
    threads: Optional[StrictInt] = _count(None, most=1024)


class Settings(Section):
    """A whole training config."""

    state_interpreter: Component
    action_interpreter: Component
    reward: Optional[Component] = None
    network: Optional[Component] = None
    policy: Component
    trainer: TrainerSection
    simulator: SimulatorSection
    data: DataSection
    env: EnvSection
    runtime: RuntimeSection
    baselines: List[Component] = Field([], description="a list")


class _HasClass(pydantic.BaseModel):
    name: object = Field(alias="class")


class LibraryArguments(Section):
    """What Qlib's classes and ours may be given as kwargs, by the argument's name. Most check nothing themselves."""

    model_config = pydantic.ConfigDict(strict=True)

    lr: StrictFloat = _argument("a number above 0 and at most 1", gt=0, le=1)
    weight_decay: StrictFloat = _argument("a number from 0", ge=0)
    discount_factor: StrictFloat = _argument("a number from 0 to 1", ge=0, le=1)
    gae_lambda: StrictFloat = _argument("a number from 0 to 1", ge=0, le=1)
    eps_clip: StrictFloat = _argument("a number above 0", gt=0)
    vf_coef: StrictFloat = _argument("a number from 0", ge=0)
    max_grad_norm: Optional[StrictFloat] = _argument("a number from 0, or null", ge=0)
    max_batch_size: StrictInt = _count(None)
    estimation_step: StrictInt = _count(None, most=LARGEST_SIZE)
    target_update_freq: StrictInt = _index(None, most=10**9)
    weight_file: StrictStr = _argument("text", min_length=1)
    hidden_dim: StrictInt = _count(None, most=WIDEST_LAYER)
    output_dim: StrictInt = _count(None, most=WIDEST_LAYER)
    rnn_num_layers: StrictInt = _count(None, most=64)
    rnn_type: Literal["gru", "lstm", "rnn"] = _argument("gru, lstm or rnn")
    max_step: StrictInt = _count(None, most=LARGEST_SIZE)
    data_ticks: StrictInt = _count(None, most=LARGEST_SIZE)
    data_dim: StrictInt = _count(None, most=LARGEST_SIZE)
    data_dir: StrictStr = _argument("text", min_length=1)
    feature_columns_today: List[str] = _argument("a list of column names")
    feature_columns_yesterday: List[str] = _argument("a list of column names")
    processed_data_provider: _HasClass = _argument("a class with kwargs")
    values: Union[List[NonNegativeFloat], StrictInt] = _argument(
        f"a list of shares from 0 to 1, not all 0, or a whole number from 1 to {WIDEST_LAYER:,}"
    )
    paces: List[NonNegativeFloat] = _argument("a list of numbers from 0, not all 0")
    curve: Optional[List[PositiveFloat]] = _argument("a list of numbers above 0, or null")
    bars_per_step: StrictInt = _count(None, most=LARGEST_SIZE)
    penalty: StrictFloat = _argument("a number from 0", ge=0)
    scale: StrictFloat = _argument("a number above 0", gt=0)
    price_weight: StrictFloat = _argument("a number from 0", ge=0)
    start_time_index: StrictInt = _index(None, most=LARGEST_SIZE)
    end_time_index: StrictInt = _index(None, most=LARGEST_SIZE)
    # Any other argument, by the type of its default.
    any_bool: StrictBool = _argument("true or false")
    any_int: StrictFloat = _argument("a number")
    any_float: StrictFloat = _argument("a number")

    @pydantic.field_validator("values", "paces", "curve")
    @classmethod
    def _has_a_number_above_0(cls, given: object) -> object:
        if isinstance(given, list) and not any(given):
            raise ValueError("it is empty or all 0")
        return given

    @pydantic.field_validator("values")
    @classmethod
    def _are_shares_or_their_number(cls, given: Union[List[float], int]) -> object:
        if not (max(given) <= 1 if isinstance(given, list) else 1 <= given <= WIDEST_LAYER):
            raise ValueError("it is out of range")
        return given


def check_argument(name: str, value: object, default: object, where: str) -> None:
    """Raise InputError unless a library's class, whose argument has this default, can take the value."""
    fields = LibraryArguments.model_fields
    key = name if name in fields else f"any_{type(default).__name__}"
    if key in fields and not (value is None and default is None):
        try:
            LibraryArguments.model_validate({key: value})
        except pydantic.ValidationError:
            raise InputError(f"{where}.{name} is {value!r}, but must be {fields[key].description}.") from None


def validate(config: object) -> Settings:
    """The config with its defaults filled in. Raises InputError for the first key that is wrong."""
    try:
        return Settings.model_validate(config)
    except pydantic.ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is what to report.
        first = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise InputError(_message(first)) from None


def _fields(section: Type[Section]) -> Dict[str, pydantic.fields.FieldInfo]:
    return {field.alias or name: field for name, field in section.model_fields.items()}


def _section_in(field: pydantic.fields.FieldInfo) -> Optional[Type[Section]]:
    kinds = (field.annotation, *get_args(field.annotation))
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section)), None)


def _message(fault: Mapping[str, Any]) -> str:
    """One of pydantic's errors as a sentence with the dotted key."""
    section: Type[Section] = Settings
    where, expected = "", None
    for key in fault["loc"]:
        where += f"[{key}]" if isinstance(key, int) else f".{key}" if where else key
        field = _fields(section).get(key)
        if field is not None:
            section, expected = _section_in(field) or section, field.description
    if fault["type"] == "value_error":  # from the engine's checks, which name a key without its section
        return str(fault["ctx"]["error"]).replace(fault["loc"][-1], where, 1)
    if fault["loc"][-1:] == ("[key]",):
        return f"{'.'.join(map(str, fault['loc'][:-2]))} has the key {fault['input']!r}, which is not text. Quote it."
    if fault["type"] == "missing":
        return f"{where} is missing."
    if fault["type"] == "model_type":
        return f"{where or 'the file'} must be a mapping with the keys {', '.join(_fields(section))}."
    if fault["type"] in ("extra_forbidden", "invalid_key"):
        return f"unknown key {where}. {_hint(fault['loc'][-1], section)}"
    return f"{where} is {fault['input']!r}, but must be {expected}."


def _hint(key: object, section: Type[Section]) -> str:
    """For an unknown key, the section that it belongs in, or a key of this section that is spelt like it."""
    if key in [field.name for field in dataclasses.fields(Costs)]:
        return "It belongs under 'costs' in 'simulator'."
    for name, field in _fields(Settings).items():
        home = _section_in(field)
        if home is not None and home is not Component and key in _fields(home):
            return f"It belongs under {name!r}."
    return did_you_mean(key, _fields(section))
