"""Orders that are carried out all or none. They are carried out as usual, and undone if one is refused."""

from backtest.broker.book import Book, at_least
from backtest.broker.records import Kind, Status
from backtest.broker.valuation import hand_out_extremes, sum_exposure
from backtest.jit import inner_kernel, lean_kernel


@inner_kernel
def begin_legs(book: Book) -> None:
    book.saved_positions = at_least(book.saved_positions, book.position_count)
    for symbol in range(len(book.exposures)):
        hand_out_extremes(book, symbol)
    for slot in range(book.position_count):
        book.saved_positions[slot] = book.positions[slot]
    book.saved = (book.order_count, book.deal_count, book.position_count, book.balance, book.entered)


@lean_kernel
def end_legs(book: Book) -> None:
    orders, refused = book.orders[book.saved[0] : book.order_count], False
    for order in orders:
        refused |= order.status != Status.DONE
    if not refused:
        return
    for order in orders:
        if order.status == Status.DONE:
            order.status = Status.CANCELLED.value if order.kind == Kind.TAKE else Status.OTHER_LEG.value
    for row in range(book.saved[1], book.deal_count):
        book.deals[row] = book.deals[book.deal_count]  # a blank one
    _, book.deal_count, book.position_count, book.balance, book.entered = book.saved
    for slot in range(book.position_count):
        book.positions[slot] = book.saved_positions[slot]
    for symbol in range(len(book.exposures)):
        sum_exposure(book, symbol)
