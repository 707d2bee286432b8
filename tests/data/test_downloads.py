import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from glassgrad import UserError
from glassgrad.experiments.data import public

BOOK = b"The Time Traveller was expounding a recondite matter to us.\n" * 100


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(self.server.length or len(self.server.body)))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("GLASSGRAD_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.body, server.length = [], 200, BOOK, None
        hashes = {"book.txt": hashlib.sha256(BOOK).hexdigest()}
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setitem(public.DATA_SETS, "books", public.DataSet(url, hashes))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_file_is_downloaded_once(server):
    assert public.fetch("books", "book.txt").read_bytes() == BOOK
    assert public.fetch("books", "book.txt").read_bytes() == BOOK
    assert server.requests == ["/book.txt"]


def test_a_terminal_shows_a_progress_bar(server, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    public.fetch("books", "book.txt")
    assert "100%" in capsys.readouterr().err


def test_a_damaged_copy_in_the_cache_is_replaced(server):
    public.fetch("books", "book.txt").write_bytes(b"damaged")
    assert public.fetch("books", "book.txt").read_bytes() == BOOK


def test_the_users_own_file_wins_whatever_its_hash(server, write):
    write("books/book.txt", "mine")
    assert public.fetch("books", "book.txt").read_bytes() == b"mine"
    assert server.requests == []


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"status": 404}, "answers 404"),
        ({"body": b"version https://git-lfs.github.com/spec/v1"}, "wrong hash"),
        ({"body": BOOK[:100], "length": len(BOOK)}, "broke off"),
    ],
)
def test_a_bad_download_is_named_and_not_kept(server, cache, fault, cause):
    vars(server).update(fault)
    with pytest.raises(UserError, match=cause):
        public.fetch("books", "book.txt")
    assert not any(path.is_file() for path in cache.rglob("*"))


def test_offline_it_says_which_file_to_put_where(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(UserError, match="no connection") as refusal:
        public.fetch("books", "book.txt")
    assert str(refusal.value).endswith(f"put that file at {tmp_path / 'books' / 'book.txt'}")


@pytest.mark.parametrize("name", ["timemachine", "tinyshakespeare", "mnist", "multi30k"])
def test_the_hashes_are_those_of_the_real_files(real_data, name):
    for file, known in public.DATA_SETS[name].hashes.items():
        algorithm, expected = known.split(":")
        assert hashlib.new(algorithm, (real_data / name / file).read_bytes()).hexdigest() == expected
