"""From records to tokens: chat rendering, truncation and tokenized datasets."""
