project: null  # WANDB_PROJECT, else ntk2st
entity: null
name: null
group: null
tags: []
mode: null  # WANDB_MODE, else online if logged in, else offline
log_checkpoint: false  # upload the last checkpoint as an artifact
