import hashlib
import io
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.corpus.helpers import rows_of
from tests.samples import record
from valle import ValleError
from valle.corpus.download import CATALOGUE, download_corpus


@pytest.fixture
def mirror(monkeypatch):
    """Serves `content`. Each entry of `cuts` ends one answer after so many bytes."""
    served = SimpleNamespace(content=b"", cuts=[], ranges=True, requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            start = int((self.headers["Range"] or "bytes=0-")[6:-1])
            served.requests.append((self.path, start))
            body = served.content[start * served.ranges :]
            self.send_response(416 if not body else 206 if start and served.ranges else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: served.cuts.pop(0)] if served.cuts else body)

        def log_message(self, *_):
            pass

    def download(name, part, sha256=None):
        sha256 = sha256 or hashlib.sha256(served.content).hexdigest()
        monkeypatch.setitem(CATALOGUE[name].sums, part, sha256)
        download_corpus(name, [part], Path("c"), f"http://127.0.0.1:{server.server_port}", None)

    monkeypatch.setattr("valle.corpus.download.PAUSES", (0,))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    served.download = download
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield served
        server.shutdown()


def archive(files, suffix=".tar.gz"):
    buffer = io.BytesIO()
    if suffix == ".zip":
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as bundle:
            for name, content in files.items():
                bundle.writestr(name, content)
        return buffer.getvalue()
    with tarfile.open(fileobj=buffer, mode=f"w:{suffix[5:]}") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content or b"")
            if content is None:
                member.type, member.linkname = tarfile.SYMTYPE, ".."
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "part", "audio", "texts"),
    [
        ("libritts", "dev-clean", "L/1/2/1_2.wav", {"L/1/2/1_2.normalized.txt": b"Hi"}),
        ("librispeech", "dev-clean", "L/1/2/1-2-3.flac", {"L/1/2/1-2.trans.txt": b"1-2-3 Hi"}),
        ("ljspeech", "LJSpeech-1.1", "LJ/wavs/LJ1.wav", {"LJ/metadata.csv": b"LJ1|Hi|Hi"}),
        ("vctk", "VCTK-Corpus-0.92", "wav48_x/p1/p1_1_mic1.flac", {"txt/p1/p1_1.txt": b"Hi"}),
    ],
)
def test_a_download_resumes_and_is_a_corpus(mirror, name, part, audio, texts):
    suffix = CATALOGUE[name].suffix
    mirror.content = archive({audio: record(audio).read_bytes(), **texts}, suffix)
    mirror.cuts = [1000, 500, 0]
    with pytest.raises(ValleError, match="again to resume"):
        mirror.download(name, part)
    mirror.download(name, part)
    mirror.download(name, part)
    assert mirror.requests == [(f"/{part}{suffix}", at) for at in (0, 1000, 1500, 1500)]
    assert [u.text for u in rows_of()] == ["Hi"]


def test_a_server_without_ranges_sends_it_all_again(mirror):
    mirror.content, mirror.cuts, mirror.ranges = archive({"a": b"whole"}), [20], False
    mirror.download("libritts", "dev-clean")
    assert Path("c/dev-clean/a").read_bytes() == b"whole"


@pytest.mark.parametrize(
    ("files", "sha256", "message"),
    [
        ({"a": b"1"}, "0" * 64, "checksum is"),
        ({"a": b"1", "../../out": b"1"}, None, "outside the archive's folder"),
        ({"up": None, "up/out": b"1"}, None, "is a link"),
        ({"a": bytes(40 << 20)}, None, "expands over 20 times"),
    ],
    ids=["sum", "escape", "link", "bomb"],
)
def test_a_wrong_archive_leaves_nothing(mirror, files, sha256, message):
    mirror.content = archive(files)
    with pytest.raises(ValleError, match=message):
        mirror.download("libritts", "dev-clean", sha256)
    assert [path for path in Path().rglob("*") if not path.name.startswith(".")] == [Path("c")]
