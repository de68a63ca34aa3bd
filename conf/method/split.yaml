# The paper's recipe. Its options are model=, optimizer=, batch_size, loss, kernel and trainer=.
_target_: ntk2st.methods.Split.paper
