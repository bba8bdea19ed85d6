"""Write manifests for AISHELL-1 as OpenSLR 33 publishes it.

Its one transcript file has spaces between words. They are taken out, since CER counts spaces here
and published figures do not.
"""

import argparse
import json
from pathlib import Path

TRANSCRIPT = Path("transcript", "aishell_transcript_v0.8.txt")
SPLITS = ("train", "dev", "test")


def prepare(corpus: Path, out: Path) -> None:
    if not (corpus / TRANSCRIPT).is_file():
        raise ValueError(f"{corpus}: has no {TRANSCRIPT}. Give the folder data_aishell.")
    lines = map(str.split, (corpus / TRANSCRIPT).read_text(encoding="utf-8").splitlines())
    texts = {words[0]: "".join(words[1:]) for words in lines if words}
    clips = {split: sorted(corpus.resolve().glob(f"wav/{split}/*/[!.]*.wav")) for split in SPLITS}
    packed = [path.name.removesuffix(".tar.gz") for path in corpus.glob("wav/*.tar.gz")]
    speakers = {clip.parent.name for found in clips.values() for clip in found}
    if not all(clips.values()) or not speakers.issuperset(packed):
        raise ValueError(
            f"{corpus / 'wav'}: expected every speaker's folder under train/, dev/ or test/. "
            'Unpack the archives there: for f in *.tar.gz; do tar xzf "$f"; done'
        )
    out.mkdir(parents=True, exist_ok=True)
    for split, found in clips.items():
        rows = [
            {"audio_filepath": str(clip), "text": texts[clip.stem], "speaker": clip.parent.name}
            for clip in found
            if clip.stem in texts
        ]
        path = out / f"{split}.jsonl"
        path.write_text(
            "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8"
        )
        left_out = len(found) - len(rows)
        print(f"{path}: {len(rows):,} utterances; {left_out:,} left out for want of a transcript")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder data_aishell")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("manifests"))
    arguments = parser.parse_args()
    try:
        prepare(arguments.corpus, arguments.out)
    except ValueError as error:
        parser.error(str(error))
