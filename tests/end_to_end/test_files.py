"""Data as people save it gives the bits of a clean file, or an error that says why not."""

import gzip
import io
import json
import subprocess
import zipfile

import numpy as np
import pytest
from harness import BUILD, TIMEOUT, bits_of, report, samesum, write_job
from safetensors.numpy import save

# Every float type holds these exactly.
X = np.random.default_rng(1).integers(-99, 99, (12, 5)) / 2.0 ** np.arange(-1, 4)
Y = np.arange(12) % 3
HEADER = ["a", "b", "c", "d", "e", "label"]
NAMED = {"target_columns": ["label"]}


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), version)
    return file.getvalue()


def npz(write=np.savez, **arrays):
    file = io.BytesIO()
    write(file, **arrays)
    return file.getvalue()


def zipped(content, name="x.npy"):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return file.getvalue()


def table(separator=",", end="\n", header=HEADER, labels=True, cell=str):
    rows = [[*map(cell, x.tolist()), *[str(y)] * labels] for x, y in zip(X, Y, strict=True)]
    return "".join(separator.join(row) + end for row in [header, *rows] if row)


def with_row_names(text):
    header, *rows = text.splitlines()
    return "\n".join([header, *(f'"{i}" {row}' for i, row in enumerate(rows, 1))])


def savetxt(**options):
    file = io.StringIO()
    np.savetxt(file, X, **options)
    return file.getvalue()


def train(folder, inputs, targets=None, status=0, shape=(5,), **data):
    for name, content in (("inputs", inputs), ("targets", targets)):
        if content is not None:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
            data[name] = name
    layers = [{"flatten": {}}, {"dense": {"units": 3}}]
    job = write_job(folder, data=data, layers=layers, input_shape=shape)
    result = samesum(
        "train", job, "--out", folder / "run", "--overwrite", "--workers", 1, status=status
    )
    return result.stderr if status else bits_of(folder / "run")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return train(tmp_path_factory.mktemp("clean"), npy(np.float32(X)), npy(Y))


BFLOAT16 = save({"x": (np.float32(X).view(np.uint32) >> 16).astype(np.uint16)})
WITH_FLOAT8 = save({"x": X, "y": Y, "z_____": np.uint8([1])}).replace(
    b'"z_____":{"dtype":"U8"', b'"z":{"dtype":"F8_E4M3"'
)
SAME = {
    "npy 2, big-endian": (npy(X.astype(">f8"), (2, 0)), npy(Y.astype(">u2")), {}),
    "npy 3, Fortran": (
        npy(np.asfortranarray(np.float16(X)), (3, 0)),
        npy(np.eye(3, dtype=bool)[Y]),
        {},
    ),
    "npz": (npz(x=X, y=Y[:, None]), None, {"inputs_key": "x", "targets_key": "y"}),
    "npz, compressed": (npz(np.savez_compressed, only=X), npz(y=np.float32(Y)), {}),
    "safetensors": (
        save({"x": np.float16(X), "y": Y}),
        None,
        {"inputs_key": "x", "targets_key": "y"},
    ),
    "bfloat16": (
        BFLOAT16.replace(b'{"x":{"dtype":"U16"', b'{"":{"dtype":"BF16"'),
        save({"y": np.float64(Y)}),
        {},
    ),
    "safetensors, gzipped, with float8": (
        gzip.compress(WITH_FLOAT8),
        None,
        {"inputs_key": "x", "targets_key": "y"},
    ),
    "csv": (table(), None, NAMED),
    "Windows-1252": (
        table(";", header=[*HEADER[:5], "Größe"]).encode("cp1252"),
        None,
        {"target_columns": ["Größe"], "encoding": "windows-1252"},
    ),
    "colons": (table(":"), None, NAMED | {"separator": ":"}),
    "write.table": (with_row_names(table(" ")), None, NAMED),
    "write.table, twice": (
        with_row_names(table(" ", header=HEADER[:5], labels=False)),
        with_row_names("x\n" + "\n".join(map(str, Y))),
        {},
    ),
    "csv, gzipped": (gzip.compress(table().encode()), None, NAMED),
    "no header": (table(header=None, labels=False), "".join(f"{y}\n" for y in Y), {}),
    "two headers": (table(header=HEADER[:5], labels=False), "y\n" + "\n".join(map(str, Y)), {}),
    "capitals": (table().upper(), None, NAMED),
    "tsv": (table("\t", "\r\n"), None, NAMED),
    "Unicode text": (table("\t", "\r\n").encode("utf-16"), None, NAMED),
    "mark and quotes": (
        "\ufeff" + table(cell='"{}"'.format, header=['"a, ""m""\nlong"', *HEADER[1:]]),
        None,
        NAMED,
    ),
    "decimal commas": (table(";", cell=lambda x: str(x).replace(".", ",")), None, NAMED),
    "title and gaps": ("Sales; all,2024\n,,,,,\n" + table(" , ", ",\n\n") + ",,,,,\n", None, NAMED),
    "row numbers": (
        "".join(f"{i or ''},{line}\n" for i, line in enumerate(table().splitlines())),
        None,
        NAMED,
    ),
    "ignored text": (
        table(end=",x; y\n").replace("x; y", "note", 1),
        None,
        NAMED | {"ignore_columns": ["note"]},
    ),
    "numbered header": (table(header=[*"01234"], labels=False), npy(Y), {"header": True}),
    "savetxt": (savetxt(header="a b c d e"), npy(Y), {}),
}


@pytest.mark.parametrize("name", SAME)
def test_a_variant_gives_the_same_bits(tmp_path, clean, name):
    inputs, targets, data = SAME[name]
    assert train(tmp_path, inputs, targets, **data) == clean


def with_cell(line, column, text, separator=","):
    lines = [row.split(separator) for row in table(separator).splitlines()]
    lines[line - 1][column - 1] = text
    return "\n".join(map(separator.join, lines))


LIAR = npy(X).replace(b"(12, 5), }        ", b"(999999999, 99), }")
REFUSED = {
    'line 4, column 2 ("b"): the cell is empty': (with_cell(4, 2, ""), None, NAMED),
    'line 2, column 1 ("a"): "abc" is not': (with_cell(2, 1, "abc"), None, NAMED),
    'line 1, column 3: "NA" is not': (
        "1,2,NA,4,5\n" + table(header=None, labels=False),
        npy(Y),
        {},
    ),
    'the row ends before that; it starts with "3"': (table() + "3,4\n", None, NAMED),
    "or data.encoding says so": (table().encode("utf-16-le"), None, NAMED),
    "line 13, column 7: is past": (with_cell(13, 6, "1,2"), None, NAMED),
    "line 5: a quote is never closed": (with_cell(5, 1, '"1'), None, NAMED),
    "another decimal mark": (with_cell(3, 1, "1,5", ";"), None, NAMED),
    "or a thousands separator": ("1,200\t2\t3\t4\t5\n" * 12, npy(Y), {}),
    "set data.header": (table(header=[*"01234"], labels=False), npy(Y), {}),
    '0 columns named "Label"': (
        table(header=[*HEADER[:5], "x"]),
        None,
        {"target_columns": ["Label"]},
    ),
    'line 2, column 1 ("a"): "#VALUE!"': (with_cell(2, 1, "#VALUE!"), None, NAMED),
    'line 2, column 1 ("y"): "missing"': (npy(X), "y\nmissing\n" + "1\n" * 12, {}),
    'line 1, column 1: "1O"': (npy(X), "1O\n" + "1\n" * 12, {}),
    "line 2, column 1: the cell is empty": (npy(X), '1\n""\n' + "1\n" * 11, {}),
    "line 1: may be a title": ("abc,1\n" + table(header=None, labels=False), npy(Y), {}),
    '"1.200" may have': ("1.200;2;3;4;5\n" * 12, npy(Y), {}),
    'no column named "key"': (table(), None, NAMED | {"ignore_columns": ["key"]}),
    "row 2 has the label 3": (with_cell(4, 6, "3"), None, NAMED),
    "inputs have 12 rows": (npy(X), npy(Y[:-1]), {}),
    'one of the file\'s 2 arrays: "x", "y"': (npz(x=X, y=Y), npy(Y), {}),
    "damaged or cut short": (npz(x=X)[:-30], npy(Y), {}),
    "CRC": (npz(x=X).replace(X[3].tobytes(), X[4].tobytes()), npy(Y), {}),
    "too small to hold that": (zipped(LIAR), npy(Y), {}),
    "but 480 follow it": (LIAR, npy(Y), {}),
    'tensor "z": dtype "F8_E4M3"': (WITH_FLOAT8, npy(Y), {"inputs_key": "z"}),
    "a spreadsheet; save the sheet as CSV": (zipped("<workbook/>", "xl/workbook.xml"), npy(Y), {}),
    "pickled": (npz(x=np.array([{}])), npy(Y), {}),
    "record 1 is cut short": (bytes([1]) * 4000, npy(Y), {}),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_bad_file_is_refused_with_the_place_and_the_cause(tmp_path, words):
    inputs, targets, data = REFUSED[words]
    errors = train(tmp_path, inputs, targets, status=2, **data)
    assert words in errors
    assert str(tmp_path / "inputs") in errors or str(tmp_path / "targets") in errors


def test_cifar_10(tmp_path):
    images = np.random.default_rng(2).integers(0, 256, (12, 32, 32, 3), np.uint8)
    images[0, 0, :3, 0] = 0, 8, 3  # With its label, this starts as an IDX file does.
    records = b"".join(
        bytes([y]) + x.transpose(2, 0, 1).tobytes() for x, y in zip(images, Y.tolist(), strict=True)
    )
    options = {"shape": [32, 32, 3], "divide_by": 255}
    assert train(tmp_path, records, records, **options) == train(
        tmp_path, npy(images), npy(Y), **options
    )


@pytest.mark.slow
def test_a_file_of_torch_save_is_named_for_what_it_is(tmp_path):
    script = "import torch; x = {'x': torch.ones(2)}; torch.save(x, 'new.pt'); "
    script += "torch.save(x, 'old.pt', _use_new_zipfile_serialization=False)"
    subprocess.run(
        [BUILD / "frameworks/bin/python", "-c", script], cwd=tmp_path, check=True, timeout=TIMEOUT
    )
    for name in ("new.pt", "old.pt"):
        as_data = train(tmp_path, (tmp_path / name).read_bytes(), npy(Y), status=2)
        job = write_job(tmp_path, initial_weights=name)
        for errors in (as_data, samesum("train", job, cwd=tmp_path, status=2).stderr):
            assert "is from torch.save; convert it with safetensors.torch.save_file" in errors


def test_weights_may_be_gzipped(tmp_path):
    samesum("train", write_job(tmp_path), "--out", tmp_path / "first")
    weights = (tmp_path / "first" / "weights.safetensors").read_bytes()
    for name, content in (("plain", weights), ("packed", gzip.compress(weights))):
        (tmp_path / f"{name}.weights").write_bytes(content)
        job = write_job(tmp_path, initial_weights=f"{name}.weights")
        samesum("train", job, "--out", tmp_path / name)
    assert bits_of(tmp_path / "packed") == bits_of(tmp_path / "plain")
    samesum("verify", tmp_path / "packed")


def test_a_row_of_totals_is_data_with_a_warning(tmp_path):
    lines = [f"{i or 'id'},{line}" for i, line in enumerate(table().splitlines())]
    job = write_job(tmp_path, data={"inputs": "x.csv", "ignore_columns": ["id"]} | NAMED)
    (tmp_path / "x.csv").write_text("\n".join(lines))
    assert "warning" not in samesum("train", job, cwd=tmp_path).stderr
    (tmp_path / "x.csv").write_text("\n".join([*lines, "Total,1,2,3,4,5,2"]))
    warning = 'warning: data.inputs: line 14, column 1 ("id") says "Total"'
    assert warning in samesum("train", job, cwd=tmp_path).stderr


def backwards(text):
    return "\n".join(",".join(line.split(",")[::-1]) for line in text.splitlines())


def job_on_tables(folder, training, test, encoding="utf-8"):
    (folder / "train.csv").write_text(training, encoding)
    (folder / "test.csv").write_text(test, encoding)
    return write_job(folder, data={"inputs": "train.csv", "test_inputs": "test.csv"} | NAMED)


@pytest.mark.parametrize(
    ("name", "other", "encoding"),
    [
        ("z", "y", "utf-8"),
        ("Größe", "Grüße", "cp1252"),
        ("y😀", "y😁", "utf-16"),
        ("z" * 200, "z" * 201, "utf-8"),
    ],
    ids=["ASCII", "Windows-1252", "UTF-16", "long"],
)
def test_other_tables_are_read_by_the_names_of_the_training_table(tmp_path, name, other, encoding):
    text, run = table(header=[name, *HEADER[1:]]), tmp_path / "run"
    results = []
    for test in (text, backwards(text)):
        job = job_on_tables(tmp_path, text, test, encoding)
        tested = report("train", job, "--out", run, "--overwrite")["test"]
        files = ["--input", tmp_path / "test.csv", "--output", tmp_path / "out.npy"]
        samesum("predict", job, "--weights", run / "weights.safetensors", *files)
        results.append((tested, (tmp_path / "out.npy").read_bytes()))
    assert results[0] == results[1]
    job = job_on_tables(tmp_path, text, text.replace(name, other), encoding)
    assert "has 0 columns named" in samesum("train", job, cwd=tmp_path, status=2).stderr


def test_names_that_cannot_tell_columns_apart_must_be_in_one_order(tmp_path):
    text = table(header=["b", *HEADER[1:]])
    samesum("train", job_on_tables(tmp_path, text, text), cwd=tmp_path)
    refused = samesum(
        "train", job_on_tables(tmp_path, text, backwards(text)), cwd=tmp_path, status=2
    )
    assert 'its input 1 is "e", but that of the training table is "b"' in refused.stderr


def test_targets_without_target_columns_must_be_in_one_order(tmp_path):
    text = "p,q,r\n" + "1,0,0\n" * 90
    (tmp_path / "y.csv").write_text(text)
    (tmp_path / "test.csv").write_text(backwards(text))
    files = {
        "inputs": "x.npy",
        "targets": "y.csv",
        "test_inputs": "x.npy",
        "test_targets": "test.csv",
    }
    refused = samesum("train", write_job(tmp_path, data=files), cwd=tmp_path, status=2)
    assert 'its target 1 is "r", but that of the training table is "p"' in refused.stderr


def test_a_run_whose_job_has_kept_no_names_goes_on(tmp_path):
    text, run = table(header=["Größe", *HEADER[1:]]), tmp_path / "run"
    job = job_on_tables(tmp_path, text, text, "cp1252")
    samesum("train", job, "--steps", 2, "--out", run)
    stored = json.loads((run / "job.json").read_text())
    stored["data"]["input_columns"] = []
    (run / "job.json").write_text(json.dumps(stored))
    samesum("train", job, "--steps", 4, "--out", run, "--resume")
    samesum("train", job, "--steps", 4, "--out", tmp_path / "whole")
    assert bits_of(run) == bits_of(tmp_path / "whole")


def test_a_run_opens_though_its_job_has_outgrown_a_job_file(tmp_path):
    names, run = [f"{column:021}x" for column in range(40_000)], tmp_path / "run"
    (tmp_path / "x.csv").write_text(",".join([*names, "label"]) + f"\n{'1,' * len(names)}2" * 2)
    data = {"inputs": "x.csv", "input_columns": names, "target_columns": ["label"]}
    samesum("train", write_job(tmp_path, input_shape=[len(names)], data=data), "--out", run)
    samesum("verify", run)
    samesum("train", run / "job.json", "--resume", "--steps", 9)
    (tmp_path / "job.json").write_bytes((run / "job.json").read_bytes())
    assert "may have 1048576" in samesum("train", tmp_path / "job.json", status=2).stderr
