"""Gives the commands inputs past each stated limit, under caps of 2 GB and 30 s, and times the refusals."""

import struct
import sys
import tempfile
import zipfile
import zlib
from pathlib import Path

from harness import measure, succeed

HEADER, ROLES = "shop,day,hour,visitors", "--entity shop --condition day --input hour --target visitors"


def rows(path):
    with path.open("w") as file:
        file.writelines([f"{HEADER}\n", *["1,2,3,4\n" * 1000] * 20_001])


def parquet_rows(path):
    succeed(
        "-c", f"import numpy, pandas; pandas.DataFrame({{'shop': numpy.zeros(20_000_001, 'i1')}}).to_parquet('{path}')"
    )


def columns(path):
    path.write_text(HEADER + "".join(f",c{n}" for n in range(100_000)) + "\n" + ("1," * 100_003 + "1\n") * 200)


def size(path):
    with path.open("w") as file:
        file.truncate(3 * 2**30)


def pixels(path):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    packer = zlib.compressobj(1)
    content = b"".join(packer.compress(bytes(1 + 60_000 // 8)) for _ in range(60_000)) + packer.flush()
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 60_000, 60_000, 1, 0, 0, 0, 0))
    for name in "ab":
        (path / name).mkdir(parents=True)
        (path / name / "vast.png").write_bytes(
            b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", content) + chunk(b"IEND", b"")
        )


def packed(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("a/1.bmp", "w", force_zip64=True) as member:
            for _ in range(2100):
                member.write(bytes(2**20))
        archive.writestr("b/1.bmp", "")


def archive_size(path):
    """Its directory says that it unpacks to 300 GB."""
    with zipfile.ZipFile(path, "w") as archive:
        for number in range(300):
            archive.writestr(f"{number % 2}/{number}.bmp", "")
            archive.filelist[-1].file_size = 2**30


CASES = {
    "rows.csv": rows,
    "rows.parquet": parquet_rows,
    "columns.csv": columns,
    "size.csv": size,
    "packed.xlsx": packed,
    "pixels": pixels,
    "packed.zip": packed,
    "size.zip": archive_size,
}
failed = False
for name, write in CASES.items():
    with tempfile.TemporaryDirectory() as scratch:
        write(path := Path(scratch, name))
        command = f"images fit {name}" if path.suffix in ("", ".zip") else f"table fit {name} {ROLES}"
        done = measure(
            "-m", "homm", *command.split(), "--out", "run", folder=scratch, most_gigabytes=2, most_seconds=30
        )
    print(f"{done.seconds:.1f} s, {done.gigabytes:.2f} GB: {done.printed.strip()[-200:]}", flush=True)
    failed |= done.code != 1 or "the limit of" not in done.printed or "Traceback" in done.printed
sys.exit(failed)
