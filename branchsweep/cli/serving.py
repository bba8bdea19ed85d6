"""Commands about a model as it will be served: its speed, and its errors with a word list."""

from pathlib import Path
from typing import Annotated

import typer

from branchsweep.cli.output import (
    AsJson,
    Device,
    Force,
    Overrides,
    Plugins,
    err,
    out,
    percent,
    print_json,
    progress_bar,
    table,
)
from branchsweep.cli.reading import AllowCommands
from trainers.machine.libraries import require_torch

Runtime = Annotated[str | None, typer.Option(help="torch or onnxruntime.")]
Precision = Annotated[str | None, typer.Option(help="float32, or with onnxruntime int8.")]


def bench(
    model: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="A model folder, an export, a preset or a file."),
    ],
    runtime: Runtime = None,
    precision: Precision = None,
    threads: Annotated[int, typer.Option(help="The runtime's threads.")] = 1,
    device: Annotated[str, typer.Option(help="cpu, cuda or such as cuda:1.")] = "cpu",
    seconds: Annotated[float, typer.Option(help="The length of the audio.")] = 10.0,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model's real-time factor, time per chunk, peak memory and file size here."""
    require_torch()
    from trainers.deployment.bench import bench

    report = bench(
        model,
        runtime=runtime,
        precision=precision,
        threads=threads,
        device=device,
        seconds=seconds,
        plugins=plugins or (),
    )
    if as_json:
        return print_json(report)
    timed = "the front end and greedy decoding" if report["head"] else "the front end"
    facts = {"Real-time factor": f"{report['rtf']:.3g}, on {seconds:g} s, with {timed}"}
    if report["chunk_ms"]:
        facts["Time per chunk"] = (
            f"{report['chunk_ms']:.3g} ms, and at most {report['slowest_chunk_ms']:.3g}, for "
            f"{report['chunk_audio_ms']:g} ms of audio"
        )
    facts["Peak memory"] = f"{report['peak_mb']:,.0f} MB, beyond the runtime's own"
    facts["File size"] = f"{report['file_mb']:,.2f} MB"
    out.print(f"{report['name']}, {report['source']}")
    return out.print("\n".join(f"{name:<18}{fact}" for name, fact in facts.items()))


def profile(
    path: Annotated[Path, typer.Option("--out", "-o", help="The file to write.")],
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[SWEEP.yaml]", help="For its space. Default: the default space."),
    ] = None,
    runtime: Runtime = None,
    precision: Precision = None,
    threads: Annotated[int | None, typer.Option(help="The runtime's threads.")] = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or such as cuda:1.")] = None,
    models: Annotated[int, typer.Option(help="How many random models are timed.")] = 40,
    overrides: Overrides = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Time a space on this machine, so that a sweep on another can search for it."""
    require_torch()
    from sweeps.plans.profiling import profile_device

    given = {"runtime": runtime, "precision": precision, "threads": threads, "device": device}
    changes = [f"target.{key}={value}" for key, value in given.items() if value is not None]
    with progress_bar("Timing models") as progress:
        report = profile_device(
            path,
            file,
            models=models,
            overrides=[*(overrides or ()), *changes],
            force=force,
            progress=progress,
        )
    if as_json:
        return print_json(report)
    out.print(f"Timed {report['models']} models. Their rtf can now be {report['source']}.")
    error = percent(report["median_error"])
    out.print(f"A model's forecast from the others is off by {error} at the median.")
    return out.print(f"Wrote {path}. In the sweep file, set target.profile to it.")


def rescore(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A sweep folder.")],
    lexicon: Annotated[
        Path | None, typer.Option(help="Default: the words of the training text.")
    ] = None,
    lm: Annotated[
        Path | None, typer.Option(help="ARPA or KenLM. Default: trigrams of the training text.")
    ] = None,
    trials: Annotated[
        list[int] | None, typer.Option("--trial", help="Only this trial of the front.")
    ] = None,
    allow_commands: AllowCommands = False,
    plugins: Plugins = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Score a sweep's front with a lexicon and a language model, tuned on dev."""
    require_torch()
    from sweeps.runs.rescoring import rescore_sweep

    with progress_bar("Rescoring") as progress:
        report = rescore_sweep(
            folder,
            lexicon=lexicon,
            lm=lm,
            trials=trials or (),
            plugins=plugins or (),
            allow_commands=allow_commands,
            device=str(device),
            progress=progress,
        )
    if as_json:
        return print_json(report)
    for note in report["notes"]:
        err.print(note)
    tests = list(report["rows"][0]["tests"])
    splits = ["Dev", *(tests if len(tests) > 1 else ["Test"] * len(tests))]
    listed = table(["Trial", "Model", "Decoding"], ["Seeds", *(f"{one} WER" for one in splits)])
    for row in report["rows"]:
        rates = (
            f"{percent(one['wer'])} ({100 * one['wer_low']:.1f}-{100 * one['wer_high']:.1f})"
            for one in (row, *row["tests"].values())
        )
        name = row["name"] + f", {row['mode']}" * (row["mode"] != "full")
        model = str(row["trial"]), name
        if flags := [
            f"--{key.replace('_', '-')} {row[key]:g}"
            for key in ("lm_weight", "word_score")
            if row[key] is not None
        ]:
            model = "", "\n".join(flags)
        listed.add_row(*model, row["decoding"], str(row["seeds"]), *rates)
    out.print(listed)
    return out.print("Those weights were chosen on dev, so its figures may be too kind.")
