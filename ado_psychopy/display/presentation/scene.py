"""Drawing of a trial: its patches, location markers, feedback and progress bar."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
from psychopy import visual

from ado_psychopy.display.presentation.exposure import FrameModulation
from ado_psychopy.display.presentation.labels import Label
from ado_psychopy.display.presentation.patches import PatchRenderer
from ado_psychopy.display.presentation.texts import Texts
from ado_psychopy.display.presentation.views import Views
from ado_psychopy.display.rendering.geometry import project_to_screen
from ado_psychopy.display.rendering.markers import Lines, build_ellipse, build_segments
from ado_psychopy.display.window import crop_profile_to_window
from ado_psychopy.models.responses.forced_choice import DONT_KNOW
from ado_psychopy.session.display_profile import DisplayProfile
from ado_psychopy.session.events import Trial
from ado_psychopy.session.protocol.protocol import Condition, Protocol
from ado_psychopy.tasks.base import Patch
from ado_psychopy.utils.arrays import Array

# Marker code divided by background code. Markers darken with the stimulus envelope, which cues the
# onset of a subthreshold stimulus, and lighten to request the response.
_IDLE_CODE_RATIO, _STIMULUS_CODE_RATIO, _RESPONSE_CODE_RATIO = 0.85, 0.55, 1.25
_BAR_WIDTH = 0.2
_CUE_LINE_WIDTH = 0.008
_CROSS = np.array([[(-1, 0), (1, 0)], [(0, -1), (0, 1)]])
_FEEDBACK_MARKS = {
    True: (0.03 * build_segments([(-1, 0), (-0.3, -0.7), (1, 0.8)]), (0, 110, 0)),
    False: (0.02 * _CROSS @ ((1, 1), (-1, 1)), (170, 0, 0)),
}
_SLOT_WIDTH = 0.08  # of a row's typed answers and feedback, in window heights
# Keeps the underline far enough from a small letter not to mask it.
_MIN_UNDERLINED_SIZE_DEG = 0.7
_HIT_RADIUS_RATIO = 1.2  # in circle radii: accepts a touch slightly outside the circle


class TrialScene:
    """Call `load_row` before each row. Only the patches depend on the targets."""

    def __init__(
        self,
        window: visual.Window,
        display: DisplayProfile,
        protocol: Protocol,
        texts: Texts,
        views: Views,
    ) -> None:
        self._window, self._display, self._protocol, self._texts = window, display, protocol, texts
        self._task_definition = definition = protocol.task.definition
        self._views, self._background_code = views, display.background_code
        self._patch_renderer = PatchRenderer(window, views)
        self._min_frequency_by_condition: dict[str, float] = {}
        self._cross = Lines(window, 0.012 * _CROSS, 0.003)
        self._left = left = 0.02 - views.width / 2
        self._progress_track = self._create_bar(1)
        self._counter_label = Label(window, (left, -0.455), 0.024, align="left", texts=texts)
        self._interval_labels: list[Label] = []
        self._legend = Label(
            window, (0, 0.465), 0.028, max_height=0.06, width=views.width, texts=texts
        )
        self._guess_request_label = Label(
            window, (0, 0.465), 0.034, max_height=0.06, width=views.width, texts=texts
        )
        if DONT_KNOW in definition.control_keys:
            self._guess_request_label.set_text(
                texts.format_text(f"{definition.name}_guess_request", protocol.task.key_bindings)
            )
        if protocol.task.confidence_actions:
            self._confidence_label = Label(
                window, (0, 0.42), 0.04, max_height=0.12, width=views.width, texts=texts
            )
            self._confidence_label.set_text(texts.format_confidence_request(protocol.task))
        self._response_labels: list[Label] = []
        if definition.row_length > 1:
            self._legend.set_text(
                texts.format_text(f"{definition.name}_legend", protocol.task.key_bindings)
            )
            self._response_labels = [
                Label(window, (0, 0), 0.05) for _ in range(definition.row_length)
            ]
            self._response_labels[0].set_text(
                "".join(definition.default_answer_keys) + "?"
            )  # loads the glyphs before any trial

    def load_row(self, row: Sequence[Trial]) -> None:
        trial, self._row_length = row[0], len(row)
        display = self._display.replace_background(trial.presentation.background_cd_m2)
        self._background_code = display.background_code
        for label in (self._counter_label, self._legend):
            label.set_code(self._background_code * _STIMULUS_CODE_RATIO)
        self._has_outlines = trial.presentation.marker_ring
        self._patch_renderer.load_row(row, display)
        self.interval_count = 1 + max(patch.interval for patch in trial.patches)
        if self._response_labels:
            self._build_underlines([row_trial.patch for row_trial in row])
        else:
            self._build_circles(trial)
        self.set_typed_responses([])
        completed_count, remaining_count = (
            trial.progress.completed_count,
            trial.progress.most_remaining,
        )
        self._progress_bar = self._create_bar(
            completed_count / max(completed_count + remaining_count, 1)
        )
        name = "practice" if trial.practice else "remaining"
        self._counter_label.set_text(self._texts.format_text(name, {}, remaining=remaining_count))
        # Draw once before the onset, because the first draw generates image and noise textures.
        for interval in range(self.interval_count):
            self.draw_stimulus(FrameModulation(), interval)
        self._window.clearBuffer()

    def set_typed_responses(self, answers: Sequence[str], is_guess_requested: bool = False) -> None:
        self._header_label = self._guess_request_label if is_guess_requested else self._legend
        characters = ["?" if answer == DONT_KNOW else answer for answer in answers]
        characters += ["_"] * (self._row_length - len(characters)) + [""] * len(
            self._response_labels
        )
        for index, label in enumerate(self._response_labels):
            label.set_text(characters[index], (self._compute_slot_x(index), -0.46))

    def find_response_at(self, position_px: tuple[float, float]) -> str | None:
        """Return the response whose circle contains `position_px` (from the window's centre)."""
        point = np.divide(position_px, self._window.frameBufferSize[1])
        distance_by_response = {
            answer: float(np.hypot(*(point - centre) / radii))
            for answer, (centre, radii) in self._circles.items()
        }
        nearest = min(distance_by_response, key=distance_by_response.__getitem__)
        return nearest if distance_by_response[nearest] <= _HIT_RADIUS_RATIO else None

    def draw_stimulus(self, modulation: FrameModulation, interval: int = 0) -> None:
        self._patch_renderer.draw(modulation, interval)
        if self.interval_count > 1:
            self._views.draw_overlay(self._interval_labels[interval].draw)
        self._draw_markers(
            _IDLE_CODE_RATIO + (_STIMULUS_CODE_RATIO - _IDLE_CODE_RATIO) * modulation.envelope
        )

    def draw_blank(self, state: Literal["idle", "response"] = "idle") -> None:
        self._draw_markers(_IDLE_CODE_RATIO if state == "idle" else _RESPONSE_CODE_RATIO)

    def draw_confidence_request(self) -> None:
        self.draw_blank()
        self._views.draw_overlay(self._confidence_label.draw)

    def draw_cue(self) -> None:
        self._draw_markers(_IDLE_CODE_RATIO)
        self._views.draw_overlay(partial(self._cue.draw, 0))

    def draw_feedback(self, correct: Sequence[bool]) -> None:
        self._draw_markers(_IDLE_CODE_RATIO, draws_cross=False)
        for index, is_correct in enumerate(correct):
            endpoints, colour = _FEEDBACK_MARKS[is_correct]
            mark = Lines(
                self._window, endpoints + np.array([self._compute_slot_x(index), 0]), 0.008
            )
            self._views.draw_overlay(partial(mark.draw, colour))

    def _draw_markers(self, code_ratio: float, draws_cross: bool = True) -> None:
        self._views.draw_fusion_frames(self._background_code)
        self._views.draw_overlay(partial(self._draw_view_markers, code_ratio, draws_cross))

    def _draw_view_markers(self, code_ratio: float, draws_cross: bool) -> None:
        if self._has_outlines:
            self._outlines.draw(self._background_code * code_ratio)
        if self._protocol.task.progress_bar:
            self._progress_track.draw(self._background_code * _IDLE_CODE_RATIO)
            self._progress_bar.draw(self._background_code * _STIMULUS_CODE_RATIO)
            self._counter_label.draw()
        for label in (self._header_label, *self._response_labels):
            label.draw()
        if draws_cross and self._has_cross:
            self._cross.draw(0)

    def _build_underlines(self, patches: list[Patch]) -> None:
        lines = []
        for patch in patches:
            centre, radii = self._compute_ellipse(
                patch.position_deg, max(patch.size_deg, _MIN_UNDERLINED_SIZE_DEG)
            )
            lines.append(centre + radii * [(-0.55, -1), (0.55, -1)] - (0, 0.004))
        self._outlines, self._has_cross = Lines(self._window, lines, 0.003), False

    def _build_circles(self, trial: Trial) -> None:
        """Size the circles for the condition's largest patch, so they do not cue the frequency."""
        presentation, definition = trial.presentation, self._task_definition
        min_frequency_cpd = self._get_min_frequency_cpd(trial.condition)
        size_deg = definition.build_row_patches(min_frequency_cpd, presentation, 1)[0].size_deg
        position_by_response = {
            answer: definition.build_target_patch(
                trial.stimulus, answer, presentation, trial.slot
            ).position_deg
            for answer in definition.default_answer_keys
        }
        ellipse_by_position = {
            position_deg: self._compute_ellipse(position_deg, size_deg)
            for position_deg in position_by_response.values()
        }
        self._circles = {
            answer: ellipse_by_position[position_deg]
            for answer, position_deg in position_by_response.items()
        }
        outlines = np.concatenate(
            [build_ellipse(*circle) for circle in ellipse_by_position.values()]
        )
        self._outlines = Lines(self._window, outlines, 0.002)
        if cue_positions := presentation.list_cue_positions(list(ellipse_by_position)):
            rings = [
                build_ellipse(*self._compute_ellipse(position, size_deg))
                for position in cue_positions
            ]
            self._cue = Lines(self._window, np.concatenate(rings), _CUE_LINE_WIDTH)
        self._has_cross = self._protocol.requires_fixation(trial.condition)
        if self.interval_count > 1:
            self._position_interval_labels(*ellipse_by_position[trial.patch.position_deg])

    def _position_interval_labels(self, centre: Array, radii: Array) -> None:
        """Arrange the labels left to right above the circle, matching two intervals' arrow keys."""
        x_offset = 0.74 * radii[0] + 0.03
        height = x_offset if self.interval_count == 2 else radii[1] + 0.03
        while len(self._interval_labels) < self.interval_count:
            self._interval_labels.append(Label(self._window, (0, 0), 0.05))
        for index, side in enumerate(np.linspace(-1, 1, self.interval_count)):
            self._interval_labels[index].set_text(
                str(index + 1), (centre[0] + side * x_offset, centre[1] + height)
            )

    def _get_min_frequency_cpd(self, condition: Condition) -> float:
        if condition.name not in self._min_frequency_by_condition:
            display = crop_profile_to_window(self._window, self._display)
            candidates = display.select_candidate_stimuli(self._protocol, condition)
            self._min_frequency_by_condition[condition.name] = candidates.frequencies_cpd[0]
        return self._min_frequency_by_condition[condition.name]

    def _compute_ellipse(
        self, position_deg: tuple[float, float], size_deg: float
    ) -> tuple[Array, Array]:
        """Return a patch's centre and radii, in window heights."""
        height_px = self._window.frameBufferSize[1]
        centre_px, degrees_to_pixels = project_to_screen(self._display, position_deg)
        return centre_px / height_px, np.diag(degrees_to_pixels) * size_deg / 2 / height_px

    def _compute_slot_x(self, index: int) -> float:
        return (index - (self._row_length - 1) / 2) * _SLOT_WIDTH

    def _create_bar(self, fraction: float) -> Lines:
        endpoints = [(self._left, -0.48), (self._left + fraction * _BAR_WIDTH, -0.48)]
        return Lines(self._window, build_segments(endpoints), 0.008)
