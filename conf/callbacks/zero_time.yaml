# Negative estimates of the energies keep their sign here. The forecast has an analysis's cap on
# arithmetic, and says when it takes fewer rows and landmarks.
zero_time:
  _target_: ntk2st.callbacks.ZeroTimePrediction
  landmarks: 1536
  modes: 1000
  every_n_steps: ${trainer.log_every_n_steps}
