"""The commented sweep file that `init` writes."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from branchsweep.schemas import SWEEP_SCHEMA
from branchsweep.starting import choices_around, read_any_architecture
from branchsweep_base.document import Document
from branchsweep_base.errors import InputError, unknown, warn
from branchsweep_base.outputs import check_new
from branchsweep_base.storage import write_text
from search_space.specs.files import ArchitectureSource
from sweeps.plans.advice import Choice, Corpus, advise, advise_for_cuts, read_corpus
from trainers.corpora.shards import is_there
from trainers.jobs.parent import PARENT, Parent
from trainers.machine.cores import usable_cores
from trainers.machine.gpus import probe_gpus

_DEMO_CORPUS = Path(__file__).parent / "demo" / "synthetic_speech"
_COMMENT_COLUMN = 32
# `<space.width>` is the place for that key, and `<train.>` for all of a section's.
_START = """\
# A list is a set of choices, {min, max} a range, and a scalar a fixed value.
# Paths are relative to this file. Only data.train is required.
name: sweep
seed: 0

data:
<data.>

"""
_SPACE = """\
space:
<space.width>
<space.depth>
<space.frontend>
<space.chunk_frames>
<space.left_context_frames>
  stem:
<space.stem.>
    rate: [4, 8]                # 2, 4, 6 or 8 times fewer frames
  # From here on, each layer draws its own values.
  block: [attention, cgmlp, parallel_concat, parallel_weighted, conformer]
  branch_dropout: [0.0, 0.3, 0.6]
  # kernel: [15, 31]
  # heads: [2, 4]
  # expansion: [2, 4]
  # layers: {0: {block: [cgmlp, conformer]}}   # overrides by index; -1 is the last layer

"""
_SPACE_AROUND = """\
<baselines>

space:
<space.>

"""
_ABLATION = """\
ablation:
<ablation.>
  seeds: 3                      # with many variants, 5 or more
  # match: gflops               # resize each variant to the baseline's cost

<objectives>

"""
_SEARCH = """\
# wer or cer, against 1 or 2 of gflops, params, memory, rtf, latency_ms and file_mb
<objectives>
rtf_device: cpu                 # where rtf is timed, if it is used; or cuda
# target: {runtime: onnxruntime, precision: int8}   # what rtf and file_mb are then for
limits:
<limits.>

search:
  strategy: auto                # or tpe, nsga2, random, grid
<search.>
  # early_stopping: false       # default: on for auto

confirm: {seeds: 3}             # fresh seeds for the front and its near misses; 0 turns it off

"""
_END = """\
train:
<train.>
  # lr: [2e-3, 5e-3]            # in a search, recipe values can be drawn too

# resources: {parallel: 2}                  # default: several trials per GPU, or one per core
# tracking: {uri: "http://localhost:5000"}  # default: SQLite in the sweep folder
"""
_CUTS_TEMPLATE = """\
# A search inside a trained model, for the cheapest cut of it that keeps its accuracy.
# Paths are relative to this file.
name: cuts
<parent>

# Train audio ranks the parent's parts, and heals its cuts. Dev chooses among the cuts, so it
# should be the speech that you care about, and none that the parent was trained on.
data:
<data.>

# Without a space, every kind of cut is searched. In one that is given, an omitted key cuts nothing.
# space:
#   keep: [all, none]           # of each layer; also attention, feed_forward or cgmlp alone
#   heads: [0.5, 0.75, 1]       # the share that stays
#   units: [0.25, 0.5, 1]
#   stem: [0.25, 0.5, 1]        # of its FLOPs
#   layers: {0: {keep: all}}    # overrides by index; -1 is the last layer

objectives: [wer, gflops]
<# limits>

search:
  trials: 30                    # raise it and run again to extend the sweep

train:
<train.>
"""
# For a corpus of which nothing is known.
_USUAL = {
    "space.width": Choice("[64, 96, 128]", "heads whose size divides by 8 are quickest on a GPU"),
    "space.depth": Choice("{min: 2, max: 6}", ""),
    "space.stem.kind": Choice("[conv1d, conv2d, separable]", ""),
    "space.stem.channels": Choice("[32, 64]", ""),
    "objectives": Choice("[wer, gflops]", ""),
    "limits.max_gflops": Choice("2.0", "per 10 s of audio; nothing costlier is trained"),
    "search.trials": Choice("24", "raise it and run again to extend the sweep"),
    "search.# max_time": Choice("2h", "ends with a confirmed front inside this"),
    "train.epochs": Choice("12", ""),
}
_SHERPA = Choice("{kind: sherpa}", "the features that sherpa-onnx computes")
_FITTING = {
    "sherpa": {"space.frontend": _SHERPA},
    "sherpa-streaming": {
        "space.frontend": _SHERPA,
        "space.chunk_frames": Choice("[4, 8, 16]", "a frame is 40 ms at a stem rate of 4"),
        "space.left_context_frames": Choice("[32, 64]", "its caches have a fixed size"),
    },
}
_ABSENT = {
    "dev": Choice("dev.jsonl", "default: whole speakers held out of train"),
    "test": Choice("test.jsonl", "never steers the search"),
}


def init_sweep(
    path: str | os.PathLike[str] = "sweep.yaml",
    data: str | os.PathLike[str] | None = None,
    *,
    parent: str | os.PathLike[str] | None = None,
    from_architecture: ArchitectureSource | None = None,
    ablate: bool = False,
    for_runtime: str | None = None,
) -> Path:
    """Write a commented sweep file that suits the corpus `data` and this machine.

    With `parent`, a model folder, it searches that model's cuts. With `from_architecture`, which
    may also be another toolkit's config, it has that model as the baseline, at proxy size where
    need be, and searches its neighbours or, with `ablate`, removes its parts in turn. With
    `for_runtime`, `sherpa` or `sherpa-streaming`, every model can be exported to sherpa-onnx. An
    existing file is never replaced.
    """
    path = Path(path)
    check_new(path)
    if parent and from_architecture:
        raise InputError("give --parent to cut a model's weights, or --from to train fresh ones")
    if ablate and not from_architecture:
        raise InputError("--ablate needs --from, the model whose parts are removed")
    if for_runtime and for_runtime not in _FITTING:
        raise InputError(f"--for: {unknown('runtime', for_runtime, _FITTING)}")
    if for_runtime and (parent or from_architecture):
        raise InputError("--for writes a space of its own, so it cannot go with --parent or --from")
    own = read_any_architecture(from_architecture) if from_architecture else None
    model = Document(PARENT, {"path": parent}).validate(Parent) if parent else None
    corpus = None
    if data is None:
        note = "the demo's synthetic speech; put your own corpus here"
        choices = _corpora(str(_DEMO_CORPUS / "train.jsonl"), note, {})
    elif not is_there(Path(data)):
        raise InputError(f"{data}: no such file or folder")
    else:
        corpus, name = _read(Path(data)), _as_seen_from(path, data)
        parts = {
            part: [str(name / one.relative_to(data)) for one in paths]
            for part, paths in (corpus.parts if corpus else {}).items()
        }
        choices = _corpora(name, "a corpus file or folder, or a list of them", parts)
    gpus = sum(not gpu.problem for gpu in probe_gpus()) if corpus else 0
    if parent and model:
        choices[PARENT] = Choice(_quoted(_as_seen_from(path, parent)), model.architecture.name)
        template, choices = _CUTS_TEMPLATE, choices | advise_for_cuts(model, gpus)
    else:
        choices |= advise(corpus, usable_cores(), gpus) if corpus else _USUAL
        middle = _ABLATION if ablate else (_SPACE_AROUND if own else _SPACE) + _SEARCH
        template = _START + middle + _END
    if for_runtime == "sherpa" and "space.frontend" in choices:  # Keep the advice to normalise.
        choices["space.frontend"] = _SHERPA._replace(
            value="{kind: sherpa, normalization: utterance}"
        )
    elif for_runtime:
        choices |= _FITTING[for_runtime]
    if own:
        choices = {key: one for key, one in choices.items() if not key.startswith("space.")}
        choices |= choices_around(own, float(choices["limits.max_gflops"].value), ablate=ablate)
    schema = f"# yaml-language-server: $schema={SWEEP_SCHEMA.as_uri()}"
    write_text(path, "\n".join([schema, *_fill(template, choices), ""]))
    return path


def _as_seen_from(file: Path, target: str | os.PathLike[str]) -> str:
    if Path(target).is_absolute():
        return os.fspath(target)
    return os.path.relpath(Path(target).resolve(), file.resolve().parent)


def _read(data: Path) -> Corpus | None:
    try:
        return read_corpus(data)
    except InputError as error:
        warn(f"the file has the usual settings, since the corpus cannot be read as it is: {error}")
        return None


def _corpora(name: str, note: str, parts: Mapping[str, Sequence[str]]) -> dict[str, Choice]:
    choices = {"data.train": Choice(_quoted(name), note)}
    for part, example in _ABSENT.items():
        if len(paths := parts.get(part, ())) == 1:
            choices[f"data.{part}"] = Choice(_quoted(name), f"its own {part} part")
        elif paths:
            named = paths if part == "dev" else {Path(one).name: one for one in paths}
            choices[f"data.{part}"] = Choice(_quoted(named), f"its own {part} parts")
        else:
            choices[f"data.# {part}"] = example
    return choices


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _fill(template: str, choices: Mapping[str, Choice]) -> Iterator[str]:
    for line in template.splitlines():
        if not line.startswith("<"):
            yield line
            continue
        place = line.strip("<>")
        for key, (value, reason) in choices.items():
            if key == place or (place.endswith(".") and key.startswith(place)):
                *sections, name = key.split(".")
                first, *rest = f"{'  ' * len(sections)}{name}: {value}".split("\n")
                yield f"{first:<{_COMMENT_COLUMN - 2}}  # {reason}" if reason else first
                yield from rest
