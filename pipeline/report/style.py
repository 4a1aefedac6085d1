"""One colour-blind-safe style for every figure."""

import io
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

__all__ = ["Axes", "Figure"]

WIDTH = 6.93  # inches: the text width of the page
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]  # Okabe and Ito
MARKERS = "os^Dv<>P"
GREY = "#666666"

THEME = {
    **dict.fromkeys(["font.size", "axes.labelsize", "axes.titlesize"], 8),
    **dict.fromkeys(["xtick.labelsize", "ytick.labelsize", "legend.fontsize", "legend.title_fontsize"], 7),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a class named $x_1$ stays text
}


@contextmanager
def themed() -> Iterator[None]:
    """The caller's own style comes back afterwards."""
    with matplotlib.rc_context(), warnings.catch_warnings(action="ignore"):  # of missing glyphs, and axes of one value
        sns.set_theme("paper", "ticks", COLOURS, "DejaVu Sans", color_codes=False, rc=THEME)
        yield


def panels(count: int, columns: int = 3, height: float = 2.1, **options: Any) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(WIDTH, rows * height), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def _series(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def band(ax: Axes, table: pd.DataFrame, x: str, y: str, series: int = 0, **options: Any) -> None:
    """The mean over seeds, in a band from the lowest seed to the highest."""
    style = _series(series) | {"markeredgewidth": 0}
    sns.lineplot(
        table, x=x, y=y, errorbar=("pi", 100), err_kws={"linewidth": 0}, legend=False, ax=ax, **style | options
    )


def crosses(ax: Axes, table: pd.DataFrame, by: str, x: str, y: str, series: int = 0, **options: Any) -> pd.DataFrame:
    """Each setting's mean over seeds, with bars from the lowest seed to the highest. Returns the means."""
    groups = table.groupby(by, sort=False)[[x, y]]
    mean, low, high = groups.mean(), groups.min(), groups.max()
    xerr, yerr = (np.abs([mean[axis] - low[axis], high[axis] - mean[axis]]) for axis in (x, y))
    options = _series(series) | {"elinewidth": 0.7} | options
    ax.errorbar(mean[x], mean[y], yerr, xerr, **options)
    return mean


def label_points(ax: Axes, points: pd.DataFrame, labels: list[str]) -> None:
    """Names points, each at the first corner that no earlier name has taken."""
    ax.margins(0.12)
    ax.autoscale_view()
    taken: list[tuple[float, float, float]] = []
    for (x, y), label in zip(points.to_numpy(), labels):
        across, up = (ax.transData + ax.transAxes.inverted()).transform((x, y)) * ax.bbox.size * 72 / ax.figure.dpi
        width = 3.8 * len(label)
        for right, above in ((3, 3), (3, -8), (-3 - width, 3), (-3 - width, -8), (3, 10), (3, -15)):
            left, base = across + right, up + above
            if not any(abs(base - b) < 7 and left < a + w and a < left + width for a, b, w in taken):
                taken.append((left, base, width))
                ax.annotate(label, (x, y), (right, above), textcoords="offset points", fontsize=6, color=GREY)
                break


def log_axis(axis: Any, values: Any) -> None:
    """Logarithmic, with room for 0 if that is among the values."""
    values = np.asarray(values, float)
    set_scale = getattr(axis.axes, f"set_{axis.axis_name}scale")
    positive = values[values > 0]
    if len(positive) == len(values):
        set_scale("log")
    elif len(positive):
        least = 10 ** math.floor(math.log10(positive.min()))
        set_scale("symlog", linthresh=least, linscale=0.7)
        getattr(axis.axes, f"set_{axis.axis_name}lim")(-0.3 * least, 1.6 * positive.max())
    axis.set_major_formatter(FuncFormatter(lambda value, _: short(value)))
    axis.set_minor_formatter(NullFormatter())
    if len(positive) and positive.max() / positive.min() > 1e4:
        decades = range(math.floor(math.log10(positive.max())), math.floor(math.log10(positive.min())) - 1, -2)
        ticks = [10.0**power for power in reversed(decades)]
        axis.set_ticks(ticks if len(positive) == len(values) else [0.0, *ticks])


def short(value: float) -> str:
    if abs(value) >= 1000:
        return f"{value / 1e6:g}M" if abs(value) >= 1e6 else f"{value / 1000:g}k"
    if 0 < value < 0.001 and float(f"{value:.0e}") == float(f"{value:g}"):
        return f"{value:.0e}".replace("e-0", "e-")
    return f"{value:g}"


def shared_legend(figure: Figure, ax: Axes, columns: int = 7) -> None:
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=columns)


def pictures(ax: Axes, rows: list[np.ndarray], stretch: bool = False) -> None:
    """A grid of images from rows of (n, channels, height, width). `stretch` scales each row to its own range."""
    strips = []
    for row in rows:
        if stretch:
            low, high = np.quantile(row, [0.005, 0.995])
            row = (row - low) / max(high - low, 1e-9)
        colour = row[:, np.arange(3) % row.shape[1]].clip(0, 1)
        strips.append(np.concatenate(np.pad(colour, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=1), 2))
    ax.imshow(np.concatenate(strips, 1).transpose(1, 2, 0), interpolation="none")
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(False)


def as_pdf(draw: Callable[[], Figure]) -> bytes:
    """A vector file without a date, so that the same tables give the same bytes."""
    file = io.BytesIO()
    with themed():
        draw().savefig(file, format="pdf", metadata={"CreationDate": None})
    return file.getvalue()
