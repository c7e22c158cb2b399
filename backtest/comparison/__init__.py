"""Several runs side by side, MetaTrader's reports among them."""
