"""`data inspect`, `data cache`, and `data download` against a server on loopback."""

import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from corpora.samples import make_corpus, prepare, write, write_audio, write_rows
from typer.testing import CliRunner

from branchsweep.cli.data import app
from branchsweep_base.errors import InputError, InputWarning
from trainers.corpora.download import download_corpus
from trainers.corpora.formats import read_corpus


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_inspect_describes_every_part_and_lists_problems(tmp_path):
    path, rows = make_corpus(tmp_path, texts=["One [bold]two", "x" * 10])
    make_corpus(tmp_path, name="test", speakers=1, seconds=2)
    write_rows(path, [*rows, {"audio_filepath": "[red]gone.wav", "text": "a"}])
    report = json.loads(run("inspect", tmp_path, "--json"))
    facts = {key: report[key] for key in ("format", "utterances", "seconds", "words", "speakers")}
    assert facts == {"format": "nemo", "utterances": 15, "seconds": 18, "words": 24, "speakers": 4}
    assert [(p["split"], p["utterances"]) for p in report["parts"]] == [("train", 12), ("test", 3)]
    assert report["too_short"][-1] == {
        "rate": 8,
        "at_one_output": 6,
        "outputs_per_frame": 2,
        "left_out": 0,
    }
    shown = run("inspect", tmp_path, "--split", "train")
    assert "12 (12 s)" in shown
    assert f"{path}:13: missing audio: {tmp_path}/[red]gone.wav" in shown


def test_inspect_fails_when_no_row_is_usable(tmp_path):
    with pytest.raises(InputError, match=r"no row can be used \(missing audio\).*data\.root"):
        run("inspect", write(tmp_path / "t.csv", "path,text\na.wav,x"))


def test_cache_is_located_and_cleared(tmp_path):
    folder = tmp_path / "cache"
    prepare(make_corpus(tmp_path)[0], cache_dir=folder)
    assert json.loads(run("cache", folder, "--json"))["bytes"] > 300_000
    assert run("cache", folder, "--clear").startswith(f"{folder}: freed")
    assert not any(folder.iterdir())


@pytest.fixture
def server():
    """Its address, and the archives that it serves by name."""
    archives = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = archives.get(self.path.removeprefix("/").removesuffix(".tar.gz"))
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            self.wfile.write(body or b"")

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{http.server_port}", archives
        http.shutdown()


@pytest.fixture
def clip(tmp_path):
    return write_audio(tmp_path / "clip.flac").read_bytes()


def pack(files):
    """Bytes are a file's content, and text is a link's target."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def librispeech(part, clip):
    return {
        "LibriSpeech/LICENSE.TXT": b"CC BY 4.0",
        f"LibriSpeech/{part}/1/2/1-2.trans.txt": f"1-2-0 {part}".encode(),
        f"LibriSpeech/{part}/1/2/1-2-0.flac": clip,
    }


def test_downloads_are_corpora_ready_to_name(tmp_path, server, clip):
    (address, archives), out, seen = server, tmp_path / "out", []
    for part in ("train-clean-5", "dev-clean-2", "test-other"):
        archives[part] = pack(librispeech(part, clip))
    an4 = {
        "etc/a_train.fileids": b"s/u",
        "etc/a_train.transcription": b"GO (u)",
        "wav/s/u.wav": clip,
    }
    archives["HEAD"] = pack({f"an4-1234/{name}": content for name, content in an4.items()})

    mini = download_corpus("mini_librispeech", out, address, lambda *step: seen.append(step))
    assert seen and read_corpus(mini, "dev")[0].text == "dev-clean-2"
    assert read_corpus(download_corpus("an4", out, address))[0].text == "GO"
    printed = run("download", "test-other", "--out", out, "--mirror", address, "--json")
    assert json.loads(printed)["path"] == str(out / "test-other")
    assert read_corpus(out / "test-other", "test")[0].text == "test-other"
    assert (out / "test-other/LICENSE.TXT").exists()

    archives.clear()
    with pytest.warns(InputWarning, match="already there"):
        assert download_corpus("mini_librispeech", out, address) == mini
    assert sorted(path.name for path in out.iterdir()) == ["an4", "mini_librispeech", "test-other"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda files: None, "Not Found"),
        (lambda files: pack(files)[:-200], "ended before"),
        (lambda files: pack(files)[:-8] + bytes(8), "CRC"),
        (lambda files: b"<html>Sign in</html>", "Nothing was kept"),
        (lambda files: pack(files | {"LibriSpeech/../../../beside": b"x"}), "not a plain file"),
        (lambda files: pack(files | {"LibriSpeech/link": ".."}), "not a plain file"),
    ],
)
def test_a_failed_download_leaves_nothing(tmp_path, server, clip, spoil, message):
    (address, archives), out = server, tmp_path / "out"
    archives["train-clean-5"] = pack(librispeech("train-clean-5", clip))
    archives["dev-clean-2"] = spoil(librispeech("dev-clean-2", clip))
    with pytest.raises(InputError, match=message):
        download_corpus("mini_librispeech", out, address)
    assert not any(out.iterdir())


def test_an_interrupted_or_wrong_download_leaves_nothing(tmp_path, server, clip):
    def interrupt(done, total):
        raise KeyboardInterrupt

    (address, archives), out = server, tmp_path / "out"
    archives["dev-clean"] = pack({"other/README": b"no speech"})
    with pytest.raises(KeyboardInterrupt):
        download_corpus("dev-clean", out, address, interrupt)
    with pytest.raises(InputError, match="did not send dev-clean"):
        download_corpus("dev-clean", out, address)
    assert not any(out.iterdir())


def test_download_refuses_before_fetching(tmp_path, server):
    mine = write(tmp_path / "an4/notes", "mine")
    with pytest.raises(InputError, match="exists but is not this corpus"):
        download_corpus("an4", tmp_path, server[0])
    assert mine.read_text() == "mine"
    with pytest.raises(InputError, match="Did you mean 'dev-clean'"):
        download_corpus("dev_clean", tmp_path, server[0])
