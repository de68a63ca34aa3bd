# The keys of one test that belong to no group.
# Over all processes together; null for full batches. auto is 50 or, for very unequal samples, five
# times all the rows over those of the smaller sample, which keeps SGD stable.
batch_size: auto
loss: squared  # or logistic, scaled to the same slope and curvature at zero
kernel: trained  # or frozen, which trains the network's linearisation

test:
  alpha: 0.05
  n_permutations: null  # 999 for a run and 100 for a study, or more if those cannot reach alpha
  alternative: greater  # or two-sided
