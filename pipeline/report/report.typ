// Sets the report. Everything it says arrives as JSON and stays text: nothing is spliced into markup.
#let report = json(bytes(sys.inputs.report))
#let grey = luma(90)
#let tints = ("supported": rgb("#cfe6f5"), "not supported": rgb("#fbdcc3"), "inconclusive": luma(235))

#set document(title: report.title, date: none)
#set page(paper: "a4", margin: (x: 17mm, top: 16mm, bottom: 18mm), numbering: "1")
#set text(font: "Libertinus Serif", size: 10pt)
#set heading(numbering: "1.1")
#show heading: set block(above: 1.4em, below: 0.8em)
#show figure: set block(above: 1.3em, below: 1.3em)
#show " ± ": sym.space.nobreak + "±" + sym.space.nobreak
#show figure.where(kind: table): set figure.caption(position: top)
#show figure.caption: it => block(sticky: it.kind == table, width: 100%, align(left, text(size: 9pt)[
  #strong[#it.supplement #context it.counter.display().] #it.body
]))

#let ruled(header, cells, size: 8.5pt, ..options) = text(size: size, table(
  stroke: (_, y) => (bottom: if y == 0 { 0.6pt } else { 0.25pt + luma(205) }),
  inset: (x: 4pt, y: 3pt),
  ..options,
  table.header(..header.map(strong)),
  ..cells,
))

#let show-block(item) = {
  if item.kind == "heading" {
    heading(level: 2, item.text)
  } else if item.kind == "paragraph" {
    par(justify: true, item.text)
  } else if item.kind == "list" {
    list(..item.items)
  } else if item.kind == "figure" {
    figure(image(item.path, width: 100%), caption: item.caption)
  } else {
    let columns = item.header.len()
    let sides = range(columns).map(n => if n < item.text_columns { left } else { right })
    show figure: set block(breakable: item.rows.len() > 16 or item.text_columns == columns)
    figure(kind: table, ruled(item.header, item.rows.flatten(), columns: columns, align: sides), caption: item.caption)
  }
}

#text(size: 19pt, weight: "bold", report.title) \
#text(fill: grey, report.subtitle) \
#text(size: 9pt)[#report.split #strong(report.caution)]

#let answered = report.sections.filter(section => section.answer != "")
#grid(
  columns: (1fr,) * calc.clamp(answered.len(), 1, 3),
  column-gutter: 5pt,
  fill: luma(246),
  inset: 6pt,
  ..answered.map(section => text(size: 9pt)[
    #strong(section.question) \ #section.answer
  ]),
)

#ruled(
  ("Study", "Claim", "Measured", "Verdict"),
  report.claims.map(claim => (
    claim.study, claim.claim, claim.measured, table.cell(fill: tints.at(claim.verdict), claim.verdict),
  )).flatten(),
  size: 8pt,
  columns: (auto, 1fr, 1.3fr, auto),
  align: left + horizon,
)
#text(size: 8pt, fill: grey, report.footnote)
#pagebreak()

#for section in report.sections {
  heading(section.title)
  section.blocks.map(show-block).join()
}
