"""The keys of a training config, and plain messages for those that are wrong."""

# pydantic evaluates these annotations, so they are spelt as Python 3.8 can.
from typing import Any, Dict, List, Literal, Mapping, Optional, Type, get_args

from qlib_rl_compat.engine.costs import Costs
from qlib_rl_compat.execution.market.errors import InputError, did_you_mean
from qlib_rl_compat.extras import import_extra

import_extra("pydantic", "Reading a config", "pydantic>=2")

import pydantic  # noqa: E402
from pydantic import Field, StrictBool, StrictFloat, StrictInt, StrictStr  # noqa: E402

LARGEST_SEED = 2**32 - 1
LEAST_VOLUME_LIMIT = 0.0001


def _count(default: object = ..., also: str = "", most: int = 10**9) -> Any:
    return Field(default, gt=0, le=most, description=f"a whole number above 0 and at most {most:,}{also}")


def _index(default: object = ...) -> Any:
    return Field(default, ge=0, le=LARGEST_SEED, description="a whole number from 0")


def _cost(default: Optional[float]) -> Any:
    return Field(default, ge=0, allow_inf_nan=False, description="a number from 0")


class Section(pydantic.BaseModel):
    """A mapping in the YAML. A field's description completes the sentence "it must be ..."."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True)


class Component(Section):
    """An object that Qlib builds from its class and arguments."""

    name: StrictStr = Field(alias="class", description="text")
    module_path: StrictStr = Field("", description="text")
    kwargs: Dict[str, Any] = Field({}, description="a mapping")


class TrainerSection(Section):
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


class SymbolCosts(Section):
    fee_bp: StrictFloat = _cost(None)
    sell_tax_bp: StrictFloat = _cost(None)
    half_spread_bp: StrictFloat = _cost(None)


class CostsSection(Section):
    fee_bp: StrictFloat = _cost(Costs.fee_bp)
    sell_tax_bp: StrictFloat = _cost(Costs.sell_tax_bp)
    half_spread_bp: StrictFloat = _cost(Costs.half_spread_bp)
    impact: StrictFloat = _cost(Costs.impact)
    impact_exponent: StrictFloat = _cost(Costs.impact_exponent)
    unfilled_bp: StrictFloat = _cost(Costs.unfilled_bp)
    by_symbol: Dict[StrictStr, SymbolCosts] = Field({}, description="a mapping from symbols to their costs")


class SimulatorSection(Section):
    data_granularity: StrictInt = _count(1)
    time_per_step: StrictInt = _count()
    vol_limit: Optional[StrictFloat] = Field(
        ge=LEAST_VOLUME_LIMIT, le=1, description=f"a number from {LEAST_VOLUME_LIMIT} to 1, or null for no limit"
    )
    costs: Optional[CostsSection] = None
    objective: Literal["cost", "tracking", "shortfall"] = Field("cost", description="cost, tracking or shortfall")
    risk_aversion: StrictFloat = _cost(1.0)
    lot_size: Optional[StrictInt] = _count(None, " or null")


class SourceSection(Section):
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
    source: SourceSection
    num_workers: StrictInt = _index(0)
    queue_size: StrictInt = _index(0)


class EnvSection(Section):
    concurrency: StrictInt = _count(most=100_000)
    parallel_mode: Literal["batched", "dummy", "subproc", "shmem", "ray"] = Field(
        description="batched, dummy, subproc, shmem or ray"
    )
    extra_module_paths: List[StrictStr] = Field([], description="a list of text")


class RuntimeSection(Section):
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
    section: Type[Section] = Settings
    where, expected = "", None
    for key in fault["loc"]:
        where += f"[{key}]" if isinstance(key, int) else f".{key}" if where else key
        field = _fields(section).get(key)
        if field is not None:
            section, expected = _section_in(field) or section, field.description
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
    if key in _fields(CostsSection):
        return "It belongs under 'costs' in 'simulator'."
    for name, field in _fields(Settings).items():
        home = _section_in(field)
        if home is not None and home is not Component and key in _fields(home):
            return f"It belongs under {name!r}."
    return did_you_mean(key, _fields(section))
