"""Pairs as people save them give the pairs of a clean file, or a message that names the cause."""

import csv
import gzip
import io
import lzma
import zipfile

import pytest

from glassgrad import UserError
from glassgrad.experiments.data import PairSettings, files, read_pairs
from glassgrad.experiments.settings import checked

PAIRS = [
    ("Go.", "Va\u202f!"),
    ("Yes, please.", "Oui, s'il vous plaît."),
    ('"Look," she said.', "« Regarde », dit-elle."),
    ("I came; I saw.", "Je suis venu ; j'ai vu."),
    ("None", "NA"),
    ("I am a cat.", "吾輩は猫である。"),
    ("One\u2028line", "Une\x85ligne"),
]
CLEAN = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


def spreadsheet(rows, separator=",", **options):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, **options).writerows(rows)
    return out.getvalue()


def zipped(members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


FORMS = {
    "clean.tsv": CLEAN,
    "bom.tsv": "\ufeff" + CLEAN,
    "crlf.txt": CLEAN.replace("\n", "\r\n"),
    "cr.txt": CLEAN.replace("\n", "\r"),
    "no last newline.tsv": CLEAN.strip(),
    "blank rows.tsv": "\n" + CLEAN.replace("\n", "\n \n\t\n"),
    "padded.tsv": CLEAN.replace("\t", " \t "),
    "credits.txt": CLEAN.replace("\n", "\tCC-BY 2.0 (France) Attribution: tatoeba.org #1 (CK)\n"),
    "credits.csv": spreadsheet([(*pair, "CC-BY 2.0, by CK and others") for pair in PAIRS]),
    "title.tsv": "My phrases\n\n" + CLEAN,
    "title and header.csv": "Phrases, second edition\n,\nEnglish,Français\n" + spreadsheet(PAIRS),
    "comma.csv": spreadsheet(PAIRS),
    "semicolon.csv": spreadsheet(PAIRS, ";"),
    "declared.csv": "sep=;\n" + spreadsheet(PAIRS, ";"),
    "tabs.csv": CLEAN,
    "bar.txt": spreadsheet(PAIRS, "|"),
    "spreadsheet.tsv": spreadsheet(PAIRS, "\t"),
    "all quoted.tsv": spreadsheet(PAIRS, "\t", quoting=csv.QUOTE_ALL),
    "all quoted.csv": spreadsheet(PAIRS, quoting=csv.QUOTE_ALL),
    "line break in a cell.csv": spreadsheet([(s.replace("Yes, ", "Yes,\n"), t) for s, t in PAIRS]),
    "index.csv": spreadsheet([("", "en", "fr"), *((i, *pair) for i, pair in enumerate(PAIRS))]),
    "ids.tsv": "".join(f"s{i}\teng\t{s}\t{i}\tfra\t{t}\n" for i, (s, t) in enumerate(PAIRS)),
    "target first.csv": spreadsheet(
        [("target_text", "note", "source_text"), *((t, "", s) for s, t in PAIRS)]
    ),
    "provenance.csv": spreadsheet([("source", "en", "fr"), *(("a book", *pair) for pair in PAIRS)]),
    "unknown names.csv": spreadsheet(
        [("id", "Hausa", "Igbo"), *((float(i), *pair) for i, pair in enumerate(PAIRS))]
    ),
    "plain names.csv": spreadsheet([("Text", "Translation"), *PAIRS]),
    "empty columns.csv": spreadsheet([("", *pair, "") for pair in PAIRS]),
    "joined.tsv": "\ufeffen\tfr\n" + CLEAN.replace("None", "\ufeffen\tfr\nNone"),
    "packed.tsv.gz": gzip.compress(CLEAN.encode()),
    "packed.csv.xz": lzma.compress(spreadsheet(PAIRS).encode()),
    "tatoeba.zip": zipped({"x/_about.txt": "About", "x/fra.txt": CLEAN, "__MACOSX/x/._fra.txt": "\0"}),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_pairs(write, name):
    assert list(read_pairs(PairSettings(path=write(name, FORMS[name])))) == PAIRS


@pytest.mark.parametrize(
    "header",
    [
        "source\ttarget",
        "EN\tFR",
        "en-US\tpt_BR",
        "English words/sentences\tFrench words/sentences",
        "# src\ttgt",
        "English\tYorùbá",
        "Haitian Creole\tFrançais",
        "en\tyo-NG",
    ],
)
def test_a_header_is_taken_and_reported(write, header):
    pairs = read_pairs(PairSettings(path=write("p.tsv", f"{header}\n{CLEAN}")))
    assert list(pairs) == PAIRS
    source, target = header.split("\t")
    assert pairs.notes == [f"p.tsv: took line 1 as a header; translating {source!r} to {target!r}"]


@pytest.mark.parametrize("row", ["I know English\tEnglish", "No.\tNon.", "He is.\tIl est."])
def test_a_first_pair_is_not_a_header(write, row):
    pairs = read_pairs(PairSettings(path=write("p.tsv", f"{row}\n{CLEAN}")))
    assert list(pairs) == [tuple(row.split("\t")), *PAIRS]
    assert pairs.notes == []


@pytest.mark.parametrize(
    ("content", "keys", "expected"),
    [
        ("it\tes\n", {"header": False}, [("it", "es")]),
        ("Question\tAnswer\na\tb\n", {"header": True}, [("a", "b")]),
        ("a,b;c\n", {"separator": "semicolon"}, [("a,b", "c")]),
        ("a=b\n", {"separator": "="}, [("a", "b")]),
        ('"a"\t"b"\n', {"quotes": False}, [('"a"', '"b"')]),
        ("en,fr,de\na,b,c\n", {"columns": ["de", "EN"]}, [("c", "a")]),
        ("Q,A\na,b\n", {"columns": ["A", "Q"]}, [("b", "a")]),
        ("a\tb\n", {"columns": [2, 1]}, [("b", "a")]),
        ("a\té\n".encode("cp1252"), {"encoding": "cp1252"}, [("a", "é")]),
        ("a\té\n".encode("utf-16"), {"encoding": "utf-16"}, [("a", "é")]),
    ],
)
def test_keys_override(write, content, keys, expected):
    assert list(read_pairs(PairSettings(path=write("p.txt", content), **keys))) == expected


def test_a_quotation_over_two_rows_swallows_nothing(write):
    path = write("p.tsv", 'a\t"Viens\nb\tici"\n')
    assert list(read_pairs(PairSettings(path=path))) == [("a", '"Viens'), ("b", 'ici"')]


def test_rows_left_out_are_counted(write):
    pairs = read_pairs(PairSettings(path=write("p.csv", "a,b\nalone\nc,d\n,e\nYes, sir,Oui\nf,g\n")))
    assert list(pairs) == list(pairs) == [("a", "b"), ("c", "d"), ("f", "g")]
    assert pairs.notes == [
        "p.csv: left out 2 rows without both sentences (first on line 2)",
        "p.csv: left out 1 row with an extra ',' outside quotes (first on line 5)",
    ]


MANY = [(f"I have {n} dogs.", f"Mo ni aja {n}.") for n in range(60)]
EXTRAS = {
    "numbers": range(60),
    "categories": ["bible", "news"] * 30,
    "links": [f"https://example.org/{n}" for n in range(60)],
}


@pytest.mark.parametrize("values", EXTRAS)
@pytest.mark.parametrize("name", ["source", "ref", "No", "domain"])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_column_that_holds_no_sentences_is_passed_over_whatever_its_name(write, place, name, values):
    rows = [("English", "Yoruba"), *MANY]
    table = [(*row[:place], extra, *row[place:]) for row, extra in zip(rows, [name, *EXTRAS[values]])]
    assert list(read_pairs(PairSettings(path=write("p.csv", spreadsheet(table))))) == MANY


@pytest.mark.parametrize(
    "rows",
    [
        [("Thank you", "E se", ""), *((*pair, 0.9) for pair in MANY)],
        [("Hello", "Bonjour", "French"), ("Hello", "Hola", "Spanish"), ("Go on.", "Vai.", "Italian")],
        [("yes", "ja"), ("hello", "hallo"), ("he", "er"), ("it", "es"), ("from", "de"), ("dog", "Hund")],
    ],
)
def test_pairs_that_look_like_names_are_kept(write, rows):
    assert list(read_pairs(PairSettings(path=write("p.csv", spreadsheet(rows))))) == [row[:2] for row in rows]


REFUSED = {
    "ids and labels.tsv": ("".join(f"{n}\t{s}\tyes\n" for n, (s, _) in enumerate(MANY)), "data.columns"),
    "one side empty.csv": ("id,Hausa,Igbo\n1,Ina kwana.,\n2,Na gode.,\n", "data.columns"),
    "free source.csv": ("English,Yoruba,source\nGo.,Lọ.,my aunt\nI ate.,Mo jẹun.,a book\n", "data.columns"),
    "latin.tsv": (CLEAN.encode("cp1252", "ignore"), "data.encoding"),
    "wide.tsv": ("a\tb\n".encode("utf-16-le"), "data.encoding"),
    "either.csv": ("a,b;c\nd,e;f\n", "data.separator"),
    "three.csv": ("en,fr,de\na,b,c\n", "data.columns"),
    "topic first.csv": ("topic,Yoruba,English\nfood,Mo jẹun.,I ate.\nway,Lọ.,Go.\n", "data.columns"),
    "unquoted.csv": ("Go.,Va.\nYes, sir.,Oui, monsieur.\nNo, Tom.,Non, Tom.\n", "not quoted"),
    "two sources.csv": ("source,text,translation\nwiki,Go.,Va.\nnews,Run.,Cours.\n", "data.columns"),
    "prose.txt": ("One line.\nAnother, longer one.\nA third.\n", "two regular columns"),
    "empty.tsv": ("", "is empty"),
    "header only.tsv": ("en\tfr\n", "no sentence pairs"),
    "unknown header only.tsv": ("English\tYoruba\n", "no sentence pairs"),
    "open quote.csv": ('a,b\nc,d\n"e,f\ng,h\n', "line 3: a quoted field"),
    "cut.tsv.gz": (gzip.compress(CLEAN.encode())[:-12], "cut off"),
    "cut.zip": (zipped({"fra.txt": CLEAN})[:-30], "cut off"),
    "two.zip": (zipped({"a.txt": CLEAN, "b.txt": CLEAN}), "2 data files"),
    "pointer.zip": ("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
    "book.xlsx": (zipped({"xl/workbook.xml": ""}), r"\.csv"),
    "long.tsv": ("a\tb\n" + "x" * (files.LONGEST_LINE + 1), "line 2: longer than"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(write, name):
    content, cause = REFUSED[name]
    with pytest.raises(UserError, match=cause) as refusal:
        list(read_pairs(PairSettings(path=write(name, content))))
    assert name in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_an_archive_may_not_expand_without_end(write, monkeypatch):
    monkeypatch.setattr(files, "ANY_ARCHIVE_MAY_HOLD", 1000)
    with pytest.raises(UserError, match="200 times its size"):
        read_pairs(PairSettings(path=write("p.tsv.gz", gzip.compress(b"a\tb\n" * 10**6))))


def test_aligned_files_keep_their_alignment(write):
    source, target = write("en", "\ufeffa\r\n\r\nb\tc\r\n\r\n"), write("fr.gz", gzip.compress(b"x\ny\nz"))
    pairs = read_pairs(PairSettings(source=source, target=target))
    assert list(pairs) == [("a", "x"), ("b\tc", "z")]
    assert pairs.notes == ["en: left out 1 row without both sentences (first on line 2)"]


def test_a_stray_carriage_return_does_not_shift_aligned_files(write):
    source, target = write("en", b"a\rb\nc\nd\n"), write("fr", b"x\r\ny\r\nz\rw\r\n")
    assert list(read_pairs(PairSettings(source=source, target=target))) == [
        ("a b", "x"),
        ("c", "y"),
        ("d", "z w"),
    ]
    source, target = write("en", b"a\rb\r"), write("fr", b"x\ny\n")
    assert list(read_pairs(PairSettings(source=source, target=target))) == [("a", "x"), ("b", "y")]


@pytest.mark.parametrize("row", ["Hausa\tIgbo", "English\tAnglais", "Hi\tSalut", "cat\tchat"])
def test_bare_words_above_sentences_stay_a_pair_and_are_pointed_out(write, row):
    pairs = read_pairs(PairSettings(path=write("p.tsv", f"{row}\nGo.\tVa !\nRun.\tCours !\n")))
    assert next(iter(pairs)) == tuple(row.split("\t")) and "data.header=true" in pairs.notes[0]


@pytest.mark.parametrize("form", ["{}\t{}\n", "eng\t{}\t{}\n", "7\t{}\t{}\n"])
def test_a_list_of_words_has_no_header(write, form):
    words = [("no", "non"), ("cat", "chat"), ("dog", "chien")]
    pairs = read_pairs(PairSettings(path=write("p.tsv", "".join(form.format(*pair) for pair in words))))
    assert list(pairs) == words and "header" not in str(pairs.notes)


@pytest.mark.parametrize("row", ['"Yes,\nwell, 1,5",Oui,a', '"Yes, well", "Oui, bon", a'])
def test_a_separator_inside_quotes_splits_no_sentence(write, row):
    pairs = list(read_pairs(PairSettings(path=write("p.csv", f"Go.,Va.,b\n{row}\nRun.,Cours.,c\n"))))
    assert len(pairs) == 3 and pairs[1][0].startswith("Yes, well")


def test_unequal_aligned_files_are_refused_with_both_counts(write):
    with pytest.raises(UserError, match=r"en has 5 lines and .*fr has 2 lines"):
        list(read_pairs(PairSettings(source=write("en", "a\n" * 5), target=write("fr", "x\n" * 2))))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"path": "nowhere.tsv"}, "nowhere.tsv does not exist"),
        ({"path": "."}, "not a file"),
        ({"source": "en"}, "go together"),
        ({"path": "a", "source": "b", "target": "c"}, "not both"),
        ({"dataset": "wmt"}, "tatoeba, multi30k"),
        ({"dataset": "multi30k", "language": "es"}, "fr or de"),
        ({"encoding": "utf-9"}, "not a known text encoding"),
        ({"separator": "::"}, "data.separator"),
        ({"columns": [1, 3]}, "data.columns"),
        ({"first": 0}, "data.first"),
        ({"columns": [1]}, "data.columns"),
        ({"columns": 2}, "data.columns"),
        ({"validation": -0.1}, "data.validation"),
        ({"test": 1.5}, "data.test"),
        ({"header": "maybe"}, "data.header"),
    ],
)
def test_a_wrong_key_is_named(keys, message):
    with pytest.raises(UserError, match=message):
        read_pairs(checked(PairSettings, keys, "data"))


@pytest.mark.parametrize(("file", "count"), [("fra-eng.zip", 167_130), ("vie-eng.zip", 8050)])
def test_tatoeba_exports_are_read_whole_with_their_quotation_marks(real_data, file, count):
    path = real_data / "tatoeba" / file
    with zipfile.ZipFile(path) as archive:
        text = archive.read(max(archive.infolist(), key=lambda member: member.file_size)).decode()
    expected = [tuple(cell.strip() for cell in line.split("\t")[:2]) for line in text.strip().split("\n")]
    assert len(expected) == count
    assert list(read_pairs(PairSettings(path=str(path)))) == expected
