import numpy as np
import pytest

from ado_psychopy.population.kernels import build_kernels, compute_interpolation_weights


def test_kernels_are_smooth_for_numbers_and_exchangeable_for_labels():
    kernels = build_kernels(
        [{"hz": hz, "cue": cue, "label": f"{cue}{hz}"} for cue in "abc" for hz in (0, 4, 8)]
    )
    assert list(kernels) == ["hz", "cue"]
    assert 1 > kernels["hz"][0, 1] > kernels["hz"][0, 2] > 0
    assert kernels["cue"][0, 3] == kernels["cue"][0, 6] == 0
    assert list(build_kernels([{"label": "a", "hz": 1}, {"label": "b", "hz": 1}])) == ["label"]


def build_kernel(name, values):
    return build_kernels([{name: value} for value in values])[name]


@pytest.mark.parametrize(
    "name", ["luminance_cd_m2", "size_deg", "planned_duration_s", "flicker_hz"]
)
def test_equal_ratios_have_equal_correlation_on_logarithmic_scale(name):
    kernel = build_kernel(name, [0.2, 2, 3, 30, 2000])
    assert kernel[0, 1] == pytest.approx(kernel[2, 3])
    assert kernel[1, 2] > kernel[0, 1] > kernel[3, 4]


@pytest.mark.parametrize(("name", "period"), [("polar_angle_deg", 360), ("orientation_deg", 180)])
def test_angles_are_periodic(name, period):
    kernel = build_kernel(name, [0, 10, period / 2, period - 10])
    assert kernel[0, 3] == pytest.approx(kernel[0, 1])
    assert kernel[0, 3] > 2 * kernel[0, 2]
    assert np.linalg.eigvalsh(build_kernel(name, range(0, 360, 15))).min() > -1e-9


@pytest.mark.parametrize("name", ["log_luminance", "visual_angle_deg", "phase"])
def test_ambiguous_names_have_no_special_scale(name):
    assert build_kernel(name, [1, 2, 4]) == pytest.approx(build_kernel("x", [1, 2, 4]))


def test_interpolation_weights_select_nearest_levels_of_same_category():
    planned = [{"cue": cue, "x": x} for cue in "ab" for x in (0, 1, 2)]
    (weights,) = compute_interpolation_weights([*planned, {"cue": "b", "x": 1.25}], len(planned))
    assert weights == pytest.approx([0, 0, 0, 0, 0.75, 0.25], abs=0.01)
