"""Summaries over seeds, shared by the studies' choices and the report's verdicts."""

from collections.abc import Sequence

import pandas as pd

TIE_DIGITS = 12  # means that agree this far differ only in the order of their sums


def whole_settings(table: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """The rows of the settings in which no seed diverged. The surviving seeds alone would flatter a setting."""
    return table[~table.groupby(list(by), dropna=False)["diverged"].transform("any")]


def best_setting(table: pd.DataFrame, by: str, column: str, highest: bool = False) -> pd.DataFrame:
    """The rows of the setting with the best mean of `column`. The first such setting wins a tie."""
    means = table.groupby(by, sort=False)[column].mean().round(TIE_DIGITS)
    return table[table[by] == (means.idxmax() if highest else means.idxmin())]
