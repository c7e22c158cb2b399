# Two strategies on one account. Each run file gives its member's parameters, symbols and timeframe.
strategies: [cross.yaml, breakout.yaml]
account: {deposit: 20000}
