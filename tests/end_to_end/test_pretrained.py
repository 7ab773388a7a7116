"""The folders that `model.pretrained` reads, and those that `export` writes."""

import hashlib
import json
import shutil

import numpy as np
import pytest
from harness import bits_of, report, samesum
from harness import write_job as write_layers_job
from safetensors.numpy import load_file, save_file
from tiny_gpt2 import CONFIG, POSITIONS, random_weights, write_job, write_model

INDEX = "model.safetensors.index.json"
TABLE, NORM = "transformer.wte.weight", "transformer.ln_f.bias"


def train(job, name, *flags, **options):
    return samesum("train", job, "--out", job.parent / name, *flags, **options)


def split_into_shards(folder):
    weights, places = load_file(folder / "model.safetensors"), {}
    (folder / "model.safetensors").unlink()
    for number, names in enumerate([sorted(weights)[:9], sorted(weights)[9:]], 1):
        save_file({name: weights[name] for name in names}, folder / f"shard-{number}.safetensors")
        places |= dict.fromkeys(names, f"shard-{number}.safetensors")
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return folder


def copy_into_cache(folder, cache):
    """Returns the snapshot."""
    snapshot = cache / "snapshots" / ("c" * 40)
    for made in (snapshot, cache / "blobs", cache / "refs"):
        made.mkdir(parents=True)
    (cache / "refs/main").write_text(snapshot.name)
    for file in folder.iterdir():
        blob = hashlib.sha256(file.read_bytes()).hexdigest()
        shutil.copy(file, cache / "blobs" / blob)
        (snapshot / file.name).symlink_to(f"../../blobs/{blob}")
    return snapshot


def test_each_layout_of_a_folder_gives_the_same_bits(tmp_path):
    weights = {name: w.astype(np.float16) for name, w in random_weights().items()}
    write_model(tmp_path / "tiny", {name: w.astype(np.float32) for name, w in weights.items()})
    train(write_job(tmp_path), "run")
    # As the first checkpoints are: no prefix, with masks, and with the tied head.
    first = {name.removeprefix("transformer."): w for name, w in weights.items()}
    first |= {"h.0.attn.bias": np.tri(POSITIONS, dtype=bool), "lm_head.weight": weights[TABLE]}
    shards = split_into_shards(write_model(tmp_path / "shards", weights))
    snapshot = copy_into_cache(shards, tmp_path / "models--org--tiny")
    folders = [write_model(tmp_path / "first", first), shards, snapshot, snapshot.parents[1]]
    for number, folder in enumerate(folders):
        train(write_job(tmp_path, {"pretrained": str(folder)}), str(number))
        assert bits_of(tmp_path / str(number)) == bits_of(tmp_path / "run"), folder

    stored = json.loads((tmp_path / "3/job.json").read_text())
    assert stored["model"]["pretrained"] == str(snapshot)
    files = sorted(file for file in shards.iterdir() if file.name != INDEX)
    sums = "".join(f"{hashlib.sha256(f.read_bytes()).hexdigest()}  {f.name}\n" for f in files)
    assert stored["sha256"]["model.pretrained"] == hashlib.sha256(sums.encode()).hexdigest()


def with_config(**settings):
    return lambda folder: write_model(folder, **settings)


def with_tensors(changes):
    weights = {name: w for name, w in (random_weights() | changes).items() if w is not None}
    return lambda folder: write_model(folder, weights)


def with_file(name, content):
    return lambda folder: (folder / name).write_text(content)


def with_index(places):
    def change(folder):
        index = json.loads((split_into_shards(folder) / INDEX).read_text())
        (folder / INDEX).write_text(json.dumps({"weight_map": index["weight_map"] | places}))

    return change


def with_lost_blob(folder):
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors").symlink_to("../../blobs/lost")


BAD_FOLDERS = {
    "shard-2.safetensors: is missing": lambda f: (
        split_into_shards(f) / "shard-2.safetensors"
    ).unlink(),
    f'shard-1.safetensors: has no tensor "{TABLE}"': with_index({TABLE: "shard-1.safetensors"}),
    '"../x.safetensors", which is no file of the folder': with_index({TABLE: "../x.safetensors"}),
    '"/x.safetensors", which is no file of the folder': with_index({TABLE: "/x.safetensors"}),
    f'there is no tensor "{NORM}"': with_tensors({NORM: None}),
    f'tensor "{NORM}" is [20], but the model needs [21]': with_tensors({NORM: np.ones(20)}),
    f'tensor "{NORM}" is I8': with_tensors({NORM: np.ones(21, np.int8)}),
    f'tensor "{NORM}" has inf': with_tensors({NORM: np.full(21, np.inf)}),
    "score.weight": with_tensors({"score.weight": np.ones(3)}),
    "set tie_word_embeddings to false": with_tensors({"lm_head.weight": -random_weights()[TABLE]}),
    'there is no tensor "lm_head.weight"': with_config(tie_word_embeddings=False),
    "has only pytorch_model.bin": lambda f: (f / "model.safetensors").rename(
        f / "pytorch_model.bin"
    ),
    "Git LFS pointer": with_file("model.safetensors", "version https://git-lfs.example/spec/v1\n"),
    "model.safetensors: is a link to a file that is not there": with_lost_blob,
    "has no config.json": lambda folder: (folder / "config.json").unlink(),
    "samesum downloads nothing": shutil.rmtree,
    "config.json: parse error at line 1": with_file("config.json", "{"),
    'the model_type "bert" is not built': with_config(model_type="bert"),
    'activation_function: is "silu", which is not built': with_config(activation_function="silu"),
    "add_cross_attention: is true": with_config(add_cross_attention=True),
    "is_causal: is false": with_config(is_causal=False),
    "quantization_config: is {": with_config(quantization_config={"bits": 4}),
    'n_layer: is "2", but must be a whole number': with_config(n_layer="2"),
    "n_head: 2 does not divide n_embd": with_config(n_head=2),
    "attn_pdrop: is 1, but must be": with_config(attn_pdrop=1),
    "model.sequence_length: must be from 1 to the model's 18 positions": with_config(
        n_positions=18
    ),
}


@pytest.mark.parametrize("cause", BAD_FOLDERS)
def test_a_bad_folder_is_refused_by_name(tmp_path, cause):
    job = write_job(tmp_path)
    BAD_FOLDERS[cause](tmp_path / "tiny")
    assert cause in train(job, "run", status=2).stderr
    assert not (tmp_path / "run").exists()


def test_the_data_root_confines_the_links_of_a_folder(tmp_path, tmp_path_factory, coordinator):
    job, outside = write_job(tmp_path), write_model(tmp_path_factory.mktemp("outside"))
    for name in ("model.safetensors", "config.json"):
        (tmp_path / "tiny" / name).unlink()
        (tmp_path / "tiny" / name).symlink_to(outside / name)
        error = samesum("train", job, *coordinator.flag, status=2).stderr
        assert f"{name}: lies outside the coordinator's --data-root" in error


def test_a_run_outlives_its_pretrained_folder(tmp_path):
    job, run = write_job(tmp_path), tmp_path / "run"
    (tmp_path / "tiny/tokenizer.json").write_text("{}")
    train(job, "whole", "--steps", 6)
    train(job, "run", "--steps", 2)
    (tmp_path / "tiny").rename(tmp_path / "moved")
    assert report("verify", run)["replayed"] == {"first": 1, "last": 2}
    train(write_job(tmp_path, {"pretrained": "moved"}), "run", "--resume", "--steps", 4)

    (tmp_path / "moved").rename(tmp_path / "gone")
    samesum("train", run / "job.json", "--resume", "--steps", 6)
    assert bits_of(run) == bits_of(tmp_path / "whole")
    samesum("diff", run, tmp_path / "whole")
    said = samesum("verify", run).stdout
    assert "steps 5 to 6 come out the same" in said
    assert "steps 1 to 4 were not run again: the pretrained folder has gone" in said
    warning = samesum("export", run, "--output", tmp_path / "bare").stderr
    assert "the tokenizer's files are left out" in warning
    assert "model.pretrained" in train(run / "job.json", "new", status=2).stderr

    (tmp_path / "gone").rename(run / "moved")
    assert report("verify", run)["replayed"] == {"first": 1, "last": 6}
    samesum("export", run, "--output", tmp_path / "full")
    assert (tmp_path / "full/tokenizer.json").read_text() == "{}"


def test_a_run_does_not_resume_on_other_pretrained_weights(tmp_path):
    job = write_job(tmp_path)
    train(job, "run", "--steps", 1)
    with_tensors({NORM: np.ones(21, np.float32)})(tmp_path / "tiny")
    assert "model.pretrained" in train(job, "run", "--resume", status=2).stderr


def test_export_rounds_once_and_destroys_nothing(tmp_path):
    train(write_job(tmp_path), "run")
    trained, folder = load_file(tmp_path / "run/weights.safetensors"), tmp_path / "new/folder"
    export = ["export", tmp_path / "run", "--output", folder]
    assert report(*export, "--dtype", "float16")["tensors"] == len(trained)
    assert "is not an empty folder" in samesum(*export, status=2).stderr
    assert json.loads((folder / "config.json").read_text()) == CONFIG | {"dtype": "float16"}
    exported = load_file(folder / "model.safetensors")
    for name, weight in trained.items():
        assert exported[name].tobytes() == weight.astype(np.float16).tobytes()

    shutil.rmtree(folder)
    save_file(trained | {NORM: np.full(21, 1e5, np.float32)}, tmp_path / "run/weights.safetensors")
    assert f'"{NORM}" has 100000' in samesum(*export, "--dtype", "float16", status=2).stderr
    assert "--dtype" in samesum(*export, "--dtype", "int8", status=2).stderr
    train(write_layers_job(tmp_path), "run", "--overwrite")
    assert "has `layers`" in samesum(*export, status=2).stderr
    assert not folder.exists()
