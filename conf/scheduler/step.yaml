_target_: torch.optim.lr_scheduler.StepLR
interval: epoch  # or step
step_size: 5
gamma: 0.5
