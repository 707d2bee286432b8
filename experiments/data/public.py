"""Public data sets by name: taken from `$GLASSGRAD_DATA` if they are there, else downloaded once."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from glassgrad import UserError
from glassgrad.experiments.data.cache import cache_folder
from glassgrad.experiments.data.files import unpacked_name

_TIMEOUTS = (5, 30)  # seconds to connect, and between one part of a download and the next


class DataSet(NamedTuple):
    """Where a data set is published, and the hash of each of its files."""

    url: str
    hashes: dict[str, str]


DATA_SETS = {
    "timemachine": DataSet(
        "https://d2l-data.s3-accelerate.amazonaws.com/",
        {"timemachine.txt": "sha1:090b5e7e70c295757f55df93cb0a180b9691891a"},
    ),
    "tatoeba": DataSet(
        "https://d2l-data.s3-accelerate.amazonaws.com/",
        {"fra-eng.zip": "sha1:94646ad1522d915e7b0f9296181140edcf86a4f5"},
    ),
    "tinyshakespeare": DataSet(
        "https://raw.githubusercontent.com/karpathy/char-rnn/"
        "6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data/tinyshakespeare/",
        {"input.txt": "sha256:86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"},
    ),
    "mnist": DataSet(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        {
            "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
            "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
        },
    ),
    "multi30k": DataSet(
        "https://raw.githubusercontent.com/multi30k/dataset/"
        "a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/",
        {
            "raw/test_2016_flickr.de.gz": "sha1:fbec225cd0169f93136cb8fa4959009333fa7b74",
            "raw/test_2016_flickr.en.gz": "sha1:09d84fb0baefe355bde7d65905f15be0ce494cad",
            "raw/test_2016_flickr.fr.gz": "sha1:8257ac159843921f6ce8870eb1a68fb9fb8a776b",
            "raw/train.de.gz": "sha1:b75faedd06acf582c14bbc55c5e4fdc6ba59882e",
            "raw/train.en.gz": "sha1:7bb270d3cb8e0231dc8a35612f710bd7acd7d15d",
            "raw/train.fr.gz": "sha1:a52798c748ce594169069fb3daa114d758e5e055",
            "raw/val.de.gz": "sha1:a32005594509bd1732f77f5bf2896be331a7ada2",
            "raw/val.en.gz": "sha1:5c29ab7ab08044622ac25c5003fe3ed5267d50d9",
            "raw/val.fr.gz": "sha1:5ef93ac1df2e850b71665de822e5a47828d325f7",
            "tok/test_2016_flickr.lc.norm.tok.de": "sha1:d0ad232845f6d95a42cc55c7d8b442c966046e4f",
            "tok/test_2016_flickr.lc.norm.tok.en": "sha1:09bdda442ca38d29cc5753abcdc78adbe3e71fdf",
            "tok/test_2016_flickr.lc.norm.tok.fr": "sha1:5c7fcd6e2143df76845086ccf574fb4d608f26b9",
            "tok/train.lc.norm.tok.de": "sha1:843740a9a3dc02de402fd8598dfb1ac6bc43f245",
            "tok/train.lc.norm.tok.en": "sha1:4919837eaa87b49954665ded9ffa8a4a133a4a24",
            "tok/train.lc.norm.tok.fr": "sha1:3f8b5daca17044a07af5dda769429258044180e1",
            "tok/val.lc.norm.tok.de": "sha1:9f6c767056e23fc667d4c70cc438abaeb10dbbb1",
            "tok/val.lc.norm.tok.en": "sha1:2722c63de8a8cd75a63b530d0550b800e5ad4459",
            "tok/val.lc.norm.tok.fr": "sha1:f49280f8f3d6aa0c52c33006dcaf558b13a562e7",
        },
    ),
}


def fetch(data_set: str, file: str) -> Path:
    """The path of one file of a data set.

    A file in `$GLASSGRAD_DATA/<data set>/`, packed or not, is the user's own and is not checked.
    A download is kept only if its hash is right.
    """
    if root := os.environ.get("GLASSGRAD_DATA"):
        own = Path(root, data_set, file).expanduser()
        for candidate in (own, own.with_name(str(unpacked_name(own)))):
            if candidate.is_file():
                return candidate

    import pooch

    url, hashes = DATA_SETS[data_set]
    target = cache_folder("downloads") / data_set / file
    download = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=_TIMEOUTS, chunk_size=2**16)
    try:
        return Path(pooch.retrieve(url + file, hashes[file], target.name, target.parent, downloader=download))
    except (OSError, ValueError) as error:
        place = Path(root or "$GLASSGRAD_DATA", data_set, file)
        raise UserError(f"cannot download {url}{file} ({_cause(error)}): put that file at {place}") from error


def _cause(error: OSError | ValueError) -> str:
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answers {response.status_code}"
    if isinstance(error, OSError):
        return error.strerror or "no connection, or it broke off"
    return "what arrived has the wrong hash"
