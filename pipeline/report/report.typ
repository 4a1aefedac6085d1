// Sets the report. Everything it says arrives as JSON and stays text: nothing is spliced into markup.
#let report = json(bytes(sys.inputs.report))
#let grey = luma(90)
#let tints = ("supported": rgb("#cfe6f5"), "not supported": rgb("#fbdcc3"), "inconclusive": luma(235))

#let (text-width, page-bottom, tallest-figure) = (176mm, 279mm, 220mm)

#set document(title: report.title, date: none)
#set page(paper: "a4", margin: (x: 17mm, top: 16mm, bottom: 18mm), numbering: "1")
#set text(font: "Libertinus Serif", size: 10pt)
#set heading(numbering: "1.1")
#show heading: set block(above: 1.4em, below: 0.8em)
#show figure: set block(above: 1.3em, below: 1.3em)
#let whole-intervals(body) = {
  show regex("\\[[^\\]]{3,30}\\]"): box
  body
}
#show: whole-intervals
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

#let tinted(cell) = if cell in tints { table.cell(fill: tints.at(cell), cell) } else { cell }

#let show-block(item) = {
  if item.kind == "heading" {
    heading(level: 2, item.text)
  } else if item.kind == "paragraph" {
    par(justify: true, item.text)
  } else if item.kind == "list" {
    list(..item.items)
  } else {
    let count = item.header.len()
    let sides = range(count).map(n => if n < item.text_columns { left } else { right })
    let columns = if item.widths == () { count } else { item.widths.map(w => if w == 0 { auto } else { w * 1fr }) }
    let size = if count > 6 or item.widths != () { 7.5pt } else { 8.5pt }
    let cells = item.rows.flatten().map(tinted)
    show figure: set block(breakable: item.rows.len() > 14 or item.widths != ())
    figure(kind: table, ruled(item.header, cells, size: size, columns: columns, align: sides), caption: item.caption)
  }
}

// A figure keeps the heading above it. One that would leave a quarter of a page empty says at what scale it would fit
// there, and render.py sets the report again with that.
#let show-figure(item, above) = {
  let whole(scale) = block(breakable: false, width: text-width, {
    above.map(show-block).join()
    let file = "figures/" + item.name + ".pdf"
    let size = measure(image(file, width: calc.min(text-width, report.figure_inches * 1in)))
    let picture = image(file, width: size.width * calc.min(scale, tallest-figure / size.height))
    [#figure(picture, caption: item.caption)#label(item.name)]
  })
  block(spacing: 0pt, context {
    let room = page-bottom - here().position().y - 2em.to-absolute()
    let scale = (1, 0.9, 0.8, 0.7).find(scale => measure(whole(scale)).height <= room)
    if room > 60mm and scale not in (1, none) and item.name not in report.scales [
      #metadata((item.name, scale))<would-fit>
    ]
  })
  block(above: 1.4em, context whole(report.scales.at(item.name, default: 1)))
}

#text(size: 19pt, weight: "bold", report.title) \
#text(fill: grey, report.subtitle) \
#text(size: 9pt)[#report.split #strong(report.caution)]

#let answered = report.sections.filter(section => section.answer != "")
#grid(
  columns: (auto, 1fr),
  row-gutter: 3pt,
  fill: luma(246),
  inset: 6pt,
  ..answered.map(section => (block(width: 27mm, strong(section.question)), text(size: 9.5pt, section.answer))).flatten(),
)

#let figure-link(name) = if name in report.figures {
  set text(fill: rgb("#0072B2"))
  ref(label(name), supplement: none)
}
#if report.claims.len() > 0 {
  ruled(
    ("Claim", "Published", "Ours", "Verdict", "Fig."),
    report.claims.map(claim => (
      claim.claim, claim.published, claim.deciding, tinted(claim.verdict), figure-link(claim.figure),
    )).flatten(),
    size: 8pt,
    columns: (1.25fr, 0.62fr, 1.4fr, auto, auto),
    align: left + horizon,
  )
}
#text(size: 8pt, fill: grey, report.footnote)

#for section in report.sections {
  heading(section.title)
  let headings = ()
  for item in section.blocks {
    if item.kind == "heading" {
      headings.push(item)
      continue
    }
    if item.kind == "figure" { show-figure(item, headings) } else { (..headings, item).map(show-block).join() }
    headings = ()
  }
}
