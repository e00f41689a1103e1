"""The multi-channel BLSTM and the multi-input CNN, which learn from labelled pairs."""
