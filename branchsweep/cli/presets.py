"""The `presets` command."""

from typing import Any

from branchsweep.cli.output import AsJson, out, print_json, table


def presets_command(as_json: AsJson = False) -> None:
    """List the architectures that can be named in place of a file."""
    from search_space.cost import DEFAULT_SECONDS, cost
    from search_space.presets import PRESETS

    rows: list[dict[str, Any]] = []
    for name, preset in PRESETS.items():
        architecture = preset.architecture
        counted = cost(architecture)
        rows.append(
            {
                "name": name,
                "summary": preset.summary,
                "id": architecture.id,
                "width": architecture.width,
                "depth": len(architecture.layers),
                "parameters": counted.parameters,
                "flops": counted.flops,
            }
        )
    if as_json:
        print_json({"seconds": DEFAULT_SECONDS, "presets": rows})
        return
    title = f"Encoders alone, on {DEFAULT_SECONDS:g} s of audio"
    listing = table(["Preset"], ["Layers", "Width", "Parameters", "GFLOPs"], title)
    for row in rows:
        sizes = row["depth"], row["width"], f"{row['parameters']:,}", f"{row['flops'] / 1e9:.2f}"
        listing.add_row(row["name"], *map(str, sizes))
    out.print(listing)
