"""Labels as text, in the forms that people and their tools write."""

from pathlib import Path

import pytest

from litenpu import InputError
from litenpu.inputs.labels import read_labels

NAMES = ["cat", "tabby cat, tabby", "great owl"]
FILES = [Path("set/a.png"), Path("set/b b.png"), Path("set/c/a.jpg")]


@pytest.fixture
def read(tmp_path):
    def labels(text, names=NAMES, files=FILES, encoding="utf-8"):
        (tmp_path / "labels").write_bytes(text.encode(encoding))
        return read_labels(tmp_path / "labels", names, files)

    return labels


@pytest.mark.parametrize(
    "text",
    [
        "2\n0\n1",
        "\ufeff2\r\n 0 \r\n\r\n1\r\n\r\n",
        "# made by savetxt\n2.000000e+00\n0.000000e+00\n1.000000e+00\n",
        "label\n2\n0\n1\n",
        '"2";\n"0";\n"1";\n',
        "2, 0, 1",
        "2 0 1\n",
        "0,0,1\n1,0,0\n0,1,0\n",
        "great owl\ncat\ntabby cat, tabby\n",
        'class\ngreat owl\ncat\n"tabby cat, tabby"\n',
        "Test set\n\nLabel;Remarks;File\n0;;b b.png\n2;dark;a.png\n1;;a.jpg\n",
        ",label\n7,2\n3,0\n5,1\n",
        "b b.png 0\nc/a.jpg 1\na.png 2\n",
        "file name\tclass\na.png\tgreat owl\nb b\tcat\n./c/a\ttabby cat, tabby\n",
    ],
    ids=repr,
)
def test_forms(read, text):
    assert read(text) == [2, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "no labels"),
        ("2\n-1\n1", "not labels"),
        ("2\n0.5\n1", "not labels"),
        ("1,0\n2,0\n3,0", "not labels"),
        ("cat\ndog\ncat", r"Line 2 \('dog'\) has no class"),
        ("cat\n1\ncat", "mix class names and numbers"),
        ("2\na.png 0\n1", "Line 2 .* other columns"),
        ("a.png,2,1\nb b.png,0,1\na.jpg,1,1", "Line 1 .* other columns"),
        ("file,label\na.png,\nb b.png,0\na.jpg,1", "Line 2 .* has no class"),
        ("file,label\nx.png,2\ny.png,0\nz.png,1", "Line 2 .* names 0 of the samples"),
        ("class,label\ncat,1", "several columns"),
        ("a 2\nb b 0\nc/a 1", "Line 1 .* names 2 of the samples"),
        ("a.png 2\nd.png 0\na.jpg 1", "Line 2 .* names 0 of the samples"),
        ("a.png 2\nset/a.png 0\na.jpg 1", "Line 2 .* a second time"),
        ("a.png 2\na.jpg 1", "No line names set/b b.png"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_files_named_by_number(read):
    assert read("id,label\n10,0\n2,1", files=[Path("2.png"), Path("10.png")]) == [1, 0]


def test_names_that_are_numbers(read):
    assert read("50\n10\n20", ["10", "20", "50"]) == [2, 0, 1]
    assert read("2\n0\n1", ["1", "2", "3"]) == [2, 0, 1]
    with pytest.raises(InputError, match="numbers or names"):
        read("2\n1\n1", ["1", "2", "3"])


def test_another_encoding(read):
    with pytest.raises(InputError, match="not UTF-8"):
        read("2\n0\n1", encoding="utf-16")
