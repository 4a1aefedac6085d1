"""The smoke preset's report, as a reader gets it."""

import csv
import io
import itertools
import json
import re

import numpy as np
import pypdf
import pytest
from matplotlib.text import Annotation, Text

from pipeline.errors import UserError
from pipeline.mi.intervals import SHARE, Outcomes
from pipeline.report.document import Table
from pipeline.report.exports import as_csv, as_latex
from pipeline.report.numbers import percent
from pipeline.report.settings import ReportSettings
from pipeline.report.style import themed
from pipeline.settings import parse
from pipeline.studies import STUDIES
from pipeline.workspace.result_files import read_results


def test_each_claim_of_the_first_page_links_to_its_figure(smoke):
    claims = json.loads((smoke.path / "reports/claims.json").read_text())
    first = pypdf.PdfReader(smoke.path / "reports/report.pdf").pages[0]
    assert len(first["/Annots"]) == sum(claim["first_page"] for claim in claims) > 10
    text = " ".join(page.extract_text() for page in pypdf.PdfReader(smoke.path / "reports/report.pdf").pages)
    numbers = [int(number) for number in re.findall(r"Figure (\d+)\.", text)]
    assert numbers == list(range(1, 1 + len(list(smoke.path.glob("reports/figures/*.pdf")))))
    for claim in claims:
        assert (
            (smoke.path / f"reports/figures/{claim['figure']}.pdf").exists() and claim["reason"] and claim["published"]
        )
        if claim["verdict"] == "not supported" and claim["gaps"]:
            assert any(gap["high"] < 0 for gap in claim["gaps"])


def test_exported_tables_hold_the_results_with_intervals(smoke):
    names = [{path.stem for path in smoke.path.glob(f"reports/tables/*.{kind}")} for kind in ("csv", "tex")]
    assert (
        {name for name in names[0] if not name.startswith("plot-")} == names[1] >= {"vib-betas", "ei-layers", "claims"}
    )
    exported = smoke.table("../reports/tables/vib-betas")
    errors = smoke.table("vib").query("method == 'vib'").groupby("beta")["test_error"].mean()
    np.testing.assert_allclose(exported["12 samples"], errors, atol=1e-6)
    assert (exported["12 samples high"] - exported["12 samples low"] > 0.02).all()  # as 1,000 examples must give
    methods = smoke.table("../reports/tables/vib-methods").set_index("Method")["Test error"]
    assert methods["commonest class"] == 0.9 and 0.05 < methods["linear model"] < 0.15


@pytest.mark.parametrize("study", STUDIES)
def test_no_label_collides_and_every_axis_is_named(smoke, monkeypatch, study):
    monkeypatch.chdir(smoke.path)
    results, about = read_results(study), json.loads((smoke.path / "data/prepared/about.json").read_text())
    settings = {key: value for key, value in results.sweep["settings"].items() if key != "seeds"}
    section = STUDIES[study].section(results, parse(STUDIES[study].settings, settings), about)
    with themed(ReportSettings()):
        for name, draw in section.figures.items():
            for ax in draw().axes:
                boxes = [Text.get_window_extent(text) for text in ax.texts if isinstance(text, Annotation)]
                assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2)), name
                if ax.lines and ax.axison:
                    named_rows = name in ("vib-methods", "views-splits")
                    row = ax.get_subplotspec().rowspan
                    sharing = [
                        one for one in ax.get_shared_y_axes().get_siblings(ax) if one.get_subplotspec().rowspan == row
                    ]
                    assert ax.get_xlabel() and (any(one.get_ylabel() for one in sharing) or named_rows), name


def test_users_text_stays_text_in_exports():
    share = percent(Outcomes(np.arange(100.0) < 25, span=SHARE))
    table = Table("a\n\\input{x}", ["Class", "Error"], [["=SUM(A1)", share], [r"[$x_1$] \input & 5%", ""]], 1, ())
    first, second = csv.DictReader(io.StringIO(as_csv(table).decode()))
    assert (first["Class"], first["Error"], second["Error"]) == ("'=SUM(A1)", "0.25", "")
    assert float(first["Error low"]) < 0.25 < float(first["Error high"])
    latex = as_latex(table).decode()
    assert r"{}[\$x\_1\$] \textbackslash{}input \& 5\% & " in latex and r"\input" not in latex


def test_a_missing_font_is_named():
    with pytest.raises(UserError, match=r"report\.font.*Comic Sauce"), themed(ReportSettings(font="Comic Sauce")):
        pass
