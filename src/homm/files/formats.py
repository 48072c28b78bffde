"""Tells image files from other files, by their suffix or their first bytes."""

from __future__ import annotations

import re

HEAD_BYTES = 512
READABLE = "PNG, JPEG, JPEG 2000, BMP, GIF, TIFF, WebP, AVIF, PPM, ICO, PCX, PSD, QOI or TGA"

# By Pillow's name for the format. The patterns are strict enough that no note matches one.
SIGNATURES = {
    "PNG": rb"\x89PNG\r\n",
    "JPEG": rb"\xff\xd8\xff",
    "JPEG2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "GIF": rb"GIF8[79]a",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "WEBP": rb"RIFF....WEBP",
    "AVIF": rb"....ftyp(....){0,8}avi[fs]",
    "PPM": rb"P[1-6f](\s|#[^\n]*\n)+\d+(\s|#[^\n]*\n)+\d+\s",
    "ICO": rb"\0\0\x01\0[^\0]\0...\0[\0\x01]\0",
    "PCX": rb"\x0a[\0\x02\x03\x05]\x01[\x01\x02\x04\x08]",
    "PSD": rb"8BPS\0\x01",
    "QOI": rb"qoif\0",
}
# Images that cannot be decoded are still images, so that each is named and none is silently left out.
UNREADABLE_SIGNATURES = {
    "DICOM": rb".{128}DICM",
    "HEIC": rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)",
    "SVG": rb"(\xef\xbb\xbf)?(\s|<[?!][^>]*>)*<svg[\s>]",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "camera raw": rb"II\*\0....CR\x02|....ftypcrx |FUJIFILMCCD-RAW|IIR[OS]\x08\0|IIU\0",
    "EPS": rb"%!PS-Adobe-\S+ EPSF|\xc5\xd0\xd3\xc6",
    "FITS": rb"SIMPLE  = ",
    "NIfTI": rb".{344}n[i+]1\0",
    "OpenEXR": rb"\x76\x2f\x31\x01",
    "Radiance": rb"#\?(RADIANCE|RGBE)",
}
# Most camera raw files are TIFFs whose first image is a thumbnail, so only the suffix gives them away.
RAW_SUFFIX = re.compile(r"\.(cr[23w]|nef|nrw|arw|sr[2fw]|dng|orf|raf|rw[2l]|pef|3fr|iiq|x3f)$", re.IGNORECASE)
IMAGE_SUFFIX = re.compile(
    r"\.(a?png|jpe?g|jpe|jfif|jp[2fx]|j2[kc]|bmp|gif|tiff?|webp|avif|p[pgbnf]m|ico|pcx|psd|qoi|tga"
    r"|hei[cf]|jxl|jxr|dcm|dicom|svgz?|eps|[ew]mf|xcf|dds|sgi|x[bp]m|exr|fits|nii|nii\.gz|nrrd|mha|czi|nd2|lif|mrc|raw)$"
    f"|{RAW_SUFFIX.pattern}",
    re.IGNORECASE,
)
# What a data set keeps beside its images, other than text.
COMPANION_SUFFIX = re.compile(
    r"\.(txt|csv|ini|db|sqlite|lnk|docx?|xlsx?|pptx?|od[tsp]|pdf|zip|gz|tar|7z|pyc|pkl|pth?|safetensors|onnx|mat|h5"
    r"|np[yz]|parquet|cache)$",
    re.IGNORECASE,
)
_PATTERNS = {
    name: re.compile(pattern, re.DOTALL)
    for name, pattern in {"camera raw": b"", **SIGNATURES, **UNREADABLE_SIGNATURES}.items()  # raw before TIFF
}


def image_format(head: bytes, name: str) -> str | None:
    """The format of a file that has this name and begins with `head`, or None if it is not an image."""
    found = next((kind for kind, pattern in _PATTERNS.items() if pattern.match(head)), None)
    if found in (None, "TIFF") and RAW_SUFFIX.search(name):
        return "camera raw"
    return "TGA" if found is None and name.lower().endswith(".tga") else found  # TGA has no signature


def may_be_image(head: bytes, name: str) -> bool:
    """Whether a file of no known image format is also neither text nor a usual companion of images."""
    return b"\0" in head and not head.startswith((b"\xff\xfe", b"\xfe\xff")) and not COMPANION_SUFFIX.search(name)
