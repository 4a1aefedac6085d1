# params -> data -> runs -> tables -> report. Finished runs live in .infosweep/, outside every stage's outputs,
# so a stage that reruns trains only what is new. Outputs persist, or DVC would delete your own files beside them.
stages:
  check:
    desc: "Check params.yaml, fingerprint each stage's code, and send MLflow anything that it missed"
    cmd: python3 stages/check.py
    always_changed: true
    outs:
      - data/fingerprints/prepare
      - data/fingerprints/vib
      - data/fingerprints/views
      - data/fingerprints/ei
      - data/fingerprints/report
  prepare:
    desc: "Read, reduce and split the data"
    cmd: python3 stages/prepare.py
    deps:
      - data/fingerprints/prepare
    params:
      - data
    outs:
      - data/prepared: { persist: true }
  vib:
    desc: "How hard should a representation be compressed?"
    cmd: python3 stages/vib.py
    deps:
      - data/fingerprints/vib
      - data/prepared
    params:
      - seeds
      - precision
      - vib
    outs:
      - results/vib.csv: { persist: true }
      - results/vib: { persist: true }
    metrics:
      - metrics/vib.json: { cache: false, persist: true }
  views:
    desc: "How much should two contrastive views share?"
    cmd: python3 stages/views.py
    deps:
      - data/fingerprints/views
      - data/prepared
    params:
      - seeds
      - precision
      - views
    outs:
      - results/views.csv: { persist: true }
      - results/views: { persist: true }
    metrics:
      - metrics/views.json: { cache: false, persist: true }
  ei:
    desc: "How does each layer's causal structure change in training?"
    cmd: python3 stages/ei.py
    deps:
      - data/fingerprints/ei
      - data/prepared
    params:
      - seeds
      - precision
      - ei
    outs:
      - results/ei.csv: { persist: true }
      - results/ei: { persist: true }
    metrics:
      - metrics/ei.json: { cache: false, persist: true }
  report:
    desc: "Draw the figures, judge the claims and set the PDF"
    cmd: python3 stages/report.py
    deps:
      - data/fingerprints/report
      - data/prepared/about.json
      - results/vib.csv
      - results/vib
      - results/views.csv
      - results/views
      - results/ei.csv
      - results/ei
    params:
      - report
    outs:
      - reports/report.pdf: { persist: true }
      - reports/claims.json: { persist: true }
      - reports/figures: { persist: true }
      - reports/tables: { persist: true }
plots:
  - reports/tables/plot-vib-error.csv: {"x": "log10_beta", "y": "test_error", "title": "VIB: test error against β"}
  - reports/tables/plot-vib-plane.csv: {"x": "log10_rate_bits", "y": "izy_bits", "title": "VIB: the information plane"}
  - reports/tables/plot-views-u.csv: {"x": "mi_bits", "y": "probe_accuracy", "title": "The inverted U of the first family"}
  - reports/tables/plot-ei-total.csv: {"x": "log10_step", "y": "ei", "title": "EI of the first network, summed over layers"}
