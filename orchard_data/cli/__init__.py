"""The `orchard-data` command. Each module here imports its work only when run, so help is instant."""

from __future__ import annotations

from orchard_data.console import run_command


def main() -> None:
    import importlib
    import pkgutil

    import typer

    app = typer.Typer(help="Turn orchard recordings and labels into a leak-free segmentation data set.", no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(lambda: None)
    for found in pkgutil.iter_modules(__path__):
        try:
            module = importlib.import_module(f"{__name__}.{found.name}")
        except Exception:
            continue
        for command in getattr(module, "COMMANDS", ()):
            app.command()(command)
    run_command(app)
