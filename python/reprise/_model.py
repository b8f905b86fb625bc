"""Models, and building engines from them."""

import itertools
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from reprise import _c
from reprise._c import Error, FilePath, check, ffi, lib, text
from reprise._cache import Cache
from reprise._device import find_device
from reprise._engine import Engine
from reprise._tensors import Tensor, TensorInfo, as_array, readable

Shapes = Mapping[str, Sequence[int]]
# For each input a shape, or a range of them: (min, max) or (min, usual, max).
Profile = Mapping[str, Sequence[Any]]


@runtime_checkable
class Proto(Protocol):
    """An onnx.ModelProto."""

    def SerializeToString(self) -> bytes: ...


class Model:
    """An ONNX model, from a path, an engine, or a ModelProto or bytes with no external data.

    It pickles as that source.
    """

    def __init__(self, source: FilePath | bytes | Proto | Engine) -> None:
        source = source.SerializeToString() if isinstance(source, Proto) else source
        self._recipe: tuple[Any, ...] = Model, (source,)
        if isinstance(source, Engine):
            model = ffi.new("rp_model **")
            check(lib.rp_model_from_engine(source._handle, model, ffi.NULL))
            self._adopt(model[0], source)
            return
        with tempfile.TemporaryDirectory(prefix="reprise-") as folder:
            if isinstance(source, bytes):
                path = os.path.join(folder, "model.onnx")
                Path(path).write_bytes(source)
            else:
                path, self._recipe = os.fspath(source), (Model, (os.path.abspath(source),))
            try:
                self._adopt(_c.result("rp_model *", lib.rp_model_load, _c.chars(path)))
            except Error as error:
                raise Error(
                    str(error).replace(f"{folder}/model.onnx", "<bytes>"), error.status
                ) from None

    def _adopt(self, model: Any, *borrowed: object) -> None:
        self._handle = _c.owned(model, lib.rp_model_destroy, *borrowed)
        self.inputs = self._ports(lib.rp_model_input_count, lib.rp_model_input)
        self.outputs = self._ports(lib.rp_model_output_count, lib.rp_model_output)

    @property
    def metadata(self) -> dict[str, str]:
        """The file's metadata_props."""
        found, value = {}, ffi.new("char **")
        for index in itertools.count():
            if not (key := lib.rp_model_metadata(self._handle, index, value)):
                break
            found[text(key)] = text(value[0])
        return found

    def _ports(self, count: Any, port: Any) -> list[TensorInfo]:
        def size(tensor: Any, axis: int) -> int | str | None:
            label = lib.rp_model_dimension_name(self._handle, tensor, axis)
            return tensor.dims[axis] if tensor.dims[axis] >= 0 else text(label) if label else None

        return [
            TensorInfo(
                text(tensor.name),
                text(lib.rp_dtype_name(tensor.type)),
                tuple(size(tensor, d) for d in range(tensor.rank)) if tensor.rank >= 0 else None,
            )
            for tensor in (port(self._handle, i) for i in range(count(self._handle)))
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe

    def with_sensor(
        self,
        pixels: str = "none",
        width: int = 0,
        height: int = 0,
        *,
        pitch: int = 0,
        fit: str = "stretch",
        bgr: bool = False,
        mean: float | Sequence[float] = 0,
        std: float | Sequence[float] = 1,
        boxes: str = "none",
        min_score: float = 0.25,
        max_overlap: float = 0.45,
        max_boxes: int = 100,
        input: str | None = None,
        shapes: Shapes | None = None,
    ) -> "Model":
        """This model behind a camera's uint8 frames, and in front of box decoding with NMS.

        The arguments are the fields of rp_sensor_options, such as `pixels="nv12"`.
        """
        given = {key: value for key, value in locals().items() if key != "self"}
        if min(min_score, max_overlap, max_boxes, np.min(std)) <= 0:  # In C, 0 means the default.
            raise Error("std, min_score, max_overlap and max_boxes must be above 0")
        tensors, name = self._tensors(shapes or {}, {}), _c.chars(input) if input else ffi.NULL
        fields = given | {
            "pixels": _c.choose("PIXELS", pixels),
            "fit": _c.choose("FIT", fit),
            "boxes": _c.choose("BOXES", boxes),
            "mean": np.broadcast_to(mean, 3).tolist(),
            "std": np.broadcast_to(std, 3).tolist(),
            "input": name,
            "inputs": tensors,
            "input_count": len(tensors),
        }
        del fields["shapes"]
        options, model = _c.options("rp_sensor_options", **fields), object.__new__(Model)
        model._adopt(_c.result("rp_model *", lib.rp_model_with_sensor, self._handle, options))
        model._recipe = partial(Model.with_sensor, **given), (self,)
        return model

    def _tensors(self, shapes: Shapes, values: Mapping[str, Tensor]) -> Any:
        """An array of rp_tensor, which keeps alive what it points at."""
        declared = {info.name: info for info in self.outputs + self.inputs}
        fields = []
        for name in {**shapes, **values}:
            if name not in declared:
                raise Error(f"the model has no {name!r}, only {', '.join(map(repr, declared))}")
            entry: dict[str, Any] = {"name": _c.chars(name), "dims": list(shapes.get(name, ()))}
            if name in values:
                array = as_array(values[name], declared[name])
                dtype = (
                    array.dtype.name if declared[name].dtype == "unknown" else declared[name].dtype
                )
                shape = tuple(shapes.get(name, array.shape))
                data = ffi.from_buffer(readable(array, TensorInfo(name, dtype, shape)))
                entry |= {"type": TYPES.get(dtype, 0), "dims": list(shape), "data": data}
            if len(entry["dims"]) > lib.RP_MAX_RANK:
                raise Error(f"{name!r} has over {lib.RP_MAX_RANK} dimensions")
            fields.append(entry | {"rank": len(entry["dims"])})
        return _c.array("rp_tensor", fields)


TYPES = {text(lib.rp_dtype_name(number)): number for number in ffi.typeof("rp_dtype").elements}


def targets_of(names: Sequence[str], backend: str, device: int) -> Any:
    if not names:
        present = find_device(backend, device)
        return ffi.new("rp_target[]", [present.target])
    names = [names] if isinstance(names, str) else names
    targets = ffi.new("rp_target[]", len(names))
    for k, name in enumerate(names):
        check(lib.rp_target_preset(_c.chars(name), targets + k))
    return targets


def names_of(names: Iterable[str]) -> Any:
    return _c.array("char *", [_c.chars(n) for n in ([names] if isinstance(names, str) else names)])


def listed(items: Sequence[Profile] | Profile) -> Sequence[Profile]:
    return [items] if isinstance(items, Mapping) else items


def range_of(name: str, shapes: Sequence[Sequence[int]]) -> dict[str, Any]:
    ranks = {len(shape) for shape in shapes}
    if len(shapes) not in (2, 3) or len(ranks) > 1 or max(ranks) > lib.RP_MAX_RANK:
        raise Error(f"the range of {name!r} is not (min, max) or (min, usual, max), of one rank")
    bounds = {"min": list(shapes[0]), "usual": list(shapes[1]), "max": list(shapes[-1])}
    return bounds | {"name": _c.chars(name), "rank": max(ranks)}


def profile_of(model: Model, profile: Profile, sample: Mapping[str, Tensor]) -> dict[str, Any]:
    ranged = [name for name, item in profile.items() if item and isinstance(item[0], Sequence)]
    inputs = model._tensors({n: shape for n, shape in profile.items() if n not in ranged}, {})
    ranges = _c.array("rp_range", [range_of(name, profile[name]) for name in ranged])
    answer = model._tensors({}, sample)
    counts = {"input_count": len(inputs), "range_count": len(ranges), "sample_count": len(answer)}
    return counts | {"inputs": inputs, "ranges": ranges, "sample": answer}


def states_of(states: Mapping[str, str] | None, capacity: int) -> Any:
    pairs = (states or {}).items()
    return _c.array("rp_state", [(_c.chars(a), _c.chars(b), capacity) for a, b in pairs])


def build(
    model: Model | FilePath | bytes | Proto,
    path: FilePath | None = None,
    *,
    shapes: Shapes | None = None,
    values: Mapping[str, Tensor] | None = None,
    targets: Sequence[str] = (),
    backend: str = "auto",
    device: int = 0,
    precision: str = "fp32",
    wide: Iterable[str] = (),
    tuning: str | None = None,
    profiles: Sequence[Profile] = (),
    samples: Sequence[Mapping[str, Tensor]] = (),
    tolerance: float = 0,
    states: Mapping[str, str] | None = None,
    capacity: int = 0,
    portable: bool = False,
    cache: Cache | None = None,
) -> Engine:
    """Compiles a model into an engine, which is also written to `path` if there is one.

    `shapes` closes open dimensions. `values` does too, and is needed for an input whose value
    decides a shape. Without `targets`, such as "cpu" and "sm_90", it builds for the device present.
    Each of `profiles` may have a known answer in `samples`. `states` maps inputs to the outputs
    that are their next values, and `capacity` bounds those that grow. `wide` names nodes that stay
    in fp32, as `calibrate` finds them.
    """
    model = model if isinstance(model, Model) else Model(model)
    if path and Path(path).suffix.lower() == ".onnx":
        raise Error(f"'{path}' is named like a model, and an engine is none: end it in .rpe")
    pairs = itertools.zip_longest(listed(profiles), listed(samples), fillvalue=dict[str, Any]())
    lists = {
        "target": ffi.new("rp_target[]", 0)
        if portable and not targets
        else targets_of(targets, backend, device),
        "input": model._tensors(shapes or {}, values or {}),
        "profile": _c.array("rp_profile", [profile_of(model, *pair) for pair in pairs]),
        "state": states_of(states, capacity),
    }
    fields = {
        **{f"{name}s": items for name, items in lists.items()},
        **{f"{name}_count": len(items) for name, items in lists.items()},
        "portable": portable,
        "cache": cache._handle if cache else ffi.NULL,
        "precision": _c.choose("PRECISION", precision),
        "tuning": ffi.NULL if tuning is None else _c.chars(tuning),
        "tolerance": tolerance,
        "wide": (names := names_of(wide)),
        "wide_count": len(names),
    }
    with tempfile.TemporaryFile() as nameless:
        file = os.fspath(path or f"/proc/self/fd/{nameless.fileno()}")
        options = _c.options("rp_build_options", **fields)
        call = partial(lib.rp_model_build, model._handle, options, _c.chars(file))
        _c.interruptibly(call, options)
        return Engine(file)
