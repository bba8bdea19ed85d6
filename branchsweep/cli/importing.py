"""The `import` command."""

from pathlib import Path
from typing import Annotated

import typer

from branchsweep.cli.output import AsJson, err, out, print_json


def import_command(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="An ESPnet, WeNet or NeMo config, or a transformers config, folder or hub name.",
        ),
    ],
    destination: Annotated[
        Path,
        typer.Option(
            "-o", "--out", help="A model folder to create, or a .yaml file for the architecture."
        ),
    ],
    weights: Annotated[
        Path | None, typer.Option(help="The checkpoint that goes with the config.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Import an ESPnet, WeNet, NeMo, Whisper, wav2vec 2.0 or Parakeet encoder."""
    from search_space.cost import cost
    from trainers.models.importing import import_model

    imported = import_model(source, destination, weights)
    architecture, head = imported.architecture, imported.architecture.head
    parameters = cost(architecture).parameters
    if as_json:
        print_json(
            {
                "out": str(imported.out),
                "id": architecture.id,
                "parameters": parameters,
                "weights": imported.has_weights,
                "tokens": head.tokens if head else None,
                "left_behind": imported.left_behind,
                "notes": imported.notes,
            }
        )
        return
    for note in imported.notes:
        err.print(note)
    if head:
        contents = f"the encoder and its CTC head of {head.tokens:,} tokens"
    elif imported.has_weights:
        contents = "the encoder, which needs training with a head before it can transcribe"
    else:
        contents = "the architecture, without weights"
    out.print(f"Wrote {imported.out}: {contents}.")
    out.print(f"{architecture.name}, id {architecture.id}, {parameters:,} encoder parameters")
    if imported.left_behind:
        parts = (f"{name} ({count:,} numbers)" for name, count in imported.left_behind.items())
        out.print(f"Left behind: {', '.join(parts)}")
