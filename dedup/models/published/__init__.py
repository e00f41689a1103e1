"""The multi-channel BLSTM and the multi-input CNN, which read words and learn from labelled pairs."""
