"""How ``--help`` lists arguments and options: by what a user types, and not by Python's types."""

import inspect
from typing import Any, Literal, get_args, get_origin

from typer.core import TyperCommand, TyperGroup


def _choices(hint: Any) -> tuple[str, ...]:
    """Return the values of a `Literal`, or of an optional or annotated one."""
    if get_origin(hint) is Literal:
        return get_args(hint)
    return tuple(choice for part in get_args(hint) for choice in _choices(part))


def _placeholder(command: Any, parameter: Any) -> str:
    """Return what stands for a parameter's value, such as ``UM`` or ``auto|cpu|gpu``."""
    if parameter.metavar:
        return parameter.metavar
    # Typer's wrapper keeps the signature, but on Python 3.14 loses annotations that were assigned.
    hint = inspect.signature(command.callback).parameters[parameter.name].annotation
    if choices := _choices(hint):
        return "|".join(choices)
    if parameter.param_type_name == "argument":
        return parameter.name.upper() + ("..." if parameter.nargs == -1 else "")
    return "N" if isinstance(parameter.default, int) else parameter.name.upper()


def _option_row(command: Any, option: Any) -> tuple[str, str]:
    names = ", ".join(sorted(option.secondary_opts or option.opts, key=len))
    if option.is_flag:
        return names, option.help or ""
    remark = " Required." if option.required else ""
    if option.default not in (None, (), []):
        remark = f" Default: {option.default}."
    return f"{names} {_placeholder(command, option)}", f"{option.help or ''}{remark}".strip()


def _write_parameters(command: Any, context: Any, formatter: Any) -> None:
    parameters = [one for one in command.get_params(context) if not one.hidden]
    sections = {
        "Arguments": [
            (_placeholder(command, one), one.help or "")
            for one in parameters
            if one.param_type_name == "argument"
        ],
        "Options": [
            _option_row(command, one) for one in parameters if one.param_type_name == "option"
        ],
    }
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows, col_max=24)


class CommandWithHelp(TyperCommand):
    """A command whose usage line shows all that must be given."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        needed = (one for one in self.params if one.required and one.param_type_name == "option")
        arguments = (one for one in self.params if one.param_type_name == "argument")
        options = (f"{min(one.opts, key=len)} {_placeholder(self, one)}" for one in needed)
        return [*(_placeholder(self, one) for one in arguments), *options, "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write_parameters(self, ctx, formatter)


class GroupWithHelp(TyperGroup):
    """A group of commands, each listed with the whole first line of its help."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows = [(name, (one.help or "").partition("\n")[0]) for name, one in self.commands.items()]
        with formatter.section("Commands"):
            formatter.write_dl(rows)
        _write_parameters(self, ctx, formatter)
