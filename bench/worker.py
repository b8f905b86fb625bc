"""One case from its graph to its row of the table."""

import shutil
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection

import numpy as np

from bench import weights
from bench.cases import CASES, VARIANTS
from bench.peers import PEERS
from bench.records import TOLERANCES, Result, Row, Settings, relative_error
from bench.sides import FileLock, Files, Reprise, Side, cpu_session


def write_case(name: str, settings: Settings) -> Files:
    """Writes the model, its inputs and onnxruntime's outputs, unless they are there already."""
    graph = settings.graphs / f"{name}.onnx"
    if not graph.exists():
        from bench import export

        export.export_weightless(name, graph)
    files = Files(name, settings.work / name)
    done = files.folder / "complete"
    if done.exists() and done.stat().st_mtime > graph.stat().st_mtime:
        return files
    shutil.rmtree(files.folder, ignore_errors=True)
    files.data.mkdir(parents=True)
    weights.restore(graph, files.folder).rename(files.model)
    inputs = CASES[name].inputs()
    outputs = cpu_session(files.model, 4, spin=False).run(None, inputs)
    for stem, arrays in (("input", inputs.values()), ("output", outputs)):
        for k, array in enumerate(arrays):
            np.save(files.data / f"{stem}_{k}.npy", array)
    done.touch()
    return files


@contextmanager
def attempt(result: Result) -> Iterator[None]:
    """One side's failure is reported in the table, and costs no other side its figure."""
    try:
        yield
    except (Exception, Late) as error:
        if not isinstance(error, ChildProcessError | Late):
            traceback.print_exc(file=sys.stderr)
        result.failure = f"{type(error).__name__}: {error}"[:600]


class Late(BaseException):
    """No Exception, which a compiler would catch and carry on from."""


def give_up(*_: object) -> None:
    raise Late("it was not ready within --patience")


def prepare(files: Files, settings: Settings, row: Row, deadline: float) -> dict[str, Side]:
    sides: dict[str, Side] = {}

    def add(name: str) -> None:
        start = time.monotonic()
        with attempt(row.sides[name]):
            sides[name] = (PEERS[name].create if name in PEERS else Reprise)(files, settings)
        row.sides[name].details["prepare_s"] = time.monotonic() - start

    row.sides = {name: Result() for name in ("reprise", *settings.peers)}
    with ThreadPoolExecutor(1) as pool:
        building = pool.submit(add, "reprise")
        if settings.backend == "cpu":  # Its peers would take the cores that a build is timed on.
            building.result()
        signal.signal(signal.SIGALRM, give_up)
        for peer in settings.peers:
            signal.alarm(max(int(deadline - time.monotonic()), 1))
            add(peer)
            signal.alarm(0)
        building.result()
    return sides


def measure(files: Files, settings: Settings, row: Row, sides: dict[str, Side]) -> None:
    if settings.tune and "reprise" in sides:
        sides["untuned"], row.sides["untuned"] = sides.pop("reprise"), row.sides["reprise"]
        row.sides["reprise"] = Result()
        with attempt(row.sides["reprise"]):
            sides["reprise"] = Reprise(files, settings, tune=True)
    references = files.arrays(files.data, "output")
    if settings.fp64:
        from bench import torch_peer

        references = torch_peer.exact_outputs(files.case, settings)
    for _ in range(settings.rounds):
        for name, side in sides.items():
            result = row.sides[name]
            with attempt(result):
                device_us, host_us = side.time()
                result.device_us = min(result.device_us, device_us)
                result.host_us = min(result.host_us, host_us)
                result.error = relative_error(side.outputs(), references)
                result.details |= side.details
    for name, result in row.sides.items():
        limit = TOLERANCES[settings.precision]
        if name not in PEERS and result.error is not None and not result.error < limit:
            result.failure = f"its outputs are wrong: the error is {result.error:.2g}"
        if name not in PEERS:
            row.failure = row.failure or result.failure


def serve(name: str, settings: Settings, pipe: Connection) -> None:
    row, deadline = Row(name), time.monotonic() + settings.patience
    settings = replace(settings, **VARIANTS.get(name.partition(":")[2], {}))
    with FileLock(settings.work / f"{row.case}.lock")():  # Its variants share its files.
        files = write_case(row.case, settings)
    sides = {} if settings.prepare_only else prepare(files, settings, row, deadline)
    pipe.send("ready")
    pipe.recv()
    measure(files, settings, row, sides)
    pipe.send(row)
    pipe.poll(None)
