"""One colour-blind-safe style for every figure."""

import io
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter

from pipeline.errors import UserError
from pipeline.report.settings import TEXT_WIDTH, ReportSettings

__all__ = ["Axes", "Figure"]

COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]  # Okabe and Ito
MARKERS = "os^Dv<>P"
GREY = "#666666"
PANEL_EMS = 14  # the least width of a panel
PNG_DPI = 300

THEME = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
    "svg.hashsalt": "infosweep",  # for the same bytes every time
    "text.parse_math": False,  # a class named $x_1$ stays text
}


@contextmanager
def themed(settings: ReportSettings) -> Iterator[None]:
    """The caller's own style comes back afterwards."""
    if settings.font not in (fonts := font_manager.get_font_names()):
        raise UserError(f"report.font: matplotlib has no font {settings.font!r}. It has: {', '.join(sorted(fonts))}")
    own: dict[str, Any] = {"figure.figsize": (settings.figure_width, 1), "font.family": [settings.font, "DejaVu Sans"]}
    own |= dict.fromkeys(["font.size", "axes.labelsize", "axes.titlesize"], settings.font_size)
    own |= dict.fromkeys(["xtick.labelsize", "ytick.labelsize", "legend.fontsize"], 0.875 * settings.font_size)
    with matplotlib.rc_context(), warnings.catch_warnings(action="ignore"):  # of missing glyphs, and axes of one value
        sns.set_theme("paper", "ticks", COLOURS, color_codes=False, rc=THEME | own)
        yield


def _ems() -> float:
    """The width of a figure, in font sizes."""
    return 72 * matplotlib.rcParams["figure.figsize"][0] / matplotlib.rcParams["font.size"]


def panels(count: int, columns: int = 3, height: float = 2.1, **options: Any) -> tuple[Figure, list[Axes]]:
    """Narrow figures get fewer `columns`. `height` is that of a row, in inches at the default font size."""
    narrowing = _ems() / (72 * TEXT_WIDTH / ReportSettings.font_size)
    columns = max(1, min(columns, int(_ems() / PANEL_EMS), math.ceil(columns * narrowing)))
    rows, height = math.ceil(count / columns), height * matplotlib.rcParams["font.size"] / ReportSettings.font_size
    figure = Figure(figsize=(matplotlib.rcParams["figure.figsize"][0], rows * height), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def series_style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)], "markeredgewidth": 0}


def band(ax: Axes, points: pd.DataFrame, series: int = 0, **options: Any) -> None:
    """The means of `Scores.along` against its index, in the band of their intervals."""
    style = series_style(series) | options
    ax.plot(points.index, points["mean"], **style)
    ax.fill_between(points.index, points["low"], points["high"], color=style["color"], alpha=0.2, linewidth=0)


def crosses(ax: Axes, x: pd.DataFrame, y: pd.DataFrame, series: int = 0, **options: Any) -> pd.DataFrame:
    """Means of `Scores.along`, with bars for both intervals. Returns the points."""
    xerr, yerr = (np.abs([side["mean"] - side["low"], side["high"] - side["mean"]]) for side in (x, y))
    ax.errorbar(x["mean"], y["mean"], yerr, xerr, elinewidth=0.7, **series_style(series) | options)
    return pd.DataFrame({"x": x["mean"], "y": y["mean"]})


def as_percent(axis: Any) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10]))
    axis.set_major_formatter(PercentFormatter(1, 0 if high - low > 0.08 else 1))


def dots(ax: Axes, points: pd.DataFrame, series: Sequence[int] = ()) -> None:
    """A named row for each interval of `points`, from the top."""
    for row, (point, number) in enumerate(zip(points.itertuples(), series or [0] * len(points))):
        ax.plot([point.low, point.high], [row, row], color=series_style(number)["color"], linewidth=1)
        ax.plot(point.mean, row, **series_style(number))
    ax.set(yticks=range(len(points)), yticklabels=list(points.index), ylim=(len(points) - 0.5, -0.5))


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


def shared_legend(figure: Figure, axes: Sequence[Axes]) -> None:
    """Of all that any of the axes labels, once each."""
    entries = {name: handle for ax in axes for handle, name in zip(*ax.get_legend_handles_labels())}
    if entries:
        fitting = max(1, int(_ems() / (4.2 + 0.47 * max(map(len, entries)))))
        rows = math.ceil(len(entries) / fitting)
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=math.ceil(len(entries) / rows))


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


def as_files(draw: Callable[[], Figure], settings: ReportSettings) -> dict[str, bytes]:
    """By format: a PDF for the report, and the one asked for. They hold no date, so equal tables give equal bytes."""
    undated: dict[str, Any] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
    files: dict[str, bytes] = {}
    with themed(settings):
        figure = draw()
        for kind in dict.fromkeys(["pdf", settings.format]):
            figure.savefig(file := io.BytesIO(), format=kind, dpi=PNG_DPI, metadata=undated[kind])
            files[kind] = file.getvalue()
    return files
