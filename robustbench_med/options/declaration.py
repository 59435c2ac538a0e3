"""How an option is declared, and how users' values become a group of options."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from robustbench_med.core.errors import InputError, unknown
from robustbench_med.core.keywords import comma_split, flag_of, many


@dataclass(frozen=True)
class Spelling:
    """How users write an option, where its name and type do not say it all."""

    metavar: str | None = None  # stands for the value in --help, as in `--limit N`
    commas: bool = False  # `a,b` is two values
    study_key: str | None = None  # its key in a study file, if that is not its name
    typed_as: type | None = None  # what the command line gives, if Python callers can give more
    keeps_blanks: bool = False  # `a,,b` is three values


def option(
    help: str,
    default: Any = None,
    *,
    metavar: str | None = None,
    commas: bool = False,
    study_key: str | None = None,
    typed_as: type | None = None,
    keeps_blanks: bool = False,
    least: int | None = None,
    most: int | None = None,
) -> Any:
    """Declare a field of an `Options` class as an option.

    The field's type says how it is given: a `bool` is a flag, a `Literal` has choices, and a `tuple` takes
    several values. A `bool | None` is a pair of flags, `--NAME` and `--no-NAME`.

    Args:
        help: whole sentences that can be read alone.
        least: the smallest number that it takes.
        most: the largest. For the other arguments, see `Spelling`.
    """
    field = Field(default=default, description=help, ge=least, le=most)
    field.metadata.append(Spelling(metavar, commas, study_key, typed_as, keeps_blanks))
    return field


@dataclass(frozen=True)
class Option:
    """One declared option, as the command line, the API and study files see it."""

    name: str
    heading: str  # of its group, in --help
    field: FieldInfo
    spelling: Spelling

    @property
    def flag(self) -> str:
        return flag_of(self.name)

    @property
    def study_key(self) -> str:
        return self.spelling.study_key or self.name

    @property
    def takes_several(self) -> bool:
        return get_origin(_without_none(self.field.annotation)) is tuple

    @property
    def value_type(self) -> Any:
        """The type of one value: `int` for a field of `tuple[int, ...] | None`."""
        annotation = _without_none(self.field.annotation)
        return get_args(annotation)[0] if self.takes_several else annotation

    @property
    def has_negation(self) -> bool:
        """Whether it is a flag with three states: on, off by `--no-NAME`, and left to robustmed."""
        return self.value_type is bool and self.field.default is None

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.value_type) if get_origin(self.value_type) is Literal else ()

    def tidied(self, value: Any) -> Any:
        """A user's value in the field's form: one value or `a,b` as a tuple, and a path as text."""
        if not self.takes_several:
            return self._tidied_one(value)
        is_a_list = self.spelling.commas and isinstance(value, str)
        values = comma_split(value, self.spelling.keeps_blanks) if is_a_list else many(value)
        return tuple(map(self._tidied_one, values))

    def _tidied_one(self, value: Any) -> Any:
        if self.choices and value not in self.choices:
            raise unknown(self.name.replace("_", " "), str(value), self.choices)
        is_number = self.value_type in (int, float) and self.spelling.typed_as is None
        if is_number and isinstance(value, bool | str):
            raise InputError(f"{self.flag} takes a number, not {value!r}.")
        if self.value_type is not str:
            return value
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return str(value) if self.takes_several else value  # classes may be given as numbers


class Options(BaseModel):
    """A group of options. A field is either declared with `option`, or is itself a group.

    Example:
        >>> class Sampling(Options):
        ...     steps: tuple[int, ...] = option("The numbers of steps.", (), commas=True)
        >>> Sampling.of({"steps": 10})
        Sampling(steps=(10,))
    """

    model_config = ConfigDict(frozen=True, extra="forbid", protected_namespaces=(), defer_build=True)

    heading: ClassVar[str] = "Options"

    @classmethod
    def own_options(cls) -> list[Option]:
        """The options that are fields of this class."""
        return [
            Option(name, cls.heading, field, spelling)
            for name, field in cls.model_fields.items()
            for spelling in field.metadata
            if isinstance(spelling, Spelling)
        ]

    @classmethod
    def subgroups(cls) -> dict[str, type["Options"]]:
        """The groups that are fields of this class, by the fields' names."""
        return {
            name: field.annotation
            for name, field in cls.model_fields.items()
            if isinstance(field.annotation, type) and issubclass(field.annotation, Options)
        }

    @classmethod
    def declared(cls) -> list[Option]:
        """All the options of this group and of its subgroups."""
        nested = [option for group in cls.subgroups().values() for option in group.declared()]
        return [*nested, *cls.own_options()]

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """Check a user's values, which are keyed by the options' names. None stands for the default."""
        names = [option.name for option in cls.declared()]
        for name in keywords:
            if name not in names:
                raise unknown("keyword", name, names, "See docs/python.md.")
        subgroups = {name: group.among(keywords) for name, group in cls.subgroups().items()}
        values = {
            option.name: option.tidied(keywords[option.name])
            for option in cls.own_options()
            if not _is_unset(keywords.get(option.name), option)
        }
        try:
            return cls._assembled(values, subgroups)
        except ValidationError as error:
            raise InputError(_first_fault(error)) from error

    @classmethod
    def among(cls, keywords: Mapping[str, Any]) -> Self:
        """The group from those of the values that are its own."""
        names = {option.name for option in cls.declared()}
        return cls.of({name: value for name, value in keywords.items() if name in names})

    @classmethod
    def _assembled(cls, values: Mapping[str, Any], subgroups: Mapping[str, "Options"]) -> Self:
        return cls(**values, **subgroups)

    def given(self) -> dict[str, Any]:
        """The values of those of its own options that the user set."""
        names = (option.name for option in self.own_options())
        return {name: getattr(self, name) for name in names if name in self.model_fields_set}

    def replace(self, **changes: Any) -> Self:
        """A copy in which some fields have other values."""
        return self.model_copy(update=changes)


class Without:
    """Leaves options of a group out of one command, as in `Annotated[SweepOptions, Without("limit")]`."""

    def __init__(self, *names: str) -> None:
        self.names = names

    def keeps(self, option: Option) -> bool:
        return option.name not in self.names


class Only(Without):
    """Gives one command just some options of a group."""

    def keeps(self, option: Option) -> bool:
        return option.name in self.names


@dataclass(frozen=True)
class GroupParameter:
    """A parameter of a command or a public function that is annotated with a group of options."""

    name: str
    group: type[Options]
    options: list[Option]  # those that this command offers

    def take(self, keywords: dict[str, Any]) -> Options:
        """Remove this group's values from a call's keywords, and give them as the group."""
        names = [option.name for option in self.options if option.name in keywords]
        return self.group.of({name: keywords.pop(name) for name in names})


def group_parameters(function: Callable[..., Any], taken: Iterable[str] = ()) -> list[GroupParameter]:
    """The parameters of a function that are groups of options.

    Where two options share a name, the function's plain parameters come first, and then the earlier group.

    Args:
        taken: the names of further options that the function has for itself.
    """
    groups: dict[str, tuple[type[Options], Without]] = {}
    used_names = set(taken)
    for name, parameter in inspect.signature(function).parameters.items():
        annotation = parameter.annotation
        kind, selection = (
            get_args(annotation) if get_origin(annotation) is Annotated else (annotation, Without())
        )
        if isinstance(kind, type) and issubclass(kind, Options):
            groups[name] = kind, selection
        else:
            used_names.add(name)
    found = []
    for name, (group, selection) in groups.items():
        offered = [option for option in group.declared() if selection.keeps(option)]
        found.append(
            GroupParameter(name, group, [option for option in offered if option.name not in used_names])
        )
        used_names.update(option.name for option in offered)
    return found


def _without_none(annotation: Any) -> Any:
    if get_origin(annotation) not in (Union, UnionType):
        return annotation
    return next(kind for kind in get_args(annotation) if kind is not NoneType)


def _is_unset(value: Any, option: Option) -> bool:
    """None is no value, and neither is a flag that is off, unless it has a `--no-` form."""
    return value is None or (value is False and option.value_type is bool and not option.has_negation)


def _first_fault(error: ValidationError) -> str:
    """pydantic's first complaint, as a sentence that names the option."""
    fault = error.errors()[0]
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return str(cause)
    reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
    return f"{flag_of(str(fault['loc'][0]))} cannot be {fault['input']!r}. {reason}."
