# If the server does not answer in 20 seconds, the run is kept offline. The last upload comes after
# the verdict is printed, and gets two minutes. WANDB_INIT_TIMEOUT and WANDB_FINISH_TIMEOUT change
# these. Online, a resumed run goes on from the last step that W&B has. The job type is the command,
# or sweep for the run that has a sweep's tables.
project: null  # WANDB_PROJECT, else ntk2st
entity: null
name: null  # the overrides; in a sweep, the swept ones
group: null  # in a sweep, its folder
tags: []
mode: null  # WANDB_MODE, else online if logged in, else offline
log_checkpoint: false  # upload the last checkpoint as an artifact
