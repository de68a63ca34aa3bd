# The keys of one test that belong to no group.
batch_size: auto  # 50, or more for very unequal samples; null for full batches
loss: squared  # or logistic
kernel: trained  # or frozen, which trains the network's linearisation

test:
  alpha: 0.05
  n_permutations: null  # 999 for a run and 100 for a study, or more if those cannot reach alpha
  alternative: greater  # or two-sided
