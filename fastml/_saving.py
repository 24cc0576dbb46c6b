"""The library's one file format: a zip archive of `model.json`, `.npy` arrays and a digest."""

import hashlib
import json
import math
import os
import shutil
import uuid
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

import fastml
from fastml._encoding import Decoder, Encoder

FORMAT = 1

_MANIFEST, _SEAL = "model.json", "sha256"


def _encoded(value: Any, name: str) -> tuple[Any, list[np.ndarray]]:
    encoder = Encoder()
    try:
        return encoder.encode(value, name), encoder.arrays
    except RecursionError:
        raise TypeError(f"cannot save {name}: it contains itself or is nested too deeply") from None


def _digest(text: bytes, arrays: list[np.ndarray]) -> str:
    seal = hashlib.sha256(text)
    for array in arrays:
        seal.update(repr((array.dtype.descr, array.shape)).encode())
        seal.update(np.ravel(array).view(np.uint8).data if array.nbytes else b"")
    return seal.hexdigest()


def digest(value: Any, name: str) -> str:
    """A fingerprint of anything that can be saved. `name` stands for it in an error."""
    tree, arrays = _encoded(value, name)
    return _digest(json.dumps(tree).encode(), arrays)


def _write(file: IO[bytes], text: bytes, arrays: list[np.ndarray]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
        archive.writestr(zipfile.ZipInfo(_SEAL), _digest(text, arrays))
    file.flush()
    os.fsync(file.fileno())


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model to a file of plain arrays and JSON.

    The file is replaced in one step, so a failure leaves what was there before.

    Parameters
    ----------
    model : object
        Any model, agent or result of fastml, or a list, tuple or dict of them and of plain data.
    path : path
        Used as it is; no suffix is added.

    Raises
    ------
    TypeError
        If the model holds a function or an instance of a class that is not fastml's.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import fastml
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "policy.fastml")
    ...     fastml.save(fastml.bandits.UCB1(exploration=0.5), path)
    ...     fastml.load(path).exploration
    0.5
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a path, got a {type(path).__name__}; use save(model, path)")
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot save to {path}: it exists and is not a regular file")
    tree, arrays = _encoded(model, "model")
    manifest = {
        "format": FORMAT,
        "fastml": fastml.__version__,
        "arrays": len(arrays),
        "model": tree,
    }
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            _write(file, json.dumps(manifest).encode(), arrays)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        old = np.lib.format.read_magic(member) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(member)
        if member.tell() + math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size:
            raise ValueError(f"{name} is not the size that it declares")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)


def _read(file: IO[bytes]) -> Any:
    with zipfile.ZipFile(file) as archive:
        # Nothing is compressed, so a load takes no more memory than the file's size suggests.
        if sum(entry.file_size for entry in archive.infolist()) > os.fstat(file.fileno()).st_size:
            raise ValueError("its parts are larger than the file; has it been compressed again?")
        text = archive.read(_MANIFEST)
        manifest = json.loads(text)
        if manifest["format"] != FORMAT:
            raise ValueError(
                f"it has format {manifest['format']}, from fastml {manifest['fastml']}, and this "
                f"is fastml {fastml.__version__}, which reads format {FORMAT}"
            )
        arrays = [_read_array(archive, f"{number}.npy") for number in range(manifest["arrays"])]
        if archive.read(_SEAL).decode() != _digest(text, arrays):
            raise ValueError("it has been damaged or edited since it was saved")
    return Decoder(arrays).decode(manifest["model"])


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. No code from the file is run.

    Raises
    ------
    ValueError
        If the file is not fastml's, is of another format version, or has been damaged or edited.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import fastml
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "notes.fastml")
    ...     fastml.save({"labels": ("spam", "ham")}, path)
    ...     fastml.load(path)
    {'labels': ('spam', 'ham')}
    """
    with open(os.fspath(path), "rb") as file:
        try:
            return _read(file)
        except MemoryError:
            raise
        except ImportError as error:
            cause = f"it needs a module that fastml {fastml.__version__} cannot import ({error})"
            raise ValueError(f"cannot load {path}: {cause}") from error
        except ValueError as error:
            raise ValueError(f"cannot load {path}: {error}") from error
        except Exception as error:  # a malformed file can trip any reader or any class's checks
            cause = f"it is not an intact file from fastml.save ({type(error).__name__}: {error})"
            raise ValueError(f"cannot load {path}: {cause}") from error
