# The papers' networks on full MNIST, with larger grids. Meant for a GPU or a cluster.
data: { mnist: download, side: 28, validation: 0.05 }
vib:
  betas: [0, 1.0e-8, 1.0e-7, 1.0e-6, 1.0e-5, 1.0e-4, 0.001, 0.01, 0.1, 1.0]
  hidden: [1024, 1024]
  bottleneck: 256
  # Chosen on validation data. The paper has 200 epochs at half this rate, and plain Xavier weights.
  steps: 34200 # 60 epochs
  learning_rate: 2.0e-4
  final_rate_share: 0.1
  momentum: 0.5
  initial_scale: 0.6
  averaging: 0.999
  train_samples: 12
  attacks: { epsilons: [0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.4], steps: 50, examples: 1000 }
views:
  families:
    augment: [0, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.2]
    crop: [0, 0.05, 0.1, 0.15, 0.25, 0.4, 0.6, 1.0, 1.5]
    jitter: [0, 0.5, 1.0, 1.25, 1.5, 2.0, 3.0, 5.0, 8.0]
    noise: [0, 0.15, 0.3, 0.6, 1.0, 1.5, 3.0, 5.0, 10.0]
    patch: [0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.6, 0.8]
    frequency: [0.4, 0.7, 1.0, 1.5, 2.5, 4.0, 6.0]
    known: [0, 0.1, 0.5, 1.0, 2.0, 3.3, 4.3, 5.3, 7.3, 9.3, 11.3, 15.3, 19.3]
    windows: [0, 0.05, 0.1, 0.18, 0.25, 0.35, 0.5, 0.62, 0.75]
    scenes: [digit, position, background, digit+position, digit+background, position+background, digit+position+background]
    colour: [rgb, xyz, ydbdr, yiq, opponent, lab, hsv, whitened]
  encoder: conv
  steps: 3000
  final_factor: 4
  batch: 256
  learning_rate: 0.003
  pairs: 2500
  labels: 1000
  label_counts: [50, 100, 300]
  generator_steps: 2000
ei:
  networks:
    iris: { checkpoints: 80 }
    mnist: { steps: 250000, checkpoints: 50 }
    mnist-shallow: { steps: 250000, checkpoints: 50 }
    mnist-deep: { steps: 250000, checkpoints: 50 }
  tolerance: 0.01
  manifold: { points: 101 }
  population: { width: [16, 32, 64], depth: [1, 2, 3], examples: 5000, steps: 10000 }
