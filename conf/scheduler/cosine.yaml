# A scheduler is the _target_ and arguments of any of torch's, and an interval, by default epoch.
# A T_max, total_steps or total_iters of null is the run's length. ReduceLROnPlateau is for train
# alone: after each epoch it reads scheduler.monitor, by default loss, or stat/pop with mode: max.
_target_: torch.optim.lr_scheduler.CosineAnnealingLR
interval: step  # or epoch
T_max: null  # in intervals; null for the whole run
eta_min: 0.0
