# Arguments of Lightning's Trainer. Any other takes a +, as in +trainer.benchmark=true.
max_epochs: 14
max_steps: -1
max_time: null
accelerator: auto
devices: 1
num_nodes: 1
strategy: auto
precision: 32-true
log_every_n_steps: 1
gradient_clip_val: null
accumulate_grad_batches: 1  # a step then takes so many times batch_size rows
deterministic: null
detect_anomaly: false
profiler: null
enable_progress_bar: true
enable_model_summary: false
