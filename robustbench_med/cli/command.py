"""What every command of `robustmed` does alike."""

import copy
from typing import Any

import click

from robustbench_med.reports.console.streams import stdout_reserved


class Command(click.Command):
    """A command that drops none of the values that it is given, and prints only results on stdout."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for option, values in self.values_in(args).items():
            if not option.multiple and len(set(values)) > 1:
                raise click.UsageError(
                    f"{option.opts[0]} takes one value, but got {' and '.join(values)}.", ctx
                )
        return super().parse_args(ctx, args)

    def values_in(self, args: list[str]) -> dict[click.Option, list[str]]:
        """Every value of each option, where click would keep the last. Click reports any fault later."""
        options = [param for param in self.params if isinstance(param, click.Option) and not param.is_flag]
        repeatable: list[click.Parameter] = [copy.copy(option) for option in options]
        for option in repeatable:
            option.multiple = True
        lenient = click.Context(self, resilient_parsing=True, ignore_unknown_options=True)
        parser = click.Command(self.name, params=repeatable, add_help_option=False).make_parser(lenient)
        found = parser.parse_args(list(args))[0]
        return {option: found[option.name] for option in options if option.name in found}

    def invoke(self, ctx: click.Context) -> Any:
        from robustbench_med.core.caveats import each_caveat_once

        with stdout_reserved(), each_caveat_once():
            return super().invoke(ctx)


class ManyModels(Command):
    """Reads `--model a b` as `--model a --model b`, so that a shell pattern can name the models."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for arg in args:
            if spread[-2:-1] == ["--model"] and not arg.startswith("-"):
                spread.append("--model")
            spread.append(arg)
        return super().parse_args(ctx, spread)
