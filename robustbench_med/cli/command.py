"""Makes a subcommand of a function. Its parameters that are groups of options become flags."""

import copy
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import click
import cloup
from click.core import ParameterSource

from robustbench_med.cli.flags import comma_list
from robustbench_med.core.caveats import each_caveat_once
from robustbench_med.core.errors import InputError
from robustbench_med.options.declaration import Option, group_parameters
from robustbench_med.reports.console.streams import stdout_reserved

# From the values of a command's plain options, by name, to what must surround a refusal of its options.
OnRefusal = Callable[[dict[str, str]], AbstractContextManager[object]]


def on_refusal(context: OnRefusal) -> Callable[[Any], Any]:
    """Decorate a command that has something to tidy up even where its options are refused."""

    def mark(function: Any) -> Any:
        function.on_refusal = context
        return function

    return mark


def build_command(name: str, summary: str, function: Callable[..., None]) -> click.Command:
    """The subcommand that calls a function.

    Args:
        summary: opens the help, before the function's docstring.
        function: has click's decorators for the options that are its own, and a parameter for each group
            of options that it shares with other commands.
    """
    own_parameters: list[Any] = [
        copy.copy(parameter) for parameter in reversed(vars(function)["__click_params__"])
    ]
    main_section = cloup.OptionGroup("Main options")
    for parameter in own_parameters:
        parameter.group = main_section
    groups = group_parameters(function, taken=[parameter.name for parameter in own_parameters])
    options = [option for group in groups for option in group.options]
    sections = {option.heading: cloup.OptionGroup(option.heading) for option in options}
    refusal: OnRefusal = getattr(function, "on_refusal", lambda values: nullcontext())

    def call(**values: Any) -> None:
        context = click.get_current_context()
        for option in options:
            if context.get_parameter_source(option.name) is ParameterSource.DEFAULT:
                del values[option.name]  # so that a group can tell what the user has set
        try:
            taken = {group.name: group.take(values) for group in groups}
        except InputError:
            with refusal(values):
                raise
        with stdout_reserved(), each_caveat_once():
            function(**values, **taken)

    return _Command(
        name,
        refusal=refusal,
        callback=call,
        params=[*own_parameters, *(_flag(option, sections[option.heading]) for option in options)],
        help=f"{summary}\n\n{inspect.getdoc(function)}",
    )


def _flag(option: Option, section: cloup.OptionGroup) -> click.Option:
    """The command line's form of a declared option."""
    settings: dict[str, Any] = {"help": option.field.description, "group": section}
    if option.has_negation:
        return cloup.Option(
            [f"{option.flag}/--no-{option.flag.removeprefix('--')}"], default=None, **settings
        )
    if option.value_type is bool:
        return cloup.Option([option.flag], is_flag=True, **settings)
    kind = option.spelling.typed_as or option.value_type
    click_type = click.Choice(option.choices) if option.choices else click.types.convert_type(kind)
    if option.spelling.commas:
        settings |= comma_list(click_type, option.spelling.keeps_blanks)
    elif option.takes_several:
        settings |= {"type": click_type, "multiple": True}
    else:
        settings |= {"type": click_type, "default": option.field.default}
    return cloup.Option([option.flag], metavar=option.spelling.metavar, **settings)


class _Command(cloup.Command):
    """A command that drops none of the values that it is given."""

    def __init__(self, name: str, refusal: OnRefusal, **settings: Any) -> None:
        super().__init__(name, **settings)
        self._refusal = refusal

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if any(parameter.name == "models" for parameter in self.params):
            args = _with_a_flag_for_each_model(args)
        given = self._all_values(args)
        try:
            for option, values in given.items():
                if not option.multiple and len(set(values)) > 1:
                    ctx.fail(f"{option.opts[0]} takes one value, but got {' and '.join(values)}.")
            return super().parse_args(ctx, args)
        except click.UsageError:
            with self._refusal({str(option.name): values[-1] for option, values in given.items()}):
                raise

    def _all_values(self, args: list[str]) -> dict[click.Option, list[str]]:
        """Every value of each option, where click would keep the last. Click reports any fault later."""
        options = [param for param in self.params if isinstance(param, click.Option) and not param.is_flag]
        repeatable: list[click.Parameter] = [copy.copy(option) for option in options]
        for option in repeatable:
            option.multiple = True
        lenient = click.Context(self, resilient_parsing=True, ignore_unknown_options=True)
        parser = click.Command(self.name, params=repeatable, add_help_option=False).make_parser(lenient)
        found = parser.parse_args(list(args))[0]
        return {option: found[option.name] for option in options if option.name in found}


def _with_a_flag_for_each_model(args: list[str]) -> list[str]:
    """Read `--model a b` as `--model a --model b`, so that a shell pattern can name the models."""
    spread: list[str] = []
    for arg in args:
        if spread[-2:-1] == ["--model"] and not arg.startswith("-"):
            spread.append("--model")
        spread.append(arg)
    return spread
