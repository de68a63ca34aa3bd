widths:
  _target_: ntk2st.analyses.widths.analyse
  widths: [64, 128, 256, 512, 1024, 2048, 4096]
