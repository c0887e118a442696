"""Commands that make one model from another: finetune, merge and export."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from valle.cli.options import AnyModel, named_values
from valle.errors import ValleError, first_line
from valle.redaction import printable


def finetune(
    corpus: Annotated[str, typer.Option(help="A folder of recordings, or an s3:// URL.")],
    model: AnyModel = None,
    name: Annotated[
        str | None, typer.Option(help="In the registry. Default: the corpus's.")
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Train all weights, and no adapter.")
    ] = False,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            "-S",
            metavar="PARAM=VALUE",
            help="Such as train.steps=500 or model.lora.rank=16. May be repeated.",
        ),
    ] = None,
    evaluate: Annotated[bool, typer.Option(help="Score it on held-out sentences.")] = True,
) -> None:
    """Teach a model a new voice: train an adapter, or all of it, and register the result."""
    from valle.addresses import default_model
    from valle.ops.finetune import tune
    from valle.pipeline import paths

    changes = _parsed(named_values(settings))
    folder, version, base = tune(model or default_model(), corpus, name, full, changes, evaluate)
    is_adapter = (folder / paths.ADAPTER).is_file()
    result = folder / (paths.ADAPTER if is_adapter else paths.MODEL)
    # Relative to the project, the address stays true when that is moved.
    shown = Path(base).relative_to(Path.cwd()) if Path(base).is_relative_to(Path.cwd()) else base
    use = f"--model {shlex.quote(str(shown))} --adapter" if is_adapter else "--model"
    print(printable(f"Registered {result} as {version.uri}."))
    print(printable(f"To hear it: valle say TEXT {use} {version.uri} -o out.wav"))
    if not evaluate:
        print(printable(f"To score it: cd {shlex.quote(str(folder))} && dvc repro"))


def merge(
    adapter: Annotated[str, typer.Argument(metavar="ADAPTER", help="A file or a models:/ URI.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new folder.")],
    model: AnyModel = None,
) -> None:
    """Make one plain model of a model and its adapter."""
    from valle.adapter import merge, read_adapter
    from valle.addresses import default_model, fetch, fetch_adapter

    merge(fetch(model or default_model()), read_adapter(fetch_adapter(adapter)), adapter, output)
    print(printable(str(output)))


def _parsed(written: dict[str, object]) -> dict[str, Any]:
    """Parse each value as YAML, as in params.yaml."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    values = {}
    for name, text in written.items():
        try:
            values[name] = YAML(typ="safe").load(str(text))
        except YAMLError as error:
            raise ValleError(f"{name}: {first_line(error)}. Write it as in params.yaml.") from error
    return values


def export(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A new folder or s3:// URL.")],
    model: AnyModel = None,
    onnx: Annotated[
        bool, typer.Option("--onnx", help="Write a flow model for ONNX Runtime, to a folder.")
    ] = False,
    prompt: Annotated[
        Path | None, typer.Option(help="For --onnx: a recording of the voice to build in.")
    ] = None,
) -> None:
    """Copy a model with its codec's weights, so that it speaks without a network."""
    from valle.addresses import copy_model, default_model
    from valle.storage.s3 import is_s3

    if not onnx:
        if prompt:
            raise ValleError("--prompt does nothing without --onnx. Leave it out.")
        copy_model(model or default_model(), target, with_codec=True)
    elif is_s3(target):
        raise ValleError("--onnx writes to a folder. Name one, and upload it afterwards.")
    else:
        from valle.api import load_synthesizer
        from valle.infer.onnx_export import export_onnx
        from valle.infer.synthesizer import SynthesisOptions

        synthesizer = load_synthesizer(model, int8=False, device="cpu")
        export_onnx(synthesizer, SynthesisOptions(prompt), Path(target))
    print(printable(target))
