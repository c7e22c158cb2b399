from contextlib import contextmanager

import pytest

from backtest.learning.neural import trainer


@contextmanager
def interrupted_at_epoch(epoch):
    """The training inside it must reach that epoch, where Ctrl-C stops it."""
    run_epoch = trainer._run_epoch

    def interrupted(*arguments):
        if arguments[-1] == epoch:
            raise KeyboardInterrupt
        return run_epoch(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer, "_run_epoch", interrupted)
        yield
