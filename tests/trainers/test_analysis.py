import csv
import json
import re
from dataclasses import replace

import jiwer
import numpy as np
import pytest
import safetensors.torch
import soundfile
import torch
from helpers import write_manifest
from torch import nn

from branchsweep.cli import analysis as command
from branchsweep_base.errors import InputError, InputWarning
from search_space.cost import cost
from search_space.modules.attention import RelativeAttention, SelfAttention
from search_space.modules.context import Context
from search_space.modules.measure import count_flops
from search_space.plugins.registry import register_block
from search_space.specs.files import load_architecture
from trainers.analysis import recording
from trainers.analysis.alignment_files import read_ctm, read_lab, read_textgrid
from trainers.analysis.alignments import Alignments, phones_at
from trainers.analysis.branch_weights import measure_branch_weights
from trainers.analysis.diagonality import diagonality, measure_diagonality
from trainers.analysis.errors import measure_errors
from trainers.analysis.probe import frame_seconds
from trainers.analysis.removal import flops_without, without_attention
from trainers.analysis.report import NAMES, load_analysis
from trainers.analysis.run import analyze, analyze_finalist
from trainers.analysis.speed import measure_speed, peak_bytes
from trainers.corpora.source import CorpusSource
from trainers.corpora.utterance import Utterance
from trainers.data.scored import check_part, extract_part, read_part
from trainers.data.selection import Findings
from trainers.data.text import TextRules
from trainers.data.tokens import Tokens
from trainers.models.folder import load_model, save_model
from trainers.models.recognizer import Recognizer

TOKENS = Tokens(("", *" abcdefghijklmnopqrstuvwxyz"))
MIXED = [
    {"block": "parallel_weighted", "branch_dropout": 0.5},
    {"block": "transformer", "attention": "absolute"},
    {"block": "parallel_fixed", "attention": "fastformer", "cgmlp_weight": 0.25},
    "cgmlp",
]


def make_model(layers=MIXED, **fields):
    torch.manual_seed(0)
    spec = {"width": 16, "layers": layers, "head": {"tokens": len(TOKENS)}} | fields
    return Recognizer(load_architecture(spec), TOKENS).eval()


def make_folder(folder, model=None, normalize_text=True):
    save_model(model or make_model(), folder, normalize_text=normalize_text)
    return folder


def examples_of(path, model):
    corpus, frontends = (
        read_part(CorpusSource(path=path), None, False, Findings()),
        [model.architecture.frontend],
    )
    reporting = Findings(), lambda *_: None
    clips = check_part(
        corpus, TextRules().normalize, *reporting, max_hours=None, skip_bad_rows=False
    )
    return extract_part(clips, frontends, *reporting)


def alone(model, example):
    features = torch.tensor(example.features[model.architecture.frontend].load())
    return model(features[None], torch.tensor([len(features)]))


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_manifest(tmp_path_factory.mktemp("speech") / "dev.jsonl", 6, "dev")


@pytest.fixture(scope="module")
def examples(manifest):
    return examples_of(manifest, make_model())


def test_diagonality_has_its_known_values():
    assert diagonality(torch.eye(7)) == 1
    assert diagonality(torch.full((3, 3), 1 / 3)) == pytest.approx(4 / 9)
    assert diagonality(torch.full((999, 999), 1 / 999)) == pytest.approx(0.557, abs=1e-3)
    a = np.random.default_rng(0).dirichlet(np.ones(6), size=6)
    rows = [1 - sum(a[i, j] * abs(i - j) for j in range(6)) / max(i, 5 - i) for i in range(6)]
    assert diagonality(torch.tensor(a)) == pytest.approx(np.mean(rows))


@pytest.mark.parametrize("kind", [SelfAttention, RelativeAttention])
@torch.no_grad()
def test_the_map_is_what_the_fused_kernel_applies(kind):
    torch.manual_seed(0)
    attention, frames = kind(8, 2, key_bias=True), torch.randn(2, 9, 8)
    for weight in attention.parameters():
        weight.normal_(std=0.5)
    context = Context.of(frames, torch.tensor([9, 4]))
    maps = attention.attention_map(frames, context)
    mixed = torch.einsum("bhij,bjhk->bihk", maps, attention.value(frames).view(2, 9, 2, 4))
    torch.testing.assert_close(attention.output(mixed.flatten(2)), attention(frames, context))
    assert not maps[1, :, :, 4:].any()


def numbers(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [number for item in value for number in numbers(item)]
    return [value] if isinstance(value, float) else []


@pytest.mark.parametrize("measure", [measure_branch_weights, measure_diagonality])
def test_batched_equals_one_at_a_time(measure, examples, monkeypatch):
    assert len({example.seconds for example in examples}) > 1
    batched = numbers(measure(make_model(), examples).model_dump())
    monkeypatch.setattr(recording, "BATCH_SECONDS", 0.0)
    single = numbers(measure(make_model(), examples).model_dump())
    assert batched and batched == pytest.approx(single, abs=1e-5)


@torch.no_grad()
def test_branch_weights_are_those_that_mix_the_branches(examples):
    model, seen, weights = make_model(), {}, []
    merge = model.encoder.blocks[0].mix.branch.merge
    found = measure_branch_weights(model, examples)
    merge.register_forward_pre_hook(lambda _, given: seen.update(branches=given[:2]))
    merge.output.register_forward_pre_hook(lambda _, given: seen.update(mixed=given[0]))
    for example in examples:
        alone(model, example)
        both = torch.stack([branch.flatten() for branch in seen["branches"]], dim=1)
        weights.append(np.linalg.lstsq(both.numpy(), seen["mixed"].flatten().numpy())[0][0])
    spread = found.layers[0].attention
    expected = [f(weights) for f in (np.mean, np.std, np.min, np.median, np.max)]
    assert [spread.mean, spread.std, spread.min, spread.median, spread.max] == pytest.approx(
        expected, abs=1e-5
    )
    assert found.layers[2].reason == "fixed at 0.75"


def test_whispers_appended_silence_is_not_counted(manifest):
    model = make_model([MIXED[1]], frontend={"kind": "whisper", "padded_seconds": 8})
    model.encoder.blocks[0].attention.branch.body.query.requires_grad_(False).weight.zero_()
    model.encoder.blocks[0].attention.branch.body.query.bias.zero_()
    example = examples_of(manifest, model)[0]
    size = -(-int(example.seconds * 100) // 4)
    uniform = np.mean(
        [1 - np.abs(np.arange(size) - i).mean() / max(i, size - 1 - i) for i in range(size)]
    )
    found = measure_diagonality(model, [example])
    assert [found.uniform, found.layers[0].diagonality.mean] == pytest.approx(
        [uniform] * 2, abs=1e-6
    )


def test_layers_without_a_map_say_why(examples, own_plugins):
    class Own(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.attention = nn.MultiheadAttention(width, 2, batch_first=True)

        def forward(self, frames, context):
            return self.attention(frames, frames, frames, key_padding_mask=~context.valid)[0]

    register_block("own", Own)
    found = analyze_finalist(make_model([*MIXED, "own"]), examples)
    reasons = [layer.reason for layer in found.diagonality.layers]
    assert reasons[:2] == [None, None] and reasons[3] == "no attention"
    assert "Fastformer" in reasons[2] and "your own" in reasons[4]
    assert found.attention_removal.altogether.removed == (0, 1, 2)
    left_out = analyze_finalist(make_model(["cgmlp"]), examples).left_out
    assert set(left_out) == set(NAMES) - {"errors"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "block",
    [
        "attention",
        "conformer",
        "transformer",
        "e_branchformer",
        "parallel_concat",
        MIXED[0],
        MIXED[2],
        MIXED[0] | {"downsample": 4},
        {"block": "conformer", "attention": "summary", "downsample": 2},
    ],
)
def test_removal_runs_the_flops_that_it_reports(block):
    model = make_model([block, block])
    inputs = torch.randn(1, 1000, 80), torch.tensor([1000])
    pruned = without_attention(model, [1])
    assert count_flops(pruned, *inputs) == flops_without(model.architecture, [1])
    assert count_flops(model, *inputs) == flops_without(model.architecture, [])


@torch.no_grad()
def test_removal_equals_silencing_attention(examples):
    layers = ["conformer", "parallel_concat", "e_branchformer"]
    silenced = make_model(layers)
    for module in silenced.modules():
        if isinstance(module, SelfAttention):
            module.output.weight.zero_(), module.output.bias.zero_()
    pruned = without_attention(make_model(layers), [0, 1, 2])
    torch.testing.assert_close(alone(pruned, examples[0]), alone(silenced, examples[0]))


def test_a_finalist_is_scored_in_its_modes_and_left_untouched(examples, tmp_path):
    model = make_model(mode="cgmlp_only").train()
    nn.init.normal_(model.encoder.blocks[0].mix.branch.attention.body.output.weight, std=30)
    state, names = torch.get_rng_state(), list(model.state_dict())
    found = analyze_finalist(model, examples)
    assert torch.equal(state, torch.get_rng_state()) and list(model.state_dict()) == names
    assert all(module.training and not module._forward_hooks for module in model.modules())
    references, removal = [example.utterance.text for example in examples], found.attention_removal
    for mode, row in ("full", removal.full), ("cgmlp_only", removal.cgmlp_only):
        ready, frontend = model.in_mode(mode), model.architecture.frontend
        features = [torch.tensor(example.features[frontend].load()) for example in examples]
        hypotheses = [ready.decode(one[None], torch.tensor([len(one)]))[0] for one in features]
        assert row.cer == pytest.approx(jiwer.cer(references, hypotheses))
    assert found.errors.cer == removal.cgmlp_only.cer != removal.full.cer
    assert set(found.left_out) == {"speed", "probe"}
    found.save(tmp_path / "analysis.json")
    assert load_analysis(tmp_path) == found


def test_a_finalists_sample_is_bounded_and_counted(examples):
    data = analyze_finalist(make_model(["cgmlp"]), examples, max_seconds=5).data
    assert 0 < data.utterances < data.available == len(examples) and data.seconds <= 5


@pytest.mark.parametrize(
    ("text", "message"), [('{"format": 2}', "newer release"), ("{", "damaged"), ("[]", "damaged")]
)
def test_unreadable_analyses_are_named(tmp_path, text, message):
    (tmp_path / "analysis.json").write_text(text)
    with pytest.raises(InputError, match=message):
        load_analysis(tmp_path)


def test_errors_are_counted_and_aligned():
    pairs = [("a b c d", "a x c"), ("", "y z"), ("same", "same"), ("b e f", "")]
    rows = [Utterance(id=str(i), audio=None, text=t, origin="") for i, (t, _) in enumerate(pairs)]
    found = measure_errors(rows, [heard for _, heard in pairs])
    assert (found.words, found.substitutions, found.deletions, found.insertions) == (8, 1, 4, 2)
    assert found.wer == 7 / 8 and [row.id for row in found.worst] == ["3", "1", "0"]
    assert [tuple(dict(pair).values()) for pair in found.worst[2].alignment] == [
        ("correct", "a", "a"),
        ("substitution", "b", "x"),
        ("correct", "c", "c"),
        ("deletion", "d", None),
    ]


def test_peak_memory_follows_tensors_and_not_views():
    weight = torch.ones(1000)

    def work():
        first = weight.view(10, 100) * 2
        second = first.T.add_(1) + 1
        del first
        return second + 1

    assert peak_bytes(work) == 8000


@pytest.mark.slow
def test_memory_is_quadratic_only_with_attention():
    timings = measure_speed(make_model([MIXED[0]]), [20, 10]).timings
    peaks = {(row.mode, row.audio_seconds): row.peak_bytes for row in timings}
    assert peaks["cgmlp_only", 20] == pytest.approx(2 * peaks["cgmlp_only", 10], rel=0.05)
    assert peaks["full", 20] > 3.4 * peaks["full", 10]
    assert all(row.rtf == row.seconds / row.audio_seconds > 0 for row in timings)


PHONES = [(0.0, 0.25, "sil"), (0.25, 0.5, "ʃ"), (0.5, 0.875, "a")]


def festival(phones):
    return "separator ;\nnfields 1\n#\n" + "".join(f"{end} 125 {p}\n" for _, end, p in phones)


def htk(phones, label="{}"):
    return "".join(f"{s * 1e7:.0f} {e * 1e7:.0f} {label.format(p)}\n" for s, e, p in phones)


def ctm(phones, name="one"):
    return ";; aligned\n" + "".join(f"{name} 1 {s} {e - s} {p} 0.9\n" for s, e, p in phones)


def short_grid(phones, tier="phones"):
    head = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n1\n<exists>\n2\n'
    words = '"IntervalTier"\n"words"\n0\n1\n1\n0\n1\n"sha"\n'
    rows = "".join(f'{s}\n{e}\n"{p}"\n' for s, e, p in phones)
    return f'{head}{words}"IntervalTier"\n"{tier}"\n0\n1\n{len(phones)}\n{rows}'


def long_grid(phones):
    head = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\nxmin = 0 \nxmax = 1 \n'
    head += 'tiers? <exists> \nsize = 1 \nitem []: \n  item [1]:\n    class = "IntervalTier" \n'
    head += '    name = "ann - phones" \n    xmin = 0 \n    xmax = 1 \n'
    head += f"    intervals: size = {len(phones)} \n"
    return head + "".join(
        f'    intervals [{i}]:\n      xmin = {s} \n      xmax = {e} \n      text = "{p}" \n'
        for i, (s, e, p) in enumerate(phones, 1)
    )


def read_any(path):
    if path.suffix == ".ctm":
        return read_ctm(path)["one"]
    return read_lab(path) if path.suffix == ".lab" else read_textgrid(path, None)


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".lab", festival(PHONES)),
        (".lab", htk(PHONES, "{} -12.5 word")),
        (".lab", htk(PHONES, "x^b-{}+c=d@1_2/A:0-1+2")),
        (".lab", "".join(f"{s}\t{e}\t{p}\n" for s, e, p in PHONES)),
        (".ctm", ctm(PHONES[::-1])),
        (".TextGrid", short_grid(PHONES)),
        (".TextGrid", long_grid([*PHONES, (0.875, 1, "")])),
    ],
    ids=["festival", "htk", "hts", "seconds", "ctm", "short", "long"],
)
def test_alignments_read_alike_however_they_are_saved(tmp_path, suffix, text):
    saved = [
        text.encode(),
        text.encode("utf-8-sig"),
        text.replace("\n", "\r\n").encode("utf-16"),
        ("\ufeff" + text).encode("utf-16-be"),
        text.replace("\n", "\r").encode(),
        text.rstrip().encode(),
        f"\n{text}\n\n".encode(),
    ]
    for content in saved:
        (path := tmp_path / f"one{suffix}").write_bytes(content)
        assert [(round(s, 9), round(e, 9), p) for s, e, p, _ in read_any(path)] == PHONES


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("one.lab", "HELLO THERE WORLD", r"one.lab:1: the start should be a number"),
        ("one.lab", "#\n0.1 125 a\n0.2 b", r"one.lab:3: expected 'end colour phone'"),
        ("one.lab", "#\n0,1 125 a", r"one.lab:2: the end should be a number"),
        ("one.lab", "#\n0.3 125 a\n0.2 125 b", r"one.lab:3: 'b' ends at 0.2 s, before its start"),
        ("one.lab", "0 1513 h#\n1513 2994 q", r"one.lab:2: .* 100 ns"),
        ("one.lab", "#\n", r"one.lab: lists no phones"),
        ("one.ctm", "one 1 0 0.5 a\none 1 0.2 0.5 b", r"one.ctm:2: 'b' starts at 0.2 s, before"),
        ("one.ctm", "one A 0 0.5 a\none B 1 0.5 b", r"one.ctm:2: 'one' has channels A and B"),
        ("one.ctm", ";; x\none 0 0.5 a", r"one.ctm:2: expected 'name channel"),
        ("one.TextGrid", short_grid(PHONES)[:-8], r"should have 3 intervals, but 2 can be read"),
        ("one.TextGrid", long_grid(PHONES)[:-25], r"one.TextGrid: a damaged TextGrid"),
        ("one.TextGrid", short_grid(PHONES, "x"), r"found 'words', 'x'.* --tier"),
        ("one.TextGrid", "ooBinaryFile", r"one.TextGrid:1: not a TextGrid"),
    ],
)
def test_bad_alignments_name_the_place_and_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read_any(tmp_path / name)


def test_alignments_find_their_utterances(examples, tmp_path):
    one = examples[1]
    row = replace(one.utterance, id="one", offset_seconds=3.0)
    one, moved = replace(one, utterance=row), [(s + 3, e + 3, p) for s, e, p in PHONES]
    times = np.array([0.0, 0.25, 0.6, 0.9])
    for text in ctm(PHONES), ctm([(0, 1, "earlier"), *moved], row.audio.stem):
        (tmp_path / "all.ctm").write_text(text, encoding="utf-8")
        [(_, segments)] = Alignments(tmp_path).match([one], Findings())
        assert phones_at(segments, times).tolist() == ["sil", "ʃ", "a", ""]
    twin = replace(one, utterance=replace(row, id="two", audio=tmp_path / row.audio.name))
    with pytest.raises(InputError, match="Name the alignments by utterance id"):
        Alignments(tmp_path).match([one, twin], Findings())
    for text, message in (
        (ctm([(0, 99, "a")]), "all.ctm:2: .* ends at 99 s"),
        (ctm(PHONES, "x"), "'x'"),
    ):
        (tmp_path / "all.ctm").write_text(text, encoding="utf-8")
        with pytest.raises(InputError, match=message):
            Alignments(tmp_path).match([one], Findings())


@pytest.mark.parametrize("kind", ["conv1d", "conv2d", "separable"])
@pytest.mark.parametrize("rate", [2, 6, 8])
def test_a_frames_time_is_the_middle_of_what_it_reads(kind, rate):
    model = make_model(["cgmlp"], stem={"kind": kind, "rate": rate})
    features = torch.randn(1, 100, 80, requires_grad=True)
    model.encoder.stem(features, torch.tensor([100]))[0][0, 5].sum().backward()
    read = features.grad[0].any(dim=1).nonzero()
    middle = (read.min() + read.max()).item() / 2 / 100
    assert frame_seconds(model.architecture, np.array([5])) == pytest.approx(middle)


def write_tones(folder, shuffled=False):
    """Ten clips of two speakers, in which each pitch is a phone."""
    rng, rows = np.random.default_rng(0), []
    for index in range(10):
        pitches = rng.choice([300, 900, 2700], size=4 + index)
        samples = np.sin(2 * np.pi * np.repeat(pitches, 3200).cumsum() / 16000) / 2
        soundfile.write(folder / f"{index}.wav", samples + rng.normal(0, 0.01, len(samples)), 16000)
        labels = rng.permutation(pitches) if shuffled else pitches
        phones = [(i / 5, (i + 1) / 5, f"p{pitch}") for i, pitch in enumerate(labels)]
        (folder / f"{index}.lab").write_text(htk(phones))
        rows.append(f"{index}.wav,Beep!,s{index % 2}\n")
    (folder / "tones.csv").write_text("audio,text,speaker\n" + "".join(rows))
    return folder / "tones.csv"


@pytest.mark.slow
def test_the_probe_finds_what_is_there_and_nothing_else(tmp_path, monkeypatch):
    model = make_folder(tmp_path / "model", make_model([MIXED[0], MIXED[1] | {"downsample": 2}]))
    found = analyze(model, write_tones(tmp_path), tmp_path, only=["probe"]).probe
    assert found.held_out == "speakers" and found.train.utterances == found.test.utterances == 5
    assert found.train.frames + found.test.frames == 5 * sum(range(4, 14))
    assert min(row.accuracy for row in (found.log_mel, found.stem, *found.layers)) > 0.8
    monkeypatch.setattr(recording, "BATCH_SECONDS", 0.0)
    assert analyze(model, tmp_path / "tones.csv", tmp_path, only=["probe"]).probe == found
    corpus = write_tones(tmp_path, shuffled=True)
    (tmp_path / "0.lab").unlink()
    with pytest.warns(InputWarning, match="leaves out 1 utterance without an alignment"):
        found = analyze(model, corpus, tmp_path, only=["probe"]).probe
    assert max(row.accuracy for row in (found.log_mel, found.stem, *found.layers)) < 0.6


@pytest.mark.slow
def test_log_mel_tells_real_phones_apart(shared, tmp_path):
    arctic = shared / "data" / "arctic"
    rows = re.findall(r'\( (\S+) "(.*)" \)', (arctic / "txt.done.data").read_text())[:30]
    with (tmp_path / "arctic.csv").open("w", newline="") as file:
        listed = [(arctic / "wav" / f"{name}.flac", text) for name, text in rows]
        csv.writer(file).writerows([("audio", "text"), *listed])
    model = make_folder(tmp_path / "model", make_model(["cgmlp"]))
    found = analyze(model, tmp_path / "arctic.csv", arctic / "lab", only="probe")
    assert found.probe.held_out == "utterances" and found.probe.test.utterances == 6
    assert found.probe.log_mel.accuracy > 0.3 > found.probe.majority.accuracy
    assert any("270 alignments" in note for note in found.notes)
    [grid] = (shared / "data" / "formats" / "mfa").glob("*.TextGrid")
    assert read_textgrid(grid, "61")[0][:2] == (0, 4.905)


def test_text_is_cleaned_as_the_model_was_trained(tmp_path):
    corpus = write_tones(tmp_path)
    for normalize, word in (True, "beep"), (False, "Beep!"):
        found = analyze(make_folder(tmp_path / word, None, normalize), corpus, only=["errors"])
        assert word in {pair.reference for pair in found.errors.worst[0].alignment}
        assert any("cannot spell 10" in note for note in found.notes) != normalize


def test_an_encoder_without_a_head_gets_the_rest(tmp_path):
    folder = make_folder(tmp_path / "model", make_model([MIXED[0]]))
    (folder / "model.json").unlink()
    weights = safetensors.torch.load((folder / "weights.safetensors").read_bytes())
    kept = {name: weight for name, weight in weights.items() if not name.startswith("head.")}
    safetensors.torch.save_file(kept, folder / "weights.safetensors")
    found = analyze(folder, write_tones(tmp_path), tmp_path, seconds=[1])
    assert found.branch_weights and found.diagonality and found.speed and found.probe
    assert found.left_out.keys() == {"attention_removal", "errors"}
    assert "no head" in found.left_out["errors"]


def test_short_clips_and_bad_rows_are_never_lost_silently(tmp_path):
    corpus, model = write_tones(tmp_path), make_model([MIXED[0]], stem="conv2d")
    soundfile.write(tmp_path / "0.wav", np.zeros(500), 16000)
    (tmp_path / "1.wav").unlink()
    folder, only = make_folder(tmp_path / "model", model), ["diagonality", "errors"]
    with pytest.raises(InputError, match=r"(?s)tones.csv:3: missing audio.*--skip-bad-rows"):
        analyze(folder, corpus, only=only)
    with pytest.warns(InputWarning, match="Skipped 1 bad row"):
        found = analyze(folder, corpus, only=only, skip_bad_rows=True)
    assert (found.errors.words, found.diagonality.utterances) == (9, 8)
    assert any("1 utterance" in note for note in found.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": ["diagonal"]}, "Did you mean 'diagonality'"),
        ({"only": ["probe"]}, "needs --alignments"),
        ({"only": ["errors"], "seconds": [3]}, "--seconds has no effect"),
        ({"seconds": [0]}, "expected more than 0"),
        ({"seconds": [900_000]}, "Give shorter lengths"),
        ({"split": "test"}, "not divided into parts"),
        ({"max_hours": 1e-9}, "too short for an utterance"),
        ({"alignments": "nowhere"}, "no such file or folder of alignments"),
    ],
)
def test_options_that_cannot_work_are_refused(manifest, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        analyze(make_folder(tmp_path), manifest, **options)


@pytest.mark.slow
def test_the_command_prints_and_saves_one_report(tmp_path, capsys):
    folder, corpus = make_folder(tmp_path / "model"), write_tones(tmp_path)
    command.analyze(folder, corpus, tmp_path, seconds=[1], file=tmp_path / "all.json")
    shown, saved = capsys.readouterr().out, load_analysis(tmp_path / "all.json")
    assert saved.id == load_model(folder).architecture.id and not saved.left_out
    for words in (
        "Branch weights",
        "Fastformer has no",
        "mode cgmlp_only",
        "RTF",
        "log-mel",
        "heard",
    ):
        assert words in shown
    command.analyze(folder, corpus, only=["errors,diagonality"], as_json=True)
    printed = json.loads(capsys.readouterr().out)
    assert printed["errors"] == saved.errors.model_dump(mode="json") and printed["speed"] is None


def test_a_layer_without_attention_has_none_to_measure_or_remove(manifest, tmp_path):
    narrow = {"block": "transformer", "heads": 3, "head_size": 2}
    model = make_model([narrow, {"block": "conformer", "self_attention": False}])
    only = ["diagonality", "attention_removal"]
    found = analyze(make_folder(tmp_path, model), manifest, only=only)
    assert len(found.diagonality.layers[0].heads) == 3
    removal = found.attention_removal
    assert found.diagonality.layers[1].reason == removal.layers[1].reason == "no attention"
    spec = model.architecture
    bare = spec.replace(layers=[narrow | {"self_attention": False}, spec.layers[1]])
    assert removal.altogether.gflops == cost(bare).total_flops / 1e9


def test_diagonality_is_measured_at_a_layers_own_rate(manifest, examples, tmp_path):
    model = make_model([{"block": "attention", "attention": "absolute", "downsample": 4}])
    for weight in model.encoder.blocks[0].mix.branch.attention.body.query.parameters():
        weight.data.zero_()  # Every frame then attends to all alike.
    found = analyze(make_folder(tmp_path, model), manifest, only=["diagonality"]).diagonality
    sizes = [-(-recording.real_frames(model.architecture, one) // 4) for one in examples]
    uniform = [diagonality(torch.full((size, size), 1 / size)).item() for size in sizes]
    assert found.layers[0].diagonality.mean == pytest.approx(np.mean(uniform), abs=1e-5)
