"""The time and memory of reading a corpus in shards, and in ten times as many."""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from io import BytesIO
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

_READ = """
import json, re, sys, time
from pathlib import Path
import branchsweep
inspect, started = branchsweep.inspect_corpus, time.process_time()
count = inspect(sys.argv[1])["utterances"]
peak = re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]
print(json.dumps([count, time.process_time() - started, int(peak) / 1000]))
"""


def write_parquet(path: Path, clips: dict[str, bytes]) -> None:
    audio = [{"bytes": data, "path": f"{name}.flac"} for name, data in clips.items()]
    pq.write_table(pa.table({"audio": audio, "text": ["a word"] * len(clips)}), path)


def write_tar(path: Path, clips: dict[str, bytes]) -> None:
    with tarfile.open(path, "w") as archive:
        for name, audio in clips.items():
            for suffix, data in ("flac", audio), ("txt", b"a word"):
                member = tarfile.TarInfo(f"{name}.{suffix}")
                member.size = len(data)
                archive.addfile(member, BytesIO(data))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of audio files; each shard holds the first 40")
    parser.add_argument("--pattern", default="*.flac")
    given = parser.parse_args()
    audio = [path.read_bytes() for path in sorted(given.folder.rglob(given.pattern))[:40]]
    for suffix, write in ("parquet", write_parquet), ("tar", write_tar):
        for shards in 5, 50:
            with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as cache:
                for shard in range(shards):
                    clips = {f"{shard}-{index}": data for index, data in enumerate(audio)}
                    write(Path(home, f"train-{shard:05}.{suffix}"), clips)
                environment = os.environ | {"BRANCHSWEEP_CACHE_DIR": cache}
                output = subprocess.check_output(
                    [sys.executable, "-c", _READ, home], env=environment
                )
            count, seconds, peak = json.loads(output)
            print(f"{suffix:<8}{shards:3} shards {count:5} clips {seconds:6.1f} s {peak:5.0f} MB")


if __name__ == "__main__":
    main()
