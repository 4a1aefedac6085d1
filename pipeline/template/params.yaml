# Every setting of infosweep. Change one and run `dvc repro`: only the runs that it touches are trained.
# An empty list, [], switches off whatever it sweeps.

seeds: [0, 1, 2] # every setting is trained once for each
precision: auto # auto: matrix products in bf16 where the hardware has it. fp32: never

data:
  mnist: bundled # bundled (5,000 digits), download (all 70,000), or a folder of the four IDX files
  path: "" # your own data, in place of MNIST and Iris: see docs/own-data.md
  label: "" # its label column, the label array of an .npz, or the .npy file of its labels
  task: auto # classify, regress or none. auto: none without a label, and regress for numbers that cannot be classes
  embed: "" # a frozen model that reads each example once: a Hugging Face name or folder, or file.py:function
  text: "" # the column that it reads, if not the only one of free text
  group: auto # rows with one value of this column stay in one split. auto: any repeating identifier. none: split by row
  time: "" # the latest rows by this column are the test split, and those before them validation
  test_path: "" # your own test set, in the form of path
  drop: [] # columns to leave out
  keep: [] # columns to keep although they look like identifiers, dates or the label
  decimal: auto # a table's decimal mark: auto, "." or ","
  kind: auto # what an array with three axes holds: auto, image or series
  channels: auto # where an array has them: first, last, or auto for the shorter of those two axes
  side: auto # larger images are reduced to this many pixels on their longer side, at most 224. auto: 14, or 224 for an embed function
  validation: 0.2 # share of examples on which every choice is made
  test: 0.2 # share on which results are reported, unless the source has its own test set
  seed: 0 # of the splits and of generated data

cluster: # nothing here changes a run's key
  address: "" # empty starts Ray on this machine; auto or host:port joins a running cluster
  brief_seconds: 15 # with no address, less work than this is done without Ray, which takes as long to start. 0 always starts it
  workers: 0 # nodes to ask a cluster's autoscaler for. 0 plans for the nodes that are there
  worker: {} # what each of them has, by Ray's names, such as { CPU: 8, GPU: 1 }
  cpus_per_pack: 1 # threads of one pack
  gpus_per_pack: auto # auto: a GPU, or a share of one, for the packs that gain from it. A number holds for all packs
  graphs: true # on a GPU, replay each training step from a CUDA graph where that is possible
  memory_gb: auto # that one pack may plan for. auto: 1 on a CPU, 8 on a whole GPU
  max_pack: 256 # runs in one pack
  retries: 3 # of a pack whose worker is lost
  wait_seconds: 900 # for an autoscaler to add a fitting node, or for a lost one to return
  checkpoints: "" # on a cluster, a folder that all nodes share. Without one, a lost pack starts again
  checkpoint_seconds: 60 # between a pack's checkpoints

vib:
  enabled: true
  betas: [0, 1.0e-5, 1.0e-4, 3.0e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.6, 1.0, 2.0] # larger compresses more
  sweep: separate # a run for each β. annealed: one network for each seed walks through them all, in an eighth of the steps
  extra_betas: auto # at most so many are added where separate runs miss the knee or never collapse. auto: 4 for the grid above, else 0
  rate_bits: [] # target rates, such as [5, 10, 20], to which β is steered. The recommendation is then one of these
  inputs: true # for tables and series of several channels: a bottleneck on each input, to show where the bits go
  prior: standard # N(0, I). learned: a mixture of normals, which gives a tighter rate. class: one normal for each class
  objective: linear # linear: β·rate. squared: β·rate², which does not jump when labels are deterministic
  baselines: # the same network and budget without noise; validation picks each one's strength
    none: [0]
    weight_decay: [0.1, 0.3, 1.0, 3.0] # decoupled, as in AdamW
    dropout: [0.1, 0.25, 0.4, 0.55]
    label_smoothing: [0.01, 0.03, 0.1, 0.3]
    confidence_penalty: [0.1, 0.5, 1.0, 2.0]
  classical: [linear, trees] # logistic regression and gradient-boosted trees, on the same splits
  betas_2d: [0.001, 0.03, 0.3] # a two-dimensional bottleneck with full covariance
  betas_vae: [0.1, 0.3, 1.0, 3.0, 10.0] # the unsupervised form
  encoder: auto # mlp, conv, or file.py:function for your own module. auto: conv for your own images and series
  hidden: auto # ReLU layers of a built-in encoder; [] gives a linear head. auto: [256, 256], or [64] on a table with under 500 training rows
  bottleneck: 32 # dimensions of z
  steps: auto # updates. auto: 2,000, or 8 epochs if that is more
  keep: auto # the last weights, or the best on validation. auto: best on your own data
  batch: 100
  learning_rate: 0.002 # of Adam
  final_rate_share: 0.2 # the learning rate decays exponentially to this share of itself
  momentum: 0.9 # Adam's first beta
  second_momentum: 0.99 # and its second. At 0.999 and a constant rate, late spikes in the loss scatter the rates
  initial_scale: 1.0 # of the encoder's starting weights, as a multiple of Xavier's
  averaging: 0.99 # decay of the running average of the weights, which is what gets evaluated
  train_samples: 1 # of z, for each example
  attacks:
    epsilons: [0.03, 0.06, 0.1, 0.15, 0.25] # as a share of an input's range
    steps: 20 # of PGD and of the L2 attack
    examples: 300 # from the test split

views:
  enabled: true
  families: # each with its settings. One that does not apply to the data is left out
    augment: [0, 0.03, 0.15, 0.25, 0.35, 0.45, 0.8] # strength of rotation, shear, stretch, shift, gain and noise together
    crop: [0, 0.02, 0.1, 0.4, 1.0] # 1 shifts by up to half the image and stretches by up to 2
    jitter: [0, 0.2, 1.0, 1.5, 3.0] # of each colour channel's contrast and brightness
    noise: [0, 0.05, 0.3, 0.6, 2.0] # standard deviation
    patch: [0, 0.02, 0.1, 0.3, 0.6] # distance between two patches, as a share of the image
    frequency: [0.4, 0.7, 1.2, 3.0] # blur that parts low from high frequencies, in pixels
    known: [0, 0.1, 1.0, 3.3, 5.3, 8.3, 12.3, 19.3] # true I(v1;v2) in bits; H(y) is added. Pairs by label
    windows: [0, 0.02, 0.1, 0.35, 0.75] # distance between two windows, as a share of the series
    mask: [0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.95] # share of a table's cells swapped for other rows'
    columns: [1.0, 0.75, 0.5, 0.25, 0.1] # share of a table's columns in each view
    scenes: [digit, position, background, digit+position+background] # shared
    colour: [rgb, ydbdr, lab, hsv, whitened] # channel 1 against 2 and 3. Also: yiq, opponent, xyz
    learned: [rgb unsupervised, rgb supervised, rgb semi, ydbdr unsupervised, ydbdr supervised, ydbdr semi]
    channels: [raw, whitened, raw unsupervised, raw supervised, raw semi] # of a series, fixed or learned
  custom: {} # your own families, such as  flip: {function: "my_views:flip", settings: [0.1, 0.5]}
  encoder: auto # mlp, conv, or file.py:function for your own module. auto: conv for your own images and series
  hidden: 256 # units in each of the MLP's two layers, or in the one after the convolutions. The probe reads the last
  code: 32 # outputs of the projection head, which only the loss sees
  steps: 200
  final_factor: 12 # the chosen views are trained again for this many times the steps, and saved
  batch: 128
  learning_rate: 0.01 # of Adam at its peak, after a warm-up. It then falls to 0
  temperature: 0.3
  pairs: 1000 # K of the held-out I_NCE, which cannot pass log2 K
  labels: 500 # all the training labels that a probe or a generator may see
  label_counts: [50, 150] # smaller counts to probe with as well
  validation_labels: 500 # all the labels that a choice may see
  generator_steps: 400
  generator_mi_weight: 0.2 # of I_NCE beside the two cross-entropies, when semi-supervised

ei:
  enabled: true
  networks: # each trains where its data is there. `control` adds the same network on shuffled labels
    # The paper's: no biases, squared error, plain SGD. At an initial_scale of 1, a deep one seldom leaves its plateau.
    iris: { data: iris, hidden: [5, 5], batch: 10, steps: 40000, checkpoints: 20, activations: [sigmoid, tanh, relu], control: true }
    mnist: { data: mnist, hidden: [6, 6, 6], steps: 100000, activations: [sigmoid, tanh, relu], control: true }
    mnist-shallow: { data: mnist, hidden: [6], steps: 100000, initial_scale: 4.0 }
    mnist-deep: { data: mnist, hidden: [6, 6, 6, 6, 6], steps: 100000, initial_scale: 4.0 }
    # On your own data. Here every key is shown. model is as vib.encoder, and the other autos are Adam's way: see docs/ei.md
    own: { data: own, model: auto, hidden: auto, activations: [tanh], bias: auto, loss: auto, optimiser: auto, learning_rate: auto, steps: auto, batch: 50, checkpoints: 10, initial_scale: 1.0, control: true }
  spacing: geometric # of the checkpoints. Or quadratic, or linear
  examples: 25000 # of the training split, at most
  learning_rate: 0.01 # of SGD
  relu_training: alive # ReLU units start switched on and learn at a tenth of the rate. paper: neither, and most die
  bins: 8
  overflow: clip # a ReLU output past its range: clip it into the last bin, or drop the sample as the paper's code does
  tolerance: 0.02 # standard error of whole EI, in bits. That of a wide layer is half this share of its EI
  edge: { bins: [8, 16, 32, 64], reach: 8.0, points: 801 } # one edge, at weights from 0 to reach
  manifold: { bins: 64, reach: 10.0, points: 31 } # two inputs and a sigmoid; 0 points switches it off
  population: # does causal structure predict the train-test gap? Each seed trains a ReLU network for every combination
    enabled: true
    width: [8, 16, 32]
    depth: [1, 2] # hidden layers
    learning_rate: [0.003, 0.01] # of AdamW
    weight_decay: [0.0, 0.3]
    data_share: [0.2, 1.0] # of `examples`
    label_noise: [0.0, 0.3] # share of examples that get another's label
    examples: 1000
    steps: 1000

report: # a change here reruns only the report
  figure_width: 6.93 # inches. A narrow figure gets more rows
  font: DejaVu Sans # of the figures: any that matplotlib finds
  font_size: 8.0
  format: pdf # svg or png adds that to the PDF of each figure
