# Arguments of Lightning's Trainer. Any other takes a +, as in +trainer.benchmark=true.
max_epochs: 14
max_steps: -1  # training ends at whichever of the two comes first
max_time: null
# With fewer GPUs than devices, auto takes those there are and says so. Networks run on the device,
# and the eigenproblems of their landmarks on the CPU, as does on MPS whatever needs float64.
accelerator: auto
# Each process takes every n-th row of a batch, weighted so that the mean gradient is the batch's.
# They take turns to measure a step, and the first alone writes. Between measurements a step makes
# one all-reduce besides the gradients', and one read by the host, for the loss and any stop signal.
devices: 1
num_nodes: 1
strategy: auto
# Half-precision weights are refused, and TF32 is off while measuring. A step that 16-mixed skips
# adds 0 to the time.
precision: 32-true
log_every_n_steps: 1  # callbacks.NAME.every_n_steps thins one callback
gradient_clip_val: null
accumulate_grad_batches: 1  # a step then takes so many times batch_size rows
deterministic: null
detect_anomaly: false
profiler: null
enable_progress_bar: true
enable_model_summary: false
