# Every stage and every figure, with too little training to mean anything.
seeds: [0, 1]
vib:
  betas: [0, 0.001, 0.1, 2.0]
  baselines: { weight_decay: [0.1], dropout: [0.25], label_smoothing: [0.1], confidence_penalty: [0.5] }
  classical: [linear]
  betas_2d: [0.03]
  betas_vae: [0.3, 3.0]
  hidden: [64]
  bottleneck: 8
  steps: 300
  learning_rate: 0.005
  attacks: { epsilons: [0.1, 0.4], steps: 5, examples: 100 }
views:
  families:
    augment: [0, 0.03, 0.3, 1.6]
    crop: []
    jitter: []
    noise: [0, 0.6, 5.0]
    patch: [0, 0.2, 0.8]
    frequency: [0.7]
    known: [0, 3.3, 19.3]
    windows: [0, 0.25, 0.75]
    mask: [0, 0.3, 0.95]
    columns: [0.5]
    scenes: [digit, background]
    colour: [rgb, ydbdr]
    learned: [rgb unsupervised, rgb semi]
    channels: [raw, raw unsupervised, raw semi]
  hidden: 64
  steps: 50
  final_factor: 5
  pairs: 250
  labels: 200
  label_counts: [50]
  generator_steps: 30
ei:
  networks:
    iris: { steps: 8000, checkpoints: 5, activations: [sigmoid, relu] }
    mnist: { steps: 5000, checkpoints: 4, activations: [sigmoid] }
    mnist-shallow: { activations: [] }
    mnist-deep: { steps: 2000, checkpoints: 2 }
    own: { steps: 300, checkpoints: 3 }
  tolerance: 0.05
  edge: { bins: [8], points: 161 }
  manifold: { points: 7 }
  population: { width: [4], depth: [1], learning_rate: [0.01], weight_decay: [0.0], steps: 100 }
