_target_: torch.optim.lr_scheduler.CosineAnnealingLR
interval: step  # or epoch
T_max: null  # in intervals; null for the whole run
eta_min: 0.0
