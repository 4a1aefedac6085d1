"""The `infosweep` command. Each command imports what it needs, so that --help stays quick."""

import contextlib
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from pipeline.errors import plain_errors

app = typer.Typer(
    help="Measure information in neural networks. `infosweep init DIR`, then `dvc repro` in DIR, gives the report.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def init(
    folder: Annotated[Path, Argument(metavar="DIR")],
    preset: Annotated[Literal["smoke", "default", "paper"], Option(help="How much to train.")] = "default",
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting of params.yaml. Repeatable.")
    ] = None,
    data: Annotated[
        str | None, Option(metavar="PATH", help="Your own table, .npz or .npy file, image folder or IDX folder.")
    ] = None,
    label: Annotated[
        str | None,
        Option(
            metavar="COLUMN", help="The column that holds the class or number to predict. Without it there is none."
        ),
    ] = None,
    embed: Annotated[
        str | None, Option(metavar="MODEL", help="A frozen Hugging Face model that reads your pictures or text first.")
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Rows with one value of it, such as a person's, stay in one split.")
    ] = None,
    time: Annotated[str | None, Option(metavar="COLUMN", help="The latest rows by it are the test split.")] = None,
    test_path: Annotated[str | None, Option(metavar="PATH", help="Your own test set, in the form of --data.")] = None,
) -> None:
    """Make a workspace: git, DVC, dvc.yaml and params.yaml."""
    with plain_errors():
        from pipeline.workspace.create import create

        source = {"path": data, "label": label, "embed": embed, "group": group, "time": time, "test_path": test_path}
        create(folder, preset, assignments or [], source)
    print(f"Made {folder}. Run `dvc repro` in it.")


@app.command()
def ui(port: Annotated[int, Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000) -> None:
    """Open this workspace's runs in the MLflow UI."""
    with plain_errors():
        from pipeline.tracking.ui import serve

        serve(port)


@app.command()
def compare(
    experiments: Annotated[
        list[str], Argument(help="DVC experiments, git revisions, folders of workspaces, or `workspace` for this one.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The PDF to write.")] = Path("comparison.pdf"),
) -> None:
    """Overlay the curves of several experiments in one PDF, with the settings that differ and the verdicts."""
    with plain_errors():
        from pipeline.workspace.compare import compare

        compare(experiments, output)


@app.command()
def gc(
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list.")] = False,
) -> None:
    """List the stored runs that nothing uses, and ask before removing them."""

    def agreed() -> bool:
        if dry_run or yes:
            return not dry_run
        with contextlib.suppress(typer.Abort):  # no terminal, or Ctrl-C
            return typer.confirm("Remove them?")
        return False

    with plain_errors():
        from pipeline.workspace.gc import collect_garbage

        collect_garbage(agreed)


@app.command()
def launch(
    address: Annotated[
        str, Option(envvar="RAY_API_SERVER_ADDRESS", help="The cluster's dashboard.")
    ] = "http://127.0.0.1:8265",
    detach: Annotated[bool, Option("--detach", help="Submit and return. Run the command again to come back.")] = False,
    stop: Annotated[bool, Option("--stop", help="Stop the job that is running.")] = False,
) -> None:
    """Run the pipeline as a Ray job, follow its log, and bring the results home."""
    with plain_errors():
        from pipeline.workspace.launch import launch

        launch(address, detach, stop)


@app.command()
def ei(
    model: Annotated[
        str, Argument(help="A Hugging Face name or folder, or else a .safetensors file or a weights-only state dict.")
    ],
    data: Annotated[
        Path | None,
        Option(metavar="PATH", help="For a name or folder: a folder of pictures, a .txt file, or a table with text."),
    ] = None,
    column: Annotated[str | None, Option(help="The table's column of text. By default the longest.")] = None,
    examples: Annotated[int, Option(min=2, help="So many of --data set the ranges.")] = 128,
    layers: Annotated[
        list[str] | None, Option("--layer", help="A layer, a module or a pattern such as '*.mlp.*'. Repeatable.")
    ] = None,
    activation: Annotated[
        str | None,
        Option(
            help="After every layer: sigmoid (for a file, the default), tanh, relu, leaky_relu, gelu, silu or none."
        ),
    ] = None,
    bins: int = 8,
    overflow: Literal["clip", "drop"] = "clip",
    in_range: Annotated[tuple[float, float] | None, Option(help="Of the first layer's inputs.")] = None,
    out_range: Annotated[tuple[float, float] | None, Option(help="Of an unbounded activation's outputs.")] = None,
    tolerance: Annotated[float, Option(help="Standard error of EI, in bits.")] = 0.01,
    relative_tolerance: Annotated[float, Option(help="The same for a wide layer, as a share of its EI.")] = 0.006,
    shuffled: Annotated[bool, Option(help="Also measure each layer with its weights in a random order.")] = True,
    device: str = "cpu",
    csv: Annotated[Path | None, Option(help="Also write the table to this file.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="The PDF of figures to write. With --data, ei.pdf by default.")
    ] = None,
) -> None:
    """Effective information, in bits, of every layer of a pretrained model or a file of weights."""
    with plain_errors():
        from pipeline.ei.command import run

        options: dict[str, Any] = {
            "layers": layers,
            "activation": activation,
            "in_range": in_range,
            "out_range": out_range,
        }
        options |= {"bins": bins, "overflow": overflow, "shuffled": shuffled, "device": device}
        run(
            model,
            data,
            column,
            examples,
            csv,
            output,
            tolerance=tolerance,
            relative_tolerance=relative_tolerance,
            **options,
        )
