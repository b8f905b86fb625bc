"""Sorting, scanning, scattering, and the ops whose results vary in size."""

import numpy as np
import pytest
from onnx import helper
from op_cases import Weight, make_model, parse, reference
from small_models import saved

TYPES = [np.float32, np.float64, np.float16, np.int32, np.int64, np.uint8]


def top_k(x, k, axis, largest):
    order = np.argsort(-x.astype(np.float64) if largest else x, axis, kind="stable").take(
        range(k), axis
    )
    return [np.take_along_axis(x, order, axis), order]


# A weight is sorted when the engine is built, and always in the way that a GPU sorts.
@pytest.mark.parametrize("wrap", [np.asarray, Weight])
def test_top_k_keeps_equal_values_in_order(sweep, wrap):
    s = sweep
    shapes = [(1,), (7,), (3, 40), (40, 3), (2, 300, 3), (4100,), (3, 5000), (700, 130), (70001,)]
    for shape in shapes:
        axis = int(np.argmax(shape))
        for k in {1, min(shape[axis], 20), s.int(0, min(shape[axis], 6000))}:
            x, largest = s.integers(0, s.pick(3, 250), *shape, dtype=s.pick(*TYPES)), s.int(0, 1)
            if x.dtype.kind == "f" and s.int(0, 1):
                x = s.normal(*shape, dtype=x.dtype)
            s.op(
                "TopK",
                wrap(x),
                Weight([k]),
                outputs=2,
                axis=axis,
                largest=largest,
                oracle=[top_k(x, k, axis, largest)],
            )
    rising = np.arange(3000, dtype=np.float32)
    rising[[5, 2000]], rising[9] = np.nan, -np.inf
    for largest, first in [(1, [5, 2000, 2999]), (0, [9, 0, 1])]:
        s.op(
            "TopK",
            wrap(rising),
            Weight([3]),
            outputs=2,
            largest=largest,
            oracle=[[rising[first], np.array(first)]],
        )
    s.check()


def test_running_sums(sweep):
    s = sweep
    for shape in [(1,), (33,), (3, 300), (300, 3), (5000,), (2, 0)]:
        for dtype in [np.float32, np.int64]:
            s.op(
                "CumSum",
                s.integers(-9, 9, *shape, dtype=dtype),
                Weight(np.argmax(shape)),
                exclusive=s.int(0, 1),
                reverse=s.int(0, 1),
            )
    s.check()


def test_scatters_with_repeated_indices(sweep):
    s = sweep
    for places, count in [(5, 3), (9, 12), (40, 100), (3000, 700), (7, 12000)]:
        for reduction in ["none", "add", "mul", "max", "min"]:
            x, dtype = s.integers(-9, 9, places, 3), s.pick(np.float32, np.int32)
            updates = (
                s.integers(-1, 1, count, 3) if reduction == "mul" else s.integers(-99, 99, count, 3)
            )
            x, updates, wrap = x.astype(dtype), updates.astype(dtype), s.pick(np.asarray, Weight)
            s.op(
                "ScatterElements",
                x,
                wrap(s.integers(-places, places - 1, count, 2)),
                updates[:, :2],
                reduction=reduction,
            )
            s.op(
                "ScatterND",
                x,
                wrap(s.integers(-places, places - 1, count, 1)),
                updates,
                reduction=reduction,
            )
            pairs = np.stack([s.integers(0, places - 1, count), s.integers(0, 2, count)], 1)
            s.op("ScatterND", x, wrap(pairs), updates[:, 0], reduction=reduction)
    s.check()


def test_selections(sweep):
    s = sweep
    for shape in [(1,), (17,), (4, 5), (3, 50, 7), (9000,), (0, 3)]:
        for share in [0, 0.3, 1]:
            x, axis = (
                s.integers(1, s.pick(2, 40), *shape, dtype=s.pick(np.float32, np.int64)),
                s.int(0, len(shape) - 1),
            )
            s.op("NonZero", x * (s.uniform(0, 1, *shape) < share))
            s.op(
                "Compress",
                x,
                s.uniform(0, 1, shape[axis]) < share,
                axis=s.pick(axis, None),
                oracle=reference,
            )
            if x.size:
                s.op("Unique", x, outputs=4, axis=s.pick(axis, None), sorted=s.int(0, 1))
    s.check()


def random_boxes(s, *shape):
    corner = s.uniform(0, 60, *shape, 2)
    return np.concatenate([corner, corner + s.uniform(1, 30, *shape, 2)], -1)


def test_suppression(sweep):
    s = sweep
    for count in [1, 5, 40, 300, 2500] * 6:
        batch, centred = s.int(1, 2), s.int(0, 1)
        boxes = random_boxes(s, batch, count)
        if not centred:
            boxes += 100 * s.integers(0, s.pick(1, 40), batch, count, 1)  # Classes, set apart.
            boxes[:, ::3] = boxes[:, ::3, [2, 1, 0, 3]]
        settings = [
            np.array([s.pick(0, 3, 50, 2**63 - 1)]),
            s.uniform(0.1, 0.8, 1),
            s.uniform(0, 1.1, 1),
        ]
        scores = s.uniform(0, 1, batch, s.int(1, 3), count).round(s.pick(1, 6))
        s.op(
            "NonMaxSuppression",
            boxes,
            scores,
            *map(s.pick(np.asarray, Weight), settings[: s.pick(2, 3, 3)]),
            center_point_box=centred,
        )
    s.check()


def detections(boxes, scores, wanted, agnostic, background):
    """One image's outputs of EfficientNMS_TRT: a greedy pass over all classes by falling score."""
    kept = []
    for flat in np.argsort(-scores, None):
        box, label = divmod(flat, scores.shape[1])
        if scores[box, label] < 0.6 or len(kept) == wanted:
            break
        a = boxes[box, label]

        def overlaps(b, a=a):
            shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
            return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared) > 0.3

        if label != background and not any(
            overlaps(b) for b, _, k in kept if agnostic or k == label
        ):
            kept.append((a, scores[box, label], label))
    rows = kept + [(np.zeros(4), 0, 0)] * (wanted - len(kept))
    return [len(kept)], *zip(*rows, strict=True)


def test_efficient_nms(sweep):
    s = sweep
    for _ in range(24):
        count, wanted, agnostic, background = (
            s.pick(2, 90),
            s.pick(5, 40),
            s.int(0, 1),
            s.pick(-1, 1),
        )
        corners, scores = (
            random_boxes(s, 2, count, s.pick(1, 3)),
            s.uniform(0, s.pick(0.5, 1, 1), 2, count, 3),
        )
        each = [
            detections(
                np.broadcast_to(corners[b], (count, 3, 4)), scores[b], wanted, agnostic, background
            )
            for b in range(2)
        ]
        types = [np.int32, np.float32, np.float32, np.int32]
        outputs = [np.array(y, t) for y, t in zip(zip(*each, strict=True), types, strict=True)]
        boxes, anchors, centred, logits = corners, None, s.int(0, 1), s.int(0, 1)
        if centred:
            boxes = np.concatenate(
                [(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], -1
            )
        if centred and s.int(0, 1):
            anchors = s.uniform(10, 30, 1, count, 4)
            centre, size = anchors[:, :, None, :2], anchors[:, :, None, 2:]
            boxes = np.concatenate(
                [(boxes[..., :2] - centre) / size, np.log(boxes[..., 2:] / size)], -1
            )
        s.op(
            "EfficientNMS_TRT",
            boxes[:, :, 0] if boxes.shape[2] == 1 else boxes,
            np.log(scores / (1 - scores)) if logits else scores,
            anchors,
            outputs=4,
            oracle=[outputs],
            domain=s.pick(None, "TRT"),
            score_threshold=0.6,
            iou_threshold=0.3,
            max_output_boxes=wanted,
            background_class=s.pick(background, [background]),
            score_activation=logits,
            box_coding=centred,
            class_agnostic=agnostic,
            plugin_version="1",
        )
    s.check()


def test_a_detector_is_one_engine_for_full_and_empty_frames(sweep):
    s, node = sweep, helper.make_node
    nodes = [
        node("ReduceMax", ["scores", "one"], ["best"], keepdims=0),
        node("Greater", ["best", "half"], ["likely"]),
        node("NonZero", ["likely"], ["row"]),
        node("Squeeze", ["row", "zero"], ["found"]),
        node("Gather", ["boxes", "found"], ["candidates"]),
        node("Gather", ["best", "found"], ["confidences"]),
        node("Unsqueeze", ["candidates", "zero"], ["b"]),
        node("Unsqueeze", ["confidences", "both"], ["c"]),
        node("NonMaxSuppression", ["b", "c", "unlimited", "half"], ["triples"]),
        node("Gather", ["triples", "two"], ["kept"], axis=1),
        node("Slice", ["kept", "zero", "twenty"], ["top"]),
        node("Gather", ["candidates", "top"], ["regions"]),
        node("Mul", ["top", "zero"], ["images"]),
        node(
            "RoiAlign",
            ["features", "regions", "images"],
            ["crops"],
            output_height=2,
            output_width=2,
            spatial_scale=0.125,
        ),
        node("ReduceMean", ["crops", "one"], ["masks"]),
    ]
    feeds = [
        {
            "boxes": random_boxes(s, 200),
            "scores": s.uniform(0, high, 200, 3),
            "features": s.normal(1, 3, 12, 12),
        }
        for high in [1, 0.4, 0.51, 1]
    ]
    weights = {
        "zero": [0],
        "one": [1],
        "both": [0, 1],
        "two": 2,
        "twenty": [20],
        "unlimited": [2**63 - 1],
        "half": np.float32(0.5),
    }
    model = make_model(
        nodes, feeds[0] | {n: Weight(w) for n, w in weights.items()}, ["regions", "masks"], 18
    )
    s.engine(model, feeds, tolerance=1e-4)


def test_scatters_of_expanded_indices(sweep):
    s, node = sweep, helper.make_node
    for count, reduction in [(5, "none"), (12, "add"), (900, "none"), (900, "add")]:
        nodes = [
            node("Expand", ["line", "shape"], ["indices"]),
            node("ScatterElements", ["x", "indices", "updates"], ["y"], reduction=reduction),
        ]
        feed = {
            "x": s.normal(200, 4, 3),
            "line": s.integers(0, 199, count, 1, 3),
            "updates": s.normal(count, 3, 3),
        }
        s.model(make_model(nodes, feed | {"shape": Weight([count, 3, 3])}, ["y"], 18), [feed])
    s.check()


def test_a_size_that_is_checked_leaves_its_neighbours_fixed(sweep):
    model = parse("""g (float[30, 4] boxes, float[30] scores) => (kept) {
        zero = Constant<value_float = 0.0>()  likely = Greater(scores, zero)
        some = Compress(scores, likely)  n = Shape(some)  best, order = TopK(some, n)
        rows = Gather(boxes, order)  shape = Shape(rows)  same = Reshape(rows, shape)
        first = Constant<value_ints = [0]>()  b = Unsqueeze(same, first)
        c = Unsqueeze(best, first)  d = Unsqueeze(c, first)  kept = NonMaxSuppression(b, d, n) }""")
    feeds = [{"boxes": random_boxes(sweep, 30), "scores": sweep.normal(30) - k} for k in [0, 1]]
    sweep.engine(model, feeds)


def test_unpooling_undoes_a_pool_of_an_odd_size(sweep):
    model = parse("""g (float[2, 3, 7, 5] x) => (y) {
        p, at = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)  shape = Shape(x)
        y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(p, at, shape) }""")
    sweep.model(model, [{"x": sweep.normal(2, 3, 7, 5)}])
    sweep.check()


def test_an_assignment_to_a_slice_needs_no_table(sweep, reprise):
    s, x = sweep, sweep.normal(5, 6, 7)
    for turn in range(24):
        axes = [np.arange(n)[s.int(0, 2) : s.int(3, n) : s.int(1, 3)] for n in x.shape]
        places = np.stack(np.meshgrid(*axes[: s.int(1, 3)], indexing="ij"), -1)
        if turn % 4 == 3:  # No slice: out of order, or with a place moved.
            places = places[::-1].copy()
            places.reshape(-1)[s.int(0, places.size - 1)] = 4
        updates = s.normal(*places.shape[:-1], *x.shape[places.shape[-1] :])
        reduction = "add" if turn % 4 == 3 else s.pick("none", "add", "max")
        s.op("ScatterND", x, Weight(places), updates, reduction=reduction)
    s.check()
    places = np.stack(np.meshgrid(range(100), range(3, 90), indexing="ij"), -1)
    node = helper.make_node("ScatterND", ["x", "places", "new"], ["y"])
    inputs = {"x": s.normal(100, 100), "places": Weight(places), "new": s.normal(100, 87)}
    report = reprise.json("inspect", saved(make_model([node], inputs, ["y"], 21), s.folder))
    assert not [buffer for buffer in report["resources"] if buffer["kind"] == "weight"]
