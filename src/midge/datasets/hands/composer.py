"""The composition steps for hands: rendered people, palms on arms, cut-outs, shirts and lamps."""

from dataclasses import dataclass

import numpy as np

from midge.core.arrays import Gray
from midge.core.boxes import compute_areas
from midge.datasets.augment import composite_over
from midge.datasets.frame_composer import FrameComposer
from midge.datasets.hands.cut_outs import paste_cut_out
from midge.datasets.hands.gestures import MIN_GESTURE_HEIGHT_PX
from midge.datasets.hands.lamps import add_lamps
from midge.datasets.hands.rendered_people import POSES
from midge.datasets.hands.shirts import draw_shirt
from midge.datasets.image_cache import ImageCache
from midge.datasets.labelled_frame import NEGATIVE, NEUTRAL, POSITIVE, LabelledFrame
from midge.datasets.paste import paste_crop
from midge.datasets.samples import PALM, Label

RENDERED_FRACTION = 0.28
MIN_LOW_CONTRAST_HEIGHT_PX = 32
"""A smaller hand with its background's gray level is indistinguishable from clutter."""
_SWAP_PROBABILITIES = {NEUTRAL: 0.7, POSITIVE: 0.35}
_MAX_SWAP_GROWTH = 1.5


@dataclass(frozen=True)
class HandFrameComposer(FrameComposer):
    """A `FrameComposer` whose crops are hands."""

    people: ImageCache
    """The result of `render_people`."""
    is_palm_class: bool
    """Lamps and shirts are drawn only for palms, since another class may look like them."""

    def _sample_scene(self, selector: float, rng: np.random.Generator) -> LabelledFrame:
        if selector < RENDERED_FRACTION and len(self.people):
            return self._sample_rendered_person(rng)
        return super()._sample_scene(selector, rng)

    def _sample_rendered_person(self, rng: np.random.Generator) -> LabelledFrame:
        people = self.people
        # Distant palms are the hardest, so some draws take the smallest of three.
        candidates = rng.integers(len(people), size=3 if rng.random() < 0.3 else 1).tolist()
        rows = np.array([people.get_metadata(index) for index in candidates])
        is_palm = rows[:, 4] == POSES.index(PALM)
        choice = np.where(is_palm, compute_areas(rows[:, :4]), np.inf).argmin()
        image, alpha = people.get_planes(candidates[choice])
        box, pose = rows[choice, :4], POSES[int(rows[choice, 4])]
        if alpha.min() < 255:
            image = composite_over(image, alpha, self.images.sample_background(rng))
        frame = LabelledFrame(image.copy(), np.zeros((0, 4)), [])
        role = self.images.get_role(Label((0, 0, 1, 1), pose == PALM, pose), box[3] - box[1])
        if role != NEGATIVE:
            frame.add_box(box[None], role)
        return frame.mirror_horizontally() if rng.random() < 0.5 else frame

    def _paste_crops(self, frame: LabelledFrame, rng: np.random.Generator) -> None:
        self._swap_hands(frame, rng)
        super()._paste_crops(frame, rng)

    def _swap_hands(self, frame: LabelledFrame, rng: np.random.Generator) -> None:
        """Paste crops over the raised hands in `frame`, which gives the crops a context."""
        width, height = self.images.size
        for index, role in enumerate(frame.roles):
            x0, y0, x1, y1 = frame.boxes[index]
            x, y = (x0 + x1) / 2, (y0 + y1) / 2
            is_visible, is_upright = 0 <= x < width and 0 <= y < height, y1 - y0 > 0.9 * (x1 - x0)
            probability = _SWAP_PROBABILITIES.get(min(role, POSITIVE), 0)
            if is_visible and is_upright and rng.random() < probability:
                (crop, _), crop_role = self._sample_crop(rng)
                # A narrower crop would leave fingers of the original gesture in view.
                covering_px = max(y1 - y0, 0.9 * (x1 - x0) * len(crop) / crop.shape[1])
                is_unresolved = crop_role != POSITIVE and covering_px < MIN_GESTURE_HEIGHT_PX
                if covering_px > _MAX_SWAP_GROWTH * (y1 - y0) or is_unresolved:
                    continue
                skin_level = frame.pixels[int(y) : int(y + (y1 - y0) / 4) + 1, int(x)].mean()
                height_px = covering_px * rng.uniform(1.0, 1.15)
                level = float(skin_level) * rng.uniform(0.9, 1.15) if rng.random() < 0.6 else None
                (box,) = paste_crop(frame.pixels, crop, (x, y), height_px, rng, level)
                frame.boxes[index], frame.roles[index] = box, crop_role

    def _paste_object(
        self,
        frame: LabelledFrame,
        planes: Gray,
        role: int,
        centre_px: tuple[float, float],
        height_px: float,
        rng: np.random.Generator,
    ) -> None:
        crop, alpha = planes
        is_large_palm = self.is_palm_class and height_px > MIN_LOW_CONTRAST_HEIGHT_PX
        low_contrast = is_large_palm and rng.random() < 0.5
        if low_contrast and rng.random() < 0.5:
            pattern = self.images.sample_background(rng)
            draw_shirt(frame.pixels, centre_px, height_px, pattern, frame.boxes, rng)
            if rng.random() < 0.25:  # A shirt alone must not predict a palm.
                return
        if alpha.min() < 255 and rng.random() < 0.75:
            is_raised = role != POSITIVE or rng.random() < 0.9  # A lowered palm is a negative.
            box = paste_cut_out(
                frame.pixels, crop, alpha, centre_px, height_px, rng, is_raised, low_contrast
            )
            frame.add_box(box, role if is_raised else NEGATIVE)
        else:
            super()._paste_object(frame, planes, role, centre_px, height_px, rng)

    def _augment_lighting(self, frame: LabelledFrame, rng: np.random.Generator) -> None:
        super()._augment_lighting(frame, rng)
        if self.is_palm_class and rng.random() < 0.2:
            frame.pixels = add_lamps(frame.pixels, frame.boxes, rng)
