"""Direction signals: features, meta-labelling, backtest and export."""
