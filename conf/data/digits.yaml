# Two disjoint pools of handwritten digits; the second lacks the classes in `drop`.
_target_: ntk2st.data.Digits
same: false
drop: [0, 1, 2]
n_train: 300
n_test: 200
