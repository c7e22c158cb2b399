import pytest
import torch

from backtest.accelerate.pva_encoder import fast_encoder
from backtest.accelerate.slices import in_slices
from backtest.accelerate.stockformer import fast_stockformer
from backtest.nets.pva import PvaEncoder
from backtest.nets.stockformer import Graphs, StockformerNet
from backtest.nets.wavelets import sym2_bands
from tests.learning.small import awake


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize(
    ("length", "width", "heads", "layers"), [(100, 256, 8, 2), (7, 9, 3, 1), (33, 8, 1, 3)]
)
@pytest.mark.parametrize(("precision", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
def test_pvas_fast_encoder_equals_its_definition(length, width, heads, layers, precision, tolerance):
    encoder, windows = (
        PvaEncoder(13, length, width, heads, layers, 32, 0.1).eval(),
        torch.randn(3, length, 13),
    )
    torch.testing.assert_close(
        fast_encoder(encoder, precision)(windows), encoder(windows), atol=tolerance, rtol=0
    )


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_fast_stockformer_equals_its_definition(shuffle):
    graphs = Graphs(sym2_bands(10), torch.randn(5, 8), torch.randn(4, 8), torch.tensor([1, 2, 3, 0]))
    network = awake(StockformerNet(2, 8, 2, 0.2, shuffle, graphs)).eval()
    inputs = torch.randn(3, 5, 10, 3), torch.randint(4, (3, 10)), torch.tensor([[True] * 4 + [False]] * 3)
    torch.testing.assert_close(fast_stockformer(network)(*inputs), network(*inputs))


def test_slices_keep_their_order_and_give_torch_its_threads_back():
    before, windows = torch.get_num_threads(), torch.arange(50.0)
    torch.set_num_threads(3)
    try:
        assert torch.equal(in_slices(torch.square, windows, 100_000), windows**2)
        with pytest.raises(ZeroDivisionError):
            in_slices(lambda part: 1 // 0, windows, 100_000)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)
