# Each job of a sweep as a SLURM job, with one task for each GPU. Needs the extra `slurm`.
# A requeued job finds a default output_dir again through a note in outputs/.slurm.
defaults:
  - submitit_slurm

nodes: ${trainer.num_nodes}
tasks_per_node: ${trainer.devices}
gpus_per_node: ${trainer.devices}
cpus_per_task: 8
mem_gb: 32
timeout_min: 240
max_num_timeout: 20  # how often a job that runs out of time is requeued, to resume by itself
array_parallelism: 32
