"""Writes a valid file of each kind into a folder, for the fuzzer to start from."""

import gzip
import shutil
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
x = np.arange(12, dtype=np.float32).reshape(3, 4)
np.save(folder / "plain.npy", x)
np.save(folder / "odd.npy", np.asfortranarray(x.astype(">i2")))
np.savez(folder / "two.npz", x=x, y=x)
np.savez_compressed(folder / "packed.npz", y=x)
save_file({"y": x}, folder / "one.safetensors", {"note": "text"})
files = {
    "idx": b"\0\0\x08\x02\0\0\0\x02\0\0\0\x03abcdef",
    "cifar": b"\x03" + bytes(range(256)) * 12,
    "csv": b'Title\r\n\r\nid,"a",y\r\n1,2.5,0\r\n2,-1e3,1\r\n',
    "tsv": "a;b;y\n1,5;2;0\n".encode("utf-16"),
    "ledger": b'{"step":1,"loss":"nan","norm":2,"gradients":{"a":"0"},"weights":{"a":"1"},'
    b'"state":"2","nan":1,"inf":0,"source":{"phase":"data","layer":"","tensor":"inputs",'
    b'"rows":[1],"row_count":1,"nan":1,"+inf":0,"-inf":0},"chain":"3"}',
}
for name, content in files.items():
    (folder / name).write_bytes(content)
    (folder / f"{name}.gz").write_bytes(gzip.compress(content))
for job in (Path(__file__).resolve().parents[2] / "examples").glob("*.json"):
    shutil.copy(job, folder)
