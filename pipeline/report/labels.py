"""Labels for points, placed so that they cover no point, line or other label."""

from collections.abc import Iterable
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from pipeline.report.style import GREY, Axes, Figure

# Where a point's label may go: (across, up) in points, nearest first.
NEAR = 3  # a label further away gets a line to its point
CORNERS = ((0, -1), (0, 1), (-1, -1), (1, 1), (1, -1), (-1, 1))
PLACES = [(across * far, up * far) for far in (NEAR, 7, 12, 18) for across, up in CORNERS]

NO_BOX = {"boxstyle": "square,pad=0", "facecolor": "none", "edgecolor": "none"}  # so that the line reaches the text


def label_points(figure: Figure, named: Iterable[tuple[Axes, pd.DataFrame]], **options: Any) -> None:
    """Writes each point's index beside it, where there is room. Call it last: it fixes the layout."""
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    renderer = FigureCanvasAgg(figure).get_renderer()
    options = {"fontsize": 0.75 * matplotlib.rcParams["font.size"], "color": GREY} | options
    for ax, points in named:
        centres, radius = ax.transData.transform(points.to_numpy()), 2 * figure.dpi / 72
        taken, lines = [Bbox([centre - radius, centre + radius]) for centre in centres], _drawn_lines(ax)
        for number, (name, point) in enumerate(zip(points.index, points.to_numpy())):
            for across, up in PLACES:
                side: dict[str, Any] = {
                    "ha": ("center", "left", "right")[np.sign(across)],
                    "va": "bottom" if up > 0 else "top",
                }
                if far := abs(up) > NEAR:
                    side["arrowprops"] = {
                        "arrowstyle": "-",
                        "color": GREY,
                        "linewidth": 0.3,
                        "shrinkA": 0,
                        "shrinkB": 2,
                    }
                text = ax.annotate(name, point, (across, up), textcoords="offset points", bbox=NO_BOX, **side | options)
                text.update_positions(renderer)
                box = Text.get_window_extent(text, renderer).padded(0.5)  # without the line
                inside = ax.bbox.count_contains(box.corners()) == 4
                nearest = np.linalg.norm(centres - centres.clip(box.min, box.max), axis=1).argmin() == number
                crossed = box.count_overlaps(taken) or any(line.intersects_bbox(box, filled=False) for line in lines)
                if inside and (far or nearest) and not crossed:
                    taken.append(box)
                    lines.append(Path([centres[number], centres[number].clip(box.min, box.max)]))
                    break
                text.remove()


def _drawn_lines(ax: Axes) -> list[Path]:
    """The paths of its curves and error bars, in pixels."""
    curves = [
        line.get_transform().transform_path(line.get_path()) for line in ax.lines if line.get_linestyle() != "None"
    ]
    bars = [bar for drawn in ax.collections if isinstance(drawn, LineCollection) for bar in drawn.get_paths()]
    return curves + [ax.transData.transform_path(bar) for bar in bars]
