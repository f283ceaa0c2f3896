"""What depth sensors do to a clean image: time of flight, structured light and stereo."""

from typing import NamedTuple

import cv2
import numpy as np
from numba import njit

from dspdh_ros.geometry import Array
from dspdh_ros.simulation.matching import Matcher, match, random_matcher
from dspdh_ros.simulation.props import between

SENSORS = ("tof", "structured", "stereo", "coarse_stereo", "matched")
"""Coarse stereo is stereo on glossy, plain surfaces such as a robot's: flattened, wavy and biased. Those four imitate
a camera's faults, whereas the last runs a real stereo matcher."""
_FAR = np.float32(1000)
_MERGED = 0.12
"""The step in disparity, in 1/m, below which coarse stereo runs two surfaces together: 20 cm at 1.3 m."""


class Sensor(NamedTuple):
    """One device's faults. Angles stand for sizes in the image, so that they hold at any resolution."""

    jitter: float
    """Radians by which a pixel's ray strays, each on its own."""
    wobble: float
    """Radians by which whole patches stray."""
    swell: float
    """Radians by which near things grow."""
    blur: float
    """Radians over which depth is smoothed."""
    grain: float
    """White noise in metres, at 2 m."""
    waves: float
    """Smooth error in metres, at 2 m."""
    growth: float
    """The power of range by which both grow."""
    edge_loss: float
    flying: float
    grazing: float
    """Surfaces whose slope exceeds this return nothing."""
    baseline: float
    """Metres from the lens to the projector or second lens, which casts a shadow."""
    step: float
    """Disparity step, in 1/m."""
    pepper: float
    blotches: float
    dark_parts: float
    """Share of the scene's parts that return poorly."""
    reach: float
    flattening: float = 0.0
    """Radians over which disparity is averaged. That flattens round links, and merges them with a near background."""
    disparity_bias: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """The error of the stereo calibration, in 1/m: at the image's centre, and per radian across and down."""
    gloss: float = 0.0
    """The spread of the logarithm of a factor on `waves` that differs from part to part. Glossy ones match poorly."""
    on_planes: float = 1.0
    """The factor on `waves` for parts that fill much of the image. Matching favours planes, so walls are smooth."""
    matcher: Matcher | None = None
    """If it is set, the depth comes from this matcher, and of the faults above only the flattening applies."""


def random_sensor(rng: np.random.Generator, kind: str | None = None, harsh: bool = True) -> Sensor:
    """A sensor of one of `SENSORS`, or of any of the first four. `harsh` widens its faults to the worst ones seen."""
    kind = kind or SENSORS[rng.choice(4, p=(0.3, 0.15, 0.25, 0.3))]
    level = between(rng, 0.3, 1.6) if harsh else between(rng, 0.4, 0.8)

    def up_to(most: float, chance: float = 1.0) -> float:
        return most * level * rng.random() * (rng.random() < chance)

    sensor = Sensor(
        jitter=up_to(0.002),
        wobble=up_to(0.001),
        swell=0.0,
        blur=0.0,
        grain=0.001 + up_to(0.006),
        waves=up_to(0.005),
        growth=1.2,
        edge_loss=up_to(1.0, 0.8),
        flying=up_to(0.7, 0.7),
        grazing=between(rng, 3, 14) / level,
        baseline=up_to(0.08, 0.6) * rng.choice((-1, 1)),
        step=0.0,
        pepper=up_to(0.1 if harsh else 0.005, 0.25),
        blotches=up_to(0.12 if harsh else 0.02, 0.5),
        dark_parts=up_to(0.25, 0.5 * harsh),
        reach=between(rng, 4.5, 10),
    )
    if kind == "tof":
        return sensor
    if kind == "matched":
        return sensor._replace(matcher=random_matcher(rng, harsh))
    baseline = between(rng, 0.04, 0.1) * rng.choice((-1, 1))
    if kind == "structured":
        sensor = sensor._replace(wobble=up_to(0.0025), swell=up_to(0.003), step=between(rng, 0.001, 0.003))
        return sensor._replace(grain=up_to(0.003), growth=2.0, flying=0.0, baseline=baseline)
    sensor = sensor._replace(
        jitter=up_to(0.0008),
        wobble=0.0005 + up_to(0.003),
        swell=0.001 + up_to(0.009),
        blur=0.004 + up_to(0.012),
        grain=up_to(0.003),
        waves=0.003 + up_to(0.022),
        growth=2.0,
        edge_loss=up_to(0.7, 0.5),
        flying=up_to(0.8, 0.5),
        grazing=between(rng, 8, 40),
        baseline=baseline * (rng.random() < 0.85),
        step=up_to(0.001),
    )
    if kind == "stereo":
        return sensor
    # The makers of such cameras state errors of up to 2% at 2 m, which is 0.01/m of disparity.
    centre, across, down = rng.normal(0, 0.005, 3)
    return sensor._replace(
        wobble=between(rng, 0.001, 0.004),
        swell=between(rng, 0.0005, 0.011),
        waves=between(rng, 0.008, 0.036),
        flattening=between(rng, 0.005, 0.03),
        gloss=between(rng, 0.1, 0.5),
        on_planes=between(rng, 0.3, 1) ** 2,
        disparity_bias=(centre, across, down),
    )


def filtered(rng: np.random.Generator, sensor: Sensor) -> Sensor:
    """A stereo camera behind its driver's edge-preserving filter, which makes walls smooth and round links flat."""
    return sensor._replace(
        flattening=between(rng, 0.025, 0.07),
        grain=0.3 * sensor.grain,
        gloss=max(sensor.gloss, 0.3),
        on_planes=0.5 * sensor.on_planes,
    )


def sense(depth: Array, instance: Array, focal: float, sensor: Sensor, rng: np.random.Generator) -> Array:
    """A reading (float32 metres, 0 for none) of clean depth taken with a focal length in pixels."""
    if sensor.matcher:
        depth = match(depth, instance, focal, sensor.matcher, rng)
        return _flattened(depth, focal, sensor) if sensor.flattening else depth
    height, width = depth.shape

    def field(size: float) -> Array:
        """Smooth noise of about unit spread, with features of `size` radians."""
        cell = max(size * focal, 2.0)
        coarse = rng.standard_normal((int(height / cell) + 2, int(width / cell) + 2), np.float32)
        return cv2.resize(coarse * np.float32(1.4), (width, height))

    across, down, patches = field(0.02), field(0.02), field(between(rng, 0.02, 0.15))
    if sensor.swell:
        depth = _swollen(depth, sensor.swell * focal, field(0.04))
    if sensor.blur * focal > 1:
        depth = cv2.medianBlur(depth, 3 if sensor.blur * focal < 2.5 else 5)
    if sensor.flattening:
        depth = _flattened(depth, focal, sensor)
    # Each part gives out where the patch field passes its own threshold.
    dark = rng.random(256) < sensor.dark_parts
    usual = 3.2 - 14 * sensor.blotches if sensor.blotches else 9.0
    thresholds = np.where(dark, rng.uniform(-1, 1.5, 256), usual).astype(np.float32)
    waves = field(between(rng, 0.02, 0.08) if sensor.swell else between(rng, 0.05, 0.4))
    if sensor.gloss:
        parts, factors = instance & 255, rng.lognormal(0.5 * sensor.gloss, sensor.gloss, 256)
        factors[np.bincount(parts.ravel(), minlength=256) > 0.04 * parts.size] *= sensor.on_planes
        waves *= factors.astype(np.float32)[parts]
    seed = np.uint64(rng.integers(1, 2**63))
    return _read(depth, instance, np.float32(focal), sensor, across, down, waves, patches, thresholds, seed)


def _swollen(depth: Array, pixels: float, field: Array) -> Array:
    """Block matching gives a window the depth of the near thing in it, by an amount that varies."""
    far, whole = np.where(depth > 0, depth, _FAR), int(pixels)
    thin, thick = (
        cv2.erode(far, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * r + 1, 2 * r + 1))) if r else far
        for r in (whole, whole + 1)
    )
    grown = np.where(field < 3.5 * (pixels - whole - 0.5), thick, thin)
    # Surfaces keep their own depth; only their outlines move.
    return np.where((grown < far * np.float32(0.96)) & (grown < _FAR), grown, depth)


def _flattened(depth: Array, focal: float, sensor: Sensor) -> Array:
    """Depth from a disparity that is averaged over a window, and offset by the calibration's error."""
    (height, width), (centre, across, down) = depth.shape, sensor.disparity_bias
    disparity, reach = 1 / np.where(depth > 0, depth, _FAR), sensor.flattening * focal
    disparity = _average_rows(_average_rows(disparity, reach).T.copy(), reach).T
    rows, columns = ((np.arange(size, dtype=np.float32) - size / 2) / np.float32(focal) for size in (height, width))
    disparity = disparity + (np.float32(centre) + np.float32(across) * columns + np.float32(down) * rows[:, None])
    return np.ascontiguousarray(np.where((depth > 0) & (disparity > 0), 1 / disparity, 0), np.float32)


@njit(cache=True, nogil=True, fastmath=True)
def _average_rows(disparity: Array, reach: float) -> Array:
    """Average along each row over `reach` pixels to either side, but not across a large step in disparity."""
    out, width = np.empty_like(disparity), disparity.shape[1]
    offsets = np.rint(np.linspace(-reach, reach, 9)).astype(np.int64)
    for row in range(len(disparity)):
        for column in range(width):
            own, total, mass = disparity[row, column], 0.0, 0.0
            for offset in offsets:
                other = disparity[row, min(max(column + offset, 0), width - 1)]
                weight = max(1 - abs(other - own) / _MERGED, 0.0)
                total, mass = total + weight * other, mass + weight
            out[row, column] = total / mass
    return out


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _read(
    depth: Array,
    instance: Array,
    focal: np.float32,
    sensor: Sensor,
    across: Array,
    down: Array,
    waves: Array,
    patches: Array,
    thresholds: Array,
    state: np.uint64,
) -> Array:
    height, width = depth.shape
    out = np.zeros((height, width), np.float32)
    wobble, jitter = sensor.wobble * focal, sensor.jitter * focal * 3.5
    disparity, side = abs(sensor.baseline) * focal, 1 if sensor.baseline > 0 else -1
    for row in range(height):
        horizon = -1e9
        for count in range(width):
            column = count if side > 0 else width - 1 - count
            state ^= state << np.uint64(13)  # xorshift: one word gives all of a pixel's random numbers
            state ^= state >> np.uint64(7)
            state ^= state << np.uint64(17)
            u = int(column + 0.5 + across[row, column] * wobble + (_dice(state, 0) - 0.5) * jitter)
            v = int(row + 0.5 + down[row, column] * wobble + (_dice(state, 1) - 0.5) * jitter)
            u, v = min(max(u, 1), width - 2), min(max(v, 1), height - 2)
            z = depth[v, u]
            if z < 0.15 or z > sensor.reach:
                continue
            inverse = 1 / z
            # Seen from the projector, a pixel is in shadow if an earlier one already lay further along.
            along = count + disparity * inverse
            if along < horizon - 0.5:
                continue
            horizon = max(horizon, along)
            left, right, up, low = depth[v, u - 1] - z, depth[v, u + 1] - z, depth[v - 1, u] - z, depth[v + 1, u] - z
            slope = max(min(abs(left), abs(right)), min(abs(up), abs(low))) * focal * inverse
            if (
                (patches[row, column] > thresholds[instance[v, u] & 255])
                | (_dice(state, 2) < sensor.pepper)
                | (slope > sensor.grazing * (0.7 + 0.6 * _dice(state, 3)))
            ):
                continue
            if max(abs(left), abs(right), abs(up), abs(low)) > 0.03 * z + 2 * slope * z / focal:
                if _dice(state, 3) < sensor.edge_loss:
                    continue
                gap = left + right if abs(left + right) > abs(up + low) else up + low
                if _dice(state, 4) < sensor.flying and abs(gap) < 0.9 * z:
                    z += gap * _dice(state, 5) * 0.6
            growth = 0.25 * z * z * (sensor.growth - 1) + 0.5 * z * (2 - sensor.growth)
            grain = (_dice(state, 5) + _dice(state, 6) + _dice(state, 7) - 1.5) * 2
            z += growth * (sensor.grain * grain + sensor.waves * waves[row, column])
            if sensor.step > 1e-5:
                z = 1 / (np.floor(1 / (z * sensor.step) + 0.5) * sensor.step)
            out[row, column] = z
    return out


@njit(cache=True, inline="always")
def _dice(state: np.uint64, index: int) -> float:
    return (int((state >> np.uint64(8 * index)) & np.uint64(255)) + 0.5) / 256
